#include "core/replay/blob_reader.h"

#include <sys/stat.h>

#include "base/crc32c.h"
#include "base/escape.h"
#include "base/file_descriptor.h"
#include "base/saturating.h"
#include "format/file_names.h"

namespace torchtap::replay {
namespace {

std::string path_of(const std::string& trace, const Call& call, const Blob& blob) {
  return blob.path(process_prefix(trace, call.header().process));
}

uint64_t offset_of(const Blob& blob) {
  return blob.place == Blob::Place::kPacked ? blob.address : 0;
}

[[noreturn]] void reject_file(const std::string& path, const std::string& fault) {
  throw MissingData("the data file " + in_quotes(path) + " " + fault +
                    "; restore it from a copy, or record again");
}

}  // namespace

void require_blob(const std::string& trace, const Call& call, const Blob& blob) {
  if (blob.place == Blob::Place::kDropped) {
    throw MissingData(
        "some data was left out, to keep within --max-size or the disk; record with more room, or "
        "fewer steps (--steps)");
  }
  const std::string path = path_of(trace, call, blob);
  // A link could lead out of the trace.
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) reject_file(path, "is missing");
  if (!S_ISREG(status.st_mode)) reject_file(path, "is not a plain file");
  if (static_cast<uint64_t>(status.st_size) < saturating_sum(offset_of(blob), blob.bytes)) {
    reject_file(path, "is truncated");
  }
}

void read_blob(const std::string& trace, const Call& call, const Blob& blob,
               std::span<uint8_t> out) {
  // The checksum then reads each part while it is in the cache.
  constexpr size_t kPartBytes = size_t{256} << 10;
  const std::string path = path_of(trace, call, blob);
  uint32_t crc = 0;
  try {
    const FileDescriptor file(path, O_RDONLY | O_NOFOLLOW);
    for (size_t done = 0; done < out.size(); done += kPartBytes) {
      const std::span part = out.subspan(done, std::min(kPartBytes, out.size() - done));
      crc = crc32c(crc, part.first(file.read_at(offset_of(blob) + done, part)));
    }
  } catch (const std::system_error& error) {
    reject_file(path, "cannot be read: " + error.code().message());
  }
  if (crc != blob.crc) reject_file(path, "is corrupted: its checksum does not match");
}

}  // namespace torchtap::replay
