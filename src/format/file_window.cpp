#include "format/file_window.h"

#include <sys/mman.h>

#include <utility>

namespace torchtap::format {

FileWindow::FileWindow(const FileDescriptor& file, size_t start, size_t end, Kind kind)
    : bytes_(end - start) {
  constexpr int kAccess = PROT_READ | PROT_WRITE;
  void* const mapped =
      kind == Kind::kShared
          ? ::mmap(nullptr, bytes_, kAccess, MAP_SHARED, file.get(), static_cast<off_t>(start))
          : ::mmap(nullptr, bytes_, kAccess, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) FileDescriptor::fail(errno);
  data_ = static_cast<uint8_t*>(mapped);
  ::madvise(mapped, bytes_, MADV_DONTFORK);
#ifdef MADV_POPULATE_WRITE
  ::madvise(mapped, bytes_, MADV_POPULATE_WRITE);  // Cheaper than a fault for each page.
#endif
  if (kind == Kind::kShared) guard_.emplace(mapped, bytes_);
}

FileWindow::FileWindow(FileWindow&& other) noexcept
    : data_(std::exchange(other.data_, nullptr)),
      bytes_(other.bytes_),
      guard_(std::move(other.guard_)) {}

FileWindow::~FileWindow() {
  guard_.reset();
  if (data_ != nullptr) ::munmap(data_, bytes_);
}

}  // namespace torchtap::format
