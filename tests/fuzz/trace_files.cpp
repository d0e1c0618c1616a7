#include "trace_files.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "format/file_names.h"
#include "support/trace_builder.h"

namespace torchtap::test {
namespace {

// Whether `part` starts with a segment note's head and length, and not with a file's version.
bool is_bare(std::string_view part) {
  return part.size() > 1 && part[0] == static_cast<char>(RecordKind::kNote) && part[1] != 0;
}

// The files that belong to a process, by the letter that their part of an input starts with.
constexpr auto kProcessFiles =
    std::to_array<std::pair<char, std::string_view>>({{'R', kRankSuffix},
                                                      {'S', kSetupSuffix},
                                                      {'C', kCompletionsSuffix},
                                                      {'X', kExceptionSuffix},
                                                      {'D', kDataSuffix}});

void write_part(const std::string& directory, size_t number, std::string_view part) {
  const auto* of_process = std::ranges::find_if(
      kProcessFiles, [&](const auto& file) { return part.starts_with(file.first); });
  if (part.starts_with('L')) {
    write_file(directory + "/" + kLedgerName.data(), part.substr(1));
  } else if (part.starts_with('E')) {
    write_file(directory + "/" + std::to_string(number) + kErrorSuffix.data(), part.substr(1));
  } else if (of_process != kProcessFiles.end()) {
    for (const Reader reader(directory); const ProcessSummary& process : reader.processes()) {
      write_file(process_prefix(directory, process.info).append(of_process->second),
                 part.substr(1));
    }
  } else {
    write_file(directory + "/" + std::to_string(number) + kSegmentSuffix.data(),
               is_bare(part) ? segment_of(part) : std::string(kSegmentMagic).append(part));
  }
}

}  // namespace

bool ask_about(std::string_view input, bool two_traces, void (*question)(Asked&)) {
  const auto variant = static_cast<uint8_t>(static_cast<uint8_t>(input[0]) / 16);
  const std::array<TemporaryTrace, 2> traces;
  try {
    size_t number = 0;
    for (size_t start = input.find(kSegmentMagic); start != std::string_view::npos; ++number) {
      input.remove_prefix(start + kSegmentMagic.size());
      start = input.find(kSegmentMagic);
      write_part(traces[two_traces ? number % 2 : 0].path(), number, input.substr(0, start));
    }
    Asked asked{traces[0].path(), traces[1].path(), variant, Progress()};
    question(asked);
  } catch (const TraceError&) {
    return false;
  }
  return true;
}

}  // namespace torchtap::test
