#include "scan/idle_cores.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstddef>

namespace torchtap::scan {

// The text is as "0.52 0.58 0.59 2/613 4711", where 2 threads of 613 are running.
unsigned idle_cores(std::string_view load_average, unsigned allowed_cores) {
  const size_t slash = load_average.find('/');
  if (slash == std::string_view::npos) return 0;
  const size_t first = load_average.rfind(' ', slash) + 1;
  unsigned running = 0;
  std::from_chars(load_average.data() + first, load_average.data() + slash, running);
  // The caller is running, so 0 comes from a sandbox that does not count.
  if (running == 0 || running >= allowed_cores) return 0;
  return std::min(allowed_cores - running, kMaxBorrowedCores);
}

unsigned idle_cores() {
  const int saved_errno = errno;
  cpu_set_t cores;
  const int allowed = ::sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 0;
  std::array<char, 128> text{};
  ssize_t size = 0;
  if (const int file = allowed > 1 ? ::open("/proc/loadavg", O_RDONLY | O_CLOEXEC) : -1;
      file >= 0) {
    size = std::max<ssize_t>(::read(file, text.data(), text.size()), 0);
    ::close(file);
  }
  errno = saved_errno;
  return idle_cores({text.data(), static_cast<size_t>(size)}, static_cast<unsigned>(allowed));
}

}  // namespace torchtap::scan
