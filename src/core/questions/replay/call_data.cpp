// The data for `repro`: replays only what the arguments of one call depend on, and then the call.
#include "base/text/strings.h"
#include "core/model/listing.h"
#include "core/questions/replay/replay_log.h"

namespace torchtap::questions::replaying {
namespace {

using replay::Step;

// Appends bytes to an answer's data, and writes their offset and size.
void write_extent(JsonWriter& json, std::vector<uint8_t>& data, std::span<const uint8_t> bytes) {
  json.integers(std::array{data.size(), bytes.size()});
  data.insert(data.end(), bytes.begin(), bytes.end());
}

// Writes the bytes of a call's tensors as the replay passes the call.
class CallDataWriter {
 public:
  CallDataWriter(JsonWriter& json, replay::Executor& executor, replay::Replayer& replayer)
      : json_(json), executor_(executor), replayer_(replayer) {}

  // As a capture has them: from the first element of each to its last. Returns whether all are
  // there.
  bool write_arguments(const Step& step) {
    const std::vector<uint8_t> state = replayer_.random_state(step);
    bool complete = !step.draws() || !state.empty();
    write_extent(json_.key("random_state"), data, state);
    json_.key("inputs").array(step.inputs, [&](const Step::Input& input) {
      if (!input.operand) return json_.null();
      const Footprint& part = input.operand->footprint;
      const auto live = input.is_read || step.kind == Step::Kind::kView
                            ? replayer_.find(*input.operand)
                            : std::nullopt;
      complete &= live || !input.is_read || !step.call.finished();
      if (!live) return write_extent(json_, data, {});
      write_extent(json_, data, {executor_.map(live->storage, part).first(), part.bytes()});
    });
    return complete;
  }

  // In row-major order. A workspace, which may hold anything, is left out.
  void write_results(const Step& step) {
    json_.key("results").open('[');
    for (const Step::Product& product : step.products) {
      const auto live = replayer_.find(product.operand);
      if (!live || product.values->has(TensorValues::kUninitialised)) continue;
      const bool is_result = product.values->access == Access::kResult;
      json_.open('{');
      json_.key("output").integer_if(is_result, product.values->tensor);
      json_.key("input").integer_if(!is_result, product.values->tensor);
      write_layout(json_, step.call, product.operand);
      write_extent(json_.key("extent"), data, executor_.gather(*live));
      json_.close('}');
    }
    json_.close(']');
  }

  std::vector<uint8_t> data;

 private:
  JsonWriter& json_;
  replay::Executor& executor_;
  replay::Replayer& replayer_;
};

}  // namespace

AnswerWithData call_data_answer(const ReplayRequest& request, uint64_t index, Progress& progress) {
  replay::require_replayable(request.path);
  progress.begin_pass(0, 0);
  std::unique_ptr<KeptEntry> wanted;
  Listing(request.path, {.start = index}).visit(progress, [&](const Entry& entry) {
    wanted = std::make_unique<KeptEntry>(entry);
    return false;
  });
  const std::string name = "the arguments of call " + std::to_string(index);
  if (!wanted) cannot_compute(name, "the trace has no such call; `torchtap show` lists the calls");

  const replay::StepSource source = steps_of_process(request, wanted->call);
  replay::Plan plan(true);
  std::vector<replay::StoragePart> parts;
  source.read(progress, [&](const Step& step, size_t /*position*/) {
    if (step.call.key != wanted->call.key) {
      plan.add(step);
      return true;
    }
    for (const Step::Input& input : step.inputs) {
      if (input.operand && (input.is_read || step.kind == Step::Kind::kView)) {
        parts.push_back({input.operand->storage, input.operand->footprint});
      }
    }
    if (step.draws() && step.call.replay.random_state.place == Blob::Place::kNone) {
      parts.push_back({step.generator_key(), replay::Plan::kGeneratorState});
    }
    const size_t before = plan.size();
    plan.add(step);
    plan.prune(before, parts);
    return false;
  });

  replay::Executor executor(*request.executor);
  replay::Replayer replayer(request.path, plan, executor, true);
  ReplayLog log;
  std::string text;
  JsonWriter json(text);
  CallDataWriter writer(json, executor, replayer);
  bool complete = false;
  json.open('{');
  progress.begin_pass(0, 1);
  const auto warnings = source.read(progress, [&](const Step& step, size_t position) {
    if (step.call.key != wanted->call.key) {
      if (!plan.needs(position)) return true;
      log.add(step, replayer.carry_out(step));
      replayer.release(step, position);
      return true;
    }
    try {
      complete = writer.write_arguments(step);
      log.add(step, replayer.carry_out(step));
      writer.write_results(step);
    } catch (const replay::CallFailure& failure) {
      cannot_compute(name, failure.what());
    }
    return false;
  });
  if (!complete) {
    const auto gaps = log.gaps(request.path, replayer);
    cannot_compute(name, gaps.empty() ? "the trace does not hold them all" : join(gaps, "; "));
  }
  CitedCalls calls;
  log.cite(calls);
  calls.fetch(request.path, progress);
  log.write(json, calls, request.path, replayer);
  json.key("warnings").strings(warnings);
  json.close('}');
  return {std::move(text), std::move(writer.data)};
}

}  // namespace torchtap::questions::replaying
