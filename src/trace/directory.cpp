#include "trace/directory.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <optional>

#include "trace/error.h"
#include "trace/escape.h"
#include "trace/file_descriptor.h"
#include "trace/file_sink.h"

namespace torchtap {
namespace {

namespace fs = std::filesystem;

// The format version of the trace at `directory`, if it has a sound manifest.
std::optional<uint64_t> read_manifest(const fs::path& directory) {
  if (!fs::is_directory(directory) || !fs::is_regular_file(directory / kManifestName)) {
    return std::nullopt;
  }
  std::array<uint8_t, 64> bytes{};
  const size_t size = FileDescriptor(directory / kManifestName, O_RDONLY).read_at(0, bytes);
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), size);
  if (!text.starts_with(kManifestPrefix)) return std::nullopt;
  const char* const end = text.data() + text.size();
  uint64_t version = 0;
  const auto parsed = std::from_chars(text.data() + kManifestPrefix.size(), end, version);
  if (version == 0 || parsed.ptr == end || *parsed.ptr != '\n') return std::nullopt;
  return version;
}

void write_manifest(const fs::path& directory) {
  const std::string text = std::string(kManifestPrefix) + std::to_string(kFormatVersion) + "\n";
  // Exclusive, so that of two runs that race for a path one fails.
  const FileDescriptor file(directory / kManifestName, O_WRONLY | O_CREAT | O_EXCL);
  const ssize_t written = ::write(file.get(), text.data(), text.size());
  if (written != std::ssize(text)) {
    const int code = written < 0 ? errno : ENOSPC;
    fs::remove(directory / kManifestName);
    FileDescriptor::fail(code);
  }
}

bool is_segment_name(const fs::path& file) { return file.extension() == kSegmentSuffix; }

bool is_part_name(const fs::path& file) {
  return is_segment_name(file) || file.extension() == kRankSuffix ||
         file.extension() == kCaptureSuffix || file.filename() == kLedgerName;
}

void empty_trace(const fs::path& directory) {
  std::vector<fs::path> segments;
  for (const auto& entry : fs::directory_iterator(directory)) {
    if (is_part_name(entry.path()) && !entry.is_directory()) {
      segments.push_back(entry.path());
    } else if (entry.path().filename() != kManifestName) {
      throw TraceError("will not replace " + in_quotes(directory.native()) + ": it holds " +
                           in_quotes(entry.path().filename().native()) +
                           ", which is no part of a trace; move that away or choose another path",
                       TraceError::Kind::kExists);
    }
  }
  for (const auto& segment : segments) fs::remove(segment);
  fs::remove(directory / kManifestName);
}

[[noreturn]] void refuse_non_trace(const std::string& path) {
  if (fs::is_directory(path) && fs::exists(fs::path(path) / kManifestName)) {
    throw TraceError(in_quotes(path) + " is no trace, or its manifest is damaged: that file must " +
                     "hold the line '" + std::string(kManifestPrefix) + "N', N being the format " +
                     "version; restore it or record again");
  }
  throw TraceError(in_quotes(path) +
                   " is no trace; give the NAME.ttap directory that `torchtap run` wrote");
}

}  // namespace

void create_trace(const std::string& path, bool force, std::string_view force_option) {
  try {
    if (!fs::exists(fs::symlink_status(path))) {
      fs::create_directories(path);
    } else if (read_manifest(path)) {
      if (!force) {
        throw TraceError("the trace " + in_quotes(path) + " exists already; use " +
                             std::string(force_option) + " to replace it, or choose another path",
                         TraceError::Kind::kExists);
      }
      empty_trace(path);
    } else if (!fs::is_directory(path) || !fs::is_empty(path)) {
      throw TraceError(
          in_quotes(path) + " exists and is no trace, so it is never replaced; choose another path",
          TraceError::Kind::kExists);
    }
    write_manifest(path);
  } catch (const std::system_error& error) {
    throw TraceError("cannot create the trace " + in_quotes(path) + ": " + error.code().message() +
                     "; choose another path");
  }
}

std::vector<std::string> list_segments(const std::string& path) {
  try {
    if (!fs::exists(path)) {
      throw TraceError("there is no trace at " + in_quotes(path) +
                           "; check the path, or record one with " + "`torchtap run`",
                       TraceError::Kind::kNotFound);
    }
    const auto version = read_manifest(path);
    if (!version) refuse_non_trace(path);
    require_known_version(path, *version);

    std::vector<std::string> segments;
    for (const auto& entry : fs::directory_iterator(path)) {
      if (is_segment_name(entry.path())) segments.push_back(entry.path());
    }
    std::ranges::sort(segments);
    return segments;
  } catch (const std::system_error& error) {
    throw TraceError("cannot read " + in_quotes(path) + ": " + error.code().message() +
                     "; check the path and its permissions");
  }
}

int64_t read_rank(const std::string& path, const ProcessInfo& process) {
  int64_t rank = process.rank;
  try {
    std::array<uint8_t, 24> bytes{};
    const FileDescriptor file(process_prefix(path, process).append(kRankSuffix), O_RDONLY);
    const auto* text = reinterpret_cast<const char*>(bytes.data());
    std::from_chars(text, text + file.read_at(0, bytes), rank);
  } catch (const std::system_error&) {
    return process.rank;
  }
  return rank;
}

void require_known_version(const std::string& path, uint64_t version) {
  if (version > kFormatVersion) {
    throw TraceError(in_quotes(path) + " has format version " + std::to_string(version) +
                     ", newer than this torchtap reads (up to " + std::to_string(kFormatVersion) +
                     "); upgrade torchtap");
  }
}

}  // namespace torchtap
