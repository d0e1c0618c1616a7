// raised: an exception has ended a process.
//
//   x = features.flatten(1)   # 32 columns
//   head(x)                   # Linear(64, 10): mat1 and mat2 shapes cannot be multiplied
//
// The line that raises is rarely the one to change. So, in a run that has failed, each tensor
// carries the calls that gave it its dtype, its device and each of its sizes.
//
// A segfault or a kill leaves no exception. The trace cannot tell why such a process stopped, but
// must not call the run clean.
#include "core/questions/check/rule.h"
#include "core/reader/tensor_text.h"
#include "format/marks.h"

namespace torchtap::questions::check {
namespace {

struct Cause {
  CallKey call;
  uint64_t time = 0;  // 0 if no recorded call is the cause.
};

struct TypeCauses {
  bool of_weight = false;  // It is a parameter or buffer, or a view or cast of one.
  Cause dtype;
  Cause device;
  Cause shape;
  std::vector<Cause> sizes;
};

bool mentions_number(std::string_view message, uint64_t number) {
  const std::string digits = std::to_string(number);
  const auto is_digit = [&](size_t at) {
    return at < message.size() && message[at] >= '0' && message[at] <= '9';
  };
  for (size_t at = message.find(digits); at != std::string_view::npos;
       at = message.find(digits, at + 1)) {
    if (!is_digit(at - 1) && !is_digit(at + digits.size())) return true;
  }
  return false;
}

std::string error_sentence(std::string_view type, std::string_view message) {
  constexpr size_t kMaxMessageBytes = 400;
  // Some messages are wrapped, and others go on with a traceback.
  std::string text(message.substr(0, message.find("\nOriginal Traceback")));
  std::ranges::replace(text, '\n', ' ');
  const std::string_view words = trim(text, " .");
  return concat({shown_name(type), words.empty() ? "" : ": ",
                 clipped(printable(words), kMaxMessageBytes), "."});
}

class Raised final : public Rule {
 public:
  using Rule::Rule;

  void see(const CheckedCall& at) override {
    if (run().failed.empty()) return;
    see_composite(at);
    // Backward follows the types of forward, and a write leaves its tensor's as they were.
    const bool writes = !at.results().empty() && at.results()[0]->written && at.results()[0]->read;
    if (at.in_phase(Phase::kBackward) || writes) return;
    for (const Operand& output : at.outputs()) {
      TypeCauses causes = causes_of_result(at, output);
      tensors_[at.call().process_key() + output.ref->id] = std::move(causes);
    }
  }

  // An exception passes through the calls around the one that raised it, which end later.
  void see_composite(const CheckedCall& at) override {
    const Call& call = at.call();
    const FailedProcess* ended = run().ended_by(call);
    if (ended == nullptr) return;
    Failure& failure = failures_[ended->key];
    const bool passes_on = failure.parent == call.id;
    failure.parent = call.parent;
    if (!passes_on) failure.finding = explain(at, *ended);
  }

  void see_event(const CheckedCall& at) override {
    if (at.call().event() == EventKind::kModel) run_models_.insert(at.call().process_key());
  }

  void finish() override {
    doubt_abrupt_end();
    const bool has_ranks = run().processes_with_rank != 0;
    for (const FailedProcess& process : run().failed) {
      const ProcessException& exception = process.exception;
      const uint64_t key = process.key;
      const std::optional<CallKey> last = run().training.progress_of(key).last_call;
      if (exception.type == "KeyboardInterrupt" || (!failures_.contains(key) && !last)) continue;
      Finding* finding = verdict().report(
          mix(hash_text(exception.type) + exception.line, hash_text(exception.file)), [&] {
            return failures_.contains(key) ? failures_[key].finding : outside(process, *last);
          });
      if (finding == nullptr) continue;
      finding->explains.insert(key);
      if (process.rank >= 0) finding->ranks.push_back(process.rank);
      std::ranges::sort(finding->ranks);
      // A launcher only passes on the news that a rank has died.
      finding->urgency = has_ranks && process.rank < 0 ? Urgency::kAfterHang : Urgency::kFailure;
    }
  }

