// Preloaded into a process, it makes this machine look like one node of a cluster.
//
//   SHIM_MOUNT    the directory that stands for a cluster's file system
//   SHIM_FLOCK    "fails": flock fails there. "local": it sees no lock of any other process
//   SHIM_MMAP     "fails": shared mappings fail there
//   SHIM_HOST     the host's name. It also gets a kernel's boot id of its own
//   SHIM_SKEW     seconds that its clock is ahead
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string_view>

namespace {

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool is_on_mount(int fd) {
  std::array<char, 32> link{};
  std::array<char, 4096> path{};
  std::snprintf(link.data(), link.size(), "/proc/self/fd/%d", fd);
  return !setting("SHIM_MOUNT").empty() &&
         ::readlink(link.data(), path.data(), path.size() - 1) > 0 &&
         std::string_view(path.data()).starts_with(setting("SHIM_MOUNT"));
}

template <typename Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace

extern "C" {

int flock(int fd, int operation) {
  if (setting("SHIM_FLOCK").empty() || !is_on_mount(fd)) {
    return static_cast<int>(::syscall(SYS_flock, fd, operation));
  }
  errno = ENOSYS;
  return setting("SHIM_FLOCK") == "local" ? 0 : -1;
}

void* mmap(void* address, size_t bytes, int access, int flags, int fd, off_t offset) noexcept {
  if ((flags & MAP_SHARED) != 0 && setting("SHIM_MMAP") == "fails" && is_on_mount(fd)) {
    errno = ENODEV;
    return MAP_FAILED;
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(::syscall(SYS_mmap, address, bytes, access, flags, fd, offset));
}

int uname(utsname* names) noexcept {
  const auto result = static_cast<int>(::syscall(SYS_uname, names));
  if (const char* host = std::getenv("SHIM_HOST")) {
    std::snprintf(names->nodename, sizeof names->nodename, "%s", host);
  }
  return result;
}

int gethostname(char* name, size_t size) noexcept {
  utsname names{};
  uname(&names);
  std::snprintf(name, size, "%s", names.nodename);
  return 0;
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & (O_CREAT | O_TMPFILE)) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  const char* host = std::getenv("SHIM_HOST");
  if (host == nullptr || path != std::string_view("/proc/sys/kernel/random/boot_id")) {
    return static_cast<int>(::syscall(SYS_openat, AT_FDCWD, path, flags, mode));
  }
  const int fd = ::memfd_create("boot_id", MFD_CLOEXEC);
  ::dprintf(fd, "boot-of-%s\n", host);
  return fd;
}

int clock_gettime(clockid_t clock, timespec* now) noexcept {
  static auto* const next = real<int(clockid_t, timespec*)>("clock_gettime");
  const int result = next(clock, now);
  if (const char* skew = clock == CLOCK_REALTIME ? std::getenv("SHIM_SKEW") : nullptr) {
    now->tv_sec += std::strtol(skew, nullptr, 10);
  }
  return result;
}

}  // extern "C"
