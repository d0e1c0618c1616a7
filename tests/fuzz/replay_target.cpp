#include <array>

#include "core/questions/match/match.h"
#include "core/questions/replay/replay.h"
#include "echo_executor.h"
#include "targets.h"
#include "trace_files.h"

namespace torchtap::test {
namespace {

using namespace replaying;

void match_runs(Asked& asked) {
  match::Request request{{{{asked.path}, {asked.other_path}}}, &kEchoExecutor};
  if (asked.variant % 4 == 1) request.executor = nullptr;
  if (asked.variant % 4 == 2) request.rtol = 0.01;
  if (asked.variant >= 12) request.runs[1].selection.origin.phase = Phase::kForward;
  match::match_answer(request, asked.progress);
}

ReplayRequest request_of(const Asked& asked) { return {asked.path, &kEchoExecutor}; }

constexpr std::array<void (*)(Asked&), 5> kReplayQuestions{
    match_runs,
    [](Asked& asked) { replay_answer(request_of(asked), asked.progress); },
    [](Asked& asked) {
      device_answer(request_of(asked), asked.odd() ? "cpu" : "other", asked.progress);
    },
    [](Asked& asked) {
      tensor_answer(request_of(asked), 1 + asked.variant / 2,
                    asked.odd() ? asked.variant / 2 : UINT64_MAX, asked.progress);
    },
    [](Asked& asked) { call_data_answer(request_of(asked), asked.variant, asked.progress); },
};

}  // namespace

bool fuzz_replay(std::string_view input) {
  if (input.empty()) return false;
  const auto question =
      kReplayQuestions[static_cast<uint8_t>(input[0]) % 16 % kReplayQuestions.size()];
  return ask_about(input, question == match_runs, question);
}

}  // namespace torchtap::test