 private:
  struct Failure {
    std::optional<uint64_t> parent;
    Finding finding;
  };

  // A program that ends well may kill its helpers, such as a DataLoader's workers.
  void doubt_abrupt_end() {
    const std::vector<ProcessSummary>& processes = run().reader.processes();
    const bool any_closed = std::ranges::any_of(processes, &ProcessSummary::closed);
    const std::vector<Mark> marks = read_marks(run().path);
    const ProcessId observer = ProcessId::current();
    for (const ProcessSummary& process : processes) {
      const ProcessInfo& info = process.info;
      if (process.closed || process.exception || (any_closed && !run_models_.contains(info.key())))
        continue;
      const bool may_run = std::ranges::any_of(marks, [&](const Mark& mark) {
        return mark.process && mark.process->pid == info.pid &&
               mark.liveness(observer) != Liveness::kEnded;
      });
      if (may_run) continue;
      verdict().doubt({concat({"process ", std::to_string(info.pid),
                               " stopped without an exception, as at a segfault, a kill or "
                               "os._exit (`torchtap show --tail` lists its last calls)"}),
                       "", true});
      return;
    }
  }

  TypeCauses causes_of(const CheckedCall& at, const Operand& tensor) {
    const TypeCauses* known = tensors_.find(at.call().process_key() + tensor.ref->id);
    TypeCauses causes = known != nullptr ? *known : TypeCauses();
    causes.of_weight |= tensor.name != nullptr;
    causes.sizes.resize(tensor.sizes().size());
    return causes;
  }

  // Each fact is inherited from an argument that has it too, and from data rather than a weight.
  TypeCauses causes_of_result(const CheckedCall& at, const Operand& result) {
    constexpr size_t kMaxArguments = 8;
    const bool enters = at.is(Trait::kWrapsData) || at.is(Trait::kAdoptsStorage);
    const size_t count = enters ? 0 : std::min(at.inputs().size(), kMaxArguments);
    const Cause own{at.key(), ++time_};
    TypeCauses causes{count != 0, own, own, own, std::vector(result.sizes().size(), own)};
    for (const bool weights : {true, false}) {
      for (size_t index = count; index-- > 0;) {
        const Operand& input = at.inputs()[index];
        const TypeCauses from = causes_of(at, input);
        if (from.of_weight != weights) continue;
        causes.of_weight &= weights;
        inherit(causes, result, from, input);
      }
    }
    return causes;
  }

  static void inherit(TypeCauses& causes, const Operand& result, const TypeCauses& from,
                      const Operand& input) {
    if (input.dtype == result.dtype) causes.dtype = from.dtype;
    if (input.device() == result.device()) causes.device = from.device;
    if (from.of_weight && !causes.of_weight) return;
    const Words sizes = input.sizes();
    if (std::ranges::equal(sizes, result.sizes())) {
      causes.shape = from.shape;
      causes.sizes = from.sizes;
      return;
    }
    for (size_t dim = 0; dim < causes.sizes.size(); ++dim) {
      const auto same = std::ranges::find(sizes, result.sizes()[dim]);
      if (same != sizes.end()) causes.sizes[dim] = from.sizes[same - sizes.begin()];
    }
  }

  Finding explain(const CheckedCall& at, const FailedProcess& ended) {
    constexpr size_t kMaxTensors = 6;
    const Call& call = at.call();
    Finding finding{at.key(), concat({op_text(call), " raised ",
                                      error_sentence(call.error->type, call.error->message)})};
    if (ended.key != call.process_key()) {
      finding.message += " A worker process passed it on to the program.";
    }
    const auto tensors = std::span(at.inputs()).first(std::min(at.inputs().size(), kMaxTensors));
    if (tensors.empty()) return finding;
    const Strings types = map_to_vector(tensors, [&](const Operand& tensor) {
      return argument_text(tensor) + "=" + type_text(call, tensor);
    });
    finding.message += concat({" Its tensors are ", join(types, ", "),
                               tensors.size() < at.inputs().size() ? " and more." : "."});
    finding.related = causes_of_error(at, tensors);
    return finding;
  }

