#include "format/directory/directory.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <optional>

#include "base/error.h"
#include "base/escape.h"
#include "base/file_descriptor.h"
#include "format/file_names.h"

namespace torchtap::format {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_non_trace(const std::string& path) {
  if (fs::is_directory(path) && fs::exists(fs::path(path) / kManifestName)) {
    throw TraceError(in_quotes(path) +
                     " is not a trace, or its manifest is damaged: that file must " +
                     "hold the line '" + std::string(kManifestPrefix) + "N', N being the format " +
                     "version; restore it or record again");
  }
  throw TraceError(in_quotes(path) +
                   " is not a trace; give the NAME.ttap directory that `torchtap run` wrote");
}

}  // namespace

std::optional<uint64_t> read_manifest(const std::string& directory) {
  const fs::path file = fs::path(directory) / kManifestName;
  if (!fs::is_directory(directory) || !fs::is_regular_file(file)) return std::nullopt;
  std::array<uint8_t, 64> bytes{};
  const size_t size = FileDescriptor(file, O_RDONLY).read_at(0, bytes);
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), size);
  if (!text.starts_with(kManifestPrefix)) return std::nullopt;
  const char* const end = text.data() + text.size();
  uint64_t version = 0;
  const auto parsed = std::from_chars(text.data() + kManifestPrefix.size(), end, version);
  if (version == 0 || parsed.ptr == end || *parsed.ptr != '\n') return std::nullopt;
  return version;
}

std::vector<std::string> list_files(const std::string& path, std::string_view suffix) {
  try {
    if (!fs::exists(path)) {
      throw TraceError("there is no trace at " + in_quotes(path) +
                           "; check the path, or record one with " + "`torchtap run`",
                       TraceError::Kind::kNotFound);
    }
    const auto version = read_manifest(path);
    if (!version) refuse_non_trace(path);
    require_known_version(path, *version);

    std::vector<std::string> files;
    for (const auto& entry : fs::directory_iterator(path)) {
      if (entry.path().extension() == suffix) files.push_back(entry.path());
    }
    std::ranges::sort(files);
    return files;
  } catch (const std::system_error& error) {
    throw TraceError("cannot read " + in_quotes(path) + ": " + error.code().message() +
                     "; check the path and its permissions");
  }
}

int64_t read_rank(const std::string& path, const ProcessInfo& process) {
  int64_t rank = process.rank;
  if (const auto text = read_small_file(process_prefix(path, process).append(kRankSuffix))) {
    std::from_chars(text->data(), text->data() + text->size(), rank);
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

}  // namespace torchtap::format
