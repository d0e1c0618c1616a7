#include "format/data_writer.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include "base/crc32c.h"
#include "base/file_descriptor.h"
#include "format/file_names.h"

namespace torchtap::format {
namespace {

constexpr size_t kSharedBlobBytes = size_t{256} << 10;
// Room is asked for in steps of at least this, since asking takes a lock and system calls.
constexpr uint64_t kRoomStepBytes = uint64_t{16} << 10;
// The program must still be able to save its checkpoint. A small file system keeps a tenth free.
constexpr uint64_t kFreeDiskBytes = 1'000'000'000;

}  // namespace

DataWriter::DataWriter(const std::string& directory, const ProcessInfo& process, uint64_t max_bytes)
    : directory_(directory),
      prefix_(process_prefix(directory, process)),
      has_budget_(max_bytes != 0),
      budget_(directory, max_bytes) {}

Blob DataWriter::put(std::span<const uint8_t> bytes) {
  if (bytes.empty()) return {};
  const uint64_t hash = hash_text({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  Blob blob{Blob::Place::kShared, hash, bytes.size(), crc32c(0, bytes)};

  const std::scoped_lock lock(mutex_);
  const Blob* known = written_.find(hash);
  if (known != nullptr && known->bytes == blob.bytes && known->crc == blob.crc) return *known;
  try {
    if (bytes.size() >= kSharedBlobBytes) {
      write_shared(blob, bytes);
    } else {
      blob.place = Blob::Place::kPacked;
      blob.address = write_packed(bytes);
    }
  } catch (const std::runtime_error& error) {
    if (!std::exchange(warned_, true)) {
      ::dprintf(STDERR_FILENO,
                "torchtap: warning: --replayable leaves out some data (%s), so what depends on it "
                "cannot be replayed; `torchtap replay` says how much\n",
                error.what());
    }
    return {Blob::Place::kDropped, 0, bytes.size(), 0};
  }
  return written_[hash] = blob;
}

// The file gets its name once it is whole, so another process that finds the name can rely on it.
void DataWriter::write_shared(const Blob& blob, std::span<const uint8_t> bytes) {
  const std::string path = blob.path(prefix_);
  struct stat status{};
  if (::stat(path.c_str(), &status) == 0 && std::cmp_equal(status.st_size, bytes.size())) return;
  make_room(bytes.size());
  const std::string partial = (prefix_ + ".partial").append(kDataSuffix);
  try {
    FileDescriptor(partial, O_WRONLY | O_CREAT | O_TRUNC).write_at(0, bytes);
    if (::rename(partial.c_str(), path.c_str()) != 0) FileDescriptor::fail(errno);
  } catch (const std::system_error&) {
    ::unlink(partial.c_str());
    throw;
  }
}

// The file is opened each time, because the program may close a descriptor and reuse its number.
uint64_t DataWriter::write_packed(std::span<const uint8_t> bytes) {
  make_room(bytes.size());
  FileDescriptor(prefix_ + std::string(kDataSuffix), O_WRONLY | O_CREAT)
      .write_at(packed_bytes_, bytes);
  return std::exchange(packed_bytes_, packed_bytes_ + bytes.size());
}

void DataWriter::make_room(uint64_t bytes) {
  if (bytes > room_bytes_) {
    const uint64_t more = std::max(bytes - room_bytes_, kRoomStepBytes);
    if (struct statvfs disk{}; ::statvfs(directory_.c_str(), &disk) == 0) {
      const uint64_t spared =
          std::min<uint64_t>(disk.f_blocks * disk.f_frsize / 10, kFreeDiskBytes);
      if (disk.f_blocks != 0 && disk.f_bavail * disk.f_frsize < more + spared) {
        throw std::runtime_error("the disk is nearly full");
      }
    }
    if (has_budget_ && !budget_.claim_for_data(more)) {
      throw std::runtime_error("it would exceed --max-size");
    }
    room_bytes_ += more;
  }
  room_bytes_ -= bytes;
}

}  // namespace torchtap::format