  // The odd argument comes first: data before weights, a dtype that was asked for before the
  // default one, and a late decision before an early one.
  std::vector<Evidence> causes_of_error(const CheckedCall& at, std::span<const Operand> tensors) {
    const std::string message = lower(at.call().error->message);
    const bool about_device = has_part(message, "device");
    const bool about_dtype = has_part(message, "type") || has_part(message, "not implemented for");
    std::multimap<std::tuple<bool, bool, uint64_t>, Evidence> causes;
    bool lists_weight = about_device || about_dtype;
    for (const Operand& tensor : tensors) {
      const TypeCauses known = causes_of(at, tensor);
      const std::string device = device_name(tensor.type.tensor().device, at.call().header());
      const auto [cause, fact] = about_device ? std::pair(known.device, "device " + device)
                                 : about_dtype
                                     ? std::pair(known.dtype, concat({"dtype ", tensor.dtype}))
                                     : odd_size(message, tensor, known);
      if (cause.time == 0 || (known.of_weight && !std::exchange(lists_weight, false))) continue;
      causes.emplace(
          std::tuple(known.of_weight, about_dtype && tensor.dtype == "float32",
                     UINT64_MAX - cause.time),
          Evidence{concat({"`", argument_text(tensor), "` got its ", fact, " here"}), cause.call});
    }
    return map_to_vector<Evidence>(causes, [](const auto& cause) { return cause.second; });
  }

  static std::string argument_text(const Operand& tensor) {
    const std::string name = shown_name(tensor.parameter->name);
    return tensor.position < 0 ? name : concat({name, "[", std::to_string(tensor.position), "]"});
  }

  // Of the sizes that the message names, the one that was decided last.
  static std::pair<Cause, std::string> odd_size(std::string_view message, const Operand& tensor,
                                                const TypeCauses& known) {
    std::optional<size_t> odd;
    for (size_t dim = 0; dim < known.sizes.size(); ++dim) {
      if (mentions_number(message, tensor.sizes()[dim]) &&
          (!odd || known.sizes[dim].time >= known.sizes[*odd].time)) {
        odd = dim;
      }
    }
    if (!odd) return {known.shape, "shape"};
    return {known.sizes[*odd], concat({"size ", std::to_string(tensor.sizes()[*odd]),
                                       " in dimension ", std::to_string(*odd)})};
  }

  Finding outside(const FailedProcess& process, const CallKey& last) {
    const ProcessException& exception = process.exception;
    const bool own = !exception.user_file.empty();
    Finding finding{last};
    finding.message =
        concat({"The program ended at ", printable(own ? exception.user_file : exception.file), ":",
                std::to_string(own ? exception.user_line : exception.line), " with ",
                error_sentence(exception.type, exception.message),
                " No operator raised it. The call shown is the last before it."});
    finding.fix = "Read the program's traceback: the trace holds no more about this error.";
    if (!lacks_gradients(exception)) return finding;
    for (const TrainedParameter& parameter : run().training.parameters()) {
      if (parameter.process != process.key || !parameter.trainable || parameter.first_gradient)
        continue;
      if (finding.name_count == 0) {
        finding.message +=
            concat({" ", name_or(&parameter.name, ""), " has never had a gradient."});
        finding.fix =
            "Use that parameter in the loss, freeze it, or pass find_unused_parameters=True.";
      }
      finding.add_name(parameter.name);
    }
    return finding;
  }

  RecentMap<TypeCauses> tensors_{size_t{1} << 16};
  uint64_t time_ = 0;
  std::set<uint64_t> run_models_;         // Processes.
  std::map<uint64_t, Failure> failures_;  // By the process that it has ended.
};

}  // namespace

const RuleInfo kRaisedRule{
    "raised", make_rule<Raised>, kRecordedProgram, false,
    "Change the call that gave the odd argument its shape, dtype or device, or convert the "
    "argument."};

}  // namespace torchtap::questions::check
