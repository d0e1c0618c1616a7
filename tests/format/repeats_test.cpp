#include <gtest/gtest.h>

#include <array>
#include <filesystem>
#include <random>
#include <tuple>

#include "format/directory/directory.h"
#include "format/values.h"
#include "support/trace_builder.h"

namespace torchtap::test {
namespace {

// All that a repeat stands for, in a form that both the writer's input and a Call can be put in.
struct Facts {
  size_t op = 0;
  int64_t scalar = 0;
  std::array<uint64_t, 3> input{};  // Id, storage and offset.
  std::array<uint64_t, 3> output{};
  size_t input_name = 0;
  size_t output_name = 0;
  size_t line = 0;
  size_t scope = 0;
  size_t node_name = 0;
  size_t forward_op = 0;
  uint64_t flags = 0;
  uint64_t step = 0;
  uint64_t node = 0;
  uint64_t built = 0;
  uint64_t nodes = 0;
  uint64_t saved = 0;  // A bit for the argument, and one for the result.
  uint64_t random_state = 0;
  uint64_t start_ns = 0;
  uint64_t duration_ns = 0;

  bool operator==(const Facts&) const = default;
};

constexpr size_t kChoices = 4;
constexpr std::array<std::string_view, kChoices> kTexts{"0", "1", "2", "3"};

Text text_of(size_t choice) { return choice == 0 ? Text{} : Text::of(kTexts[choice]); }
size_t choice_of(std::string_view text) { return static_cast<size_t>(text.back() - '0'); }

void write(Stream& stream, const Facts& facts) {
  static const auto names = [] {
    std::array<NameId, kChoices> ids{};
    for (size_t choice = 1; choice < kChoices; ++choice) {
      ids[choice] = add_name({.name = Text::of(kTexts[choice]), .model_class = Text::of("")});
    }
    return ids;
  }();
  OriginRecord origin;
  origin.source.line = static_cast<uint32_t>(facts.line);
  origin.compute_key();
  const Text scope = text_of(facts.scope);
  stream.context = {&origin,
                    {&scope, 1},
                    scope.key,
                    facts.flags,
                    facts.step,
                    text_of(facts.node_name),
                    text_of(facts.forward_op),
                    facts.node};
  std::vector<SavedTensor> saved;
  for (const bool result : {false, true}) {
    if ((facts.saved >> (result ? 1 : 0) & 1) != 0) saved.push_back(saved_tensor(0, result));
  }
  stream.findings = {facts.built, facts.nodes, {}, facts.random_state, {}, saved};
  stream.argument_name = names[facts.input_name];
  stream.result_name = names[facts.output_name];
  const auto reference = [](const std::array<uint64_t, 3>& words) {
    return TensorRef{words[0], words[1], static_cast<int64_t>(words[2])};
  };
  stream.begin(kTexts[facts.op], reference(facts.input), facts.scalar);
  stream.wait(facts.duration_ns);
  stream.end(reference(facts.output));
  stream.context = {};
  stream.findings = {};
}

Facts facts_of(const Call& call) {
  const auto words = [](const TensorRef& tensor) {
    return std::array{tensor.id, tensor.storage, static_cast<uint64_t>(tensor.offset)};
  };
  const auto name = [](const TensorName* known) {
    return known != nullptr ? choice_of(known->name) : 0;
  };
  const auto text = [](const OptionalText& known) { return known ? choice_of(*known) : 0; };
  uint64_t saved = 0;
  for (const SavedTensor tensor : call.saved) saved |= uint64_t{1} << tensor;
  return {choice_of(call.op().name),
          static_cast<int64_t>(call.arguments->values.back()),
          words(call.inputs[0]),
          words(call.outputs[0]),
          name(call.input_name(0)),
          name(call.output_name(0)),
          call.origin().line,
          call.scopes().empty() ? 0 : choice_of(call.scopes()[0]),
          text(call.context.node_name),
          text(call.context.forward_op),
          call.context.flags,
          call.context.step,
          call.context.node,
          call.nodes != 0 ? call.first_node : 0,
          call.nodes,
          saved,
          call.random_state,
          call.start_ns,
          call.duration_ns};
}

// `steps` times the same random calls, on tensors and nodes that are new at each step, and on some
// that last. One in `rarity` of the choices is made afresh each time.
std::vector<Facts> program(size_t steps, size_t calls_in_step, uint64_t rarity) {
  std::vector<Facts> calls;
  std::mt19937_64 noise(1);  // NOLINT(bugprone-random-generator-seed)
  uint64_t newest = 100;
  uint64_t node = node_key(1, 100);
  uint64_t time_ns = 0;
  for (size_t step = 0; step < steps; ++step) {
    std::mt19937_64 script(0);  // NOLINT(bugprone-random-generator-seed)
    const auto choose = [&](uint64_t choices) {
      const uint64_t planned = script() % choices;
      return rarity != 0 && noise() % rarity == 0 ? noise() % choices : planned;
    };
    const auto tensor = [&] {
      const uint64_t lasting = 1 + choose(50);
      const uint64_t recent = newest - choose(5);
      return choose(3) == 0 ? lasting : recent;
    };
    const auto view = [&](uint64_t id) {
      const std::array words{id, tensor(), choose(3)};
      return choose(2) == 0 ? words : std::array<uint64_t, 3>{id, id, 0};
    };
    for (size_t index = 0; index < calls_in_step; ++index) {
      Facts& facts = calls.emplace_back();
      for (size_t* choice : {&facts.op, &facts.input_name, &facts.output_name, &facts.line,
                             &facts.scope, &facts.node_name, &facts.forward_op}) {
        *choice = choose(kChoices);
      }
      facts.scalar = static_cast<int64_t>(choose(3));
      facts.input = view(tensor());
      facts.output = view(++newest);
      facts.flags = choose(3);
      facts.step = step;
      facts.node = choose(2) * (node - choose(3));
      facts.nodes = choose(3);
      facts.built = facts.nodes != 0 ? node + 1 : 0;
      node += facts.nodes;
      facts.saved = choose(4);
      facts.random_state = choose(100) == 0 ? noise() >> 8 | 1 : 0;
      facts.start_ns = time_ns;
      facts.duration_ns = noise() % 3000;
      time_ns += facts.duration_ns;
    }
  }
  return calls;
}

// Returns the bytes that a call takes.
double expect_read_back(const std::vector<Facts>& calls, size_t segment_bytes = size_t{1} << 30) {
  const TemporaryTrace trace;
  Stream stream(trace, segment_bytes);
  for (const Facts& facts : calls) write(stream, facts);
  stream.close();

  Reader reader(trace.path());
  size_t count = 0;
  for (const Call* call = reader.next(); call != nullptr && count < calls.size();
       call = reader.next()) {
    if (facts_of(*call) != calls[count]) break;
    ++count;
  }
  EXPECT_EQ(count, calls.size());
  EXPECT_TRUE(reader.warnings().empty());
  uintmax_t bytes = 0;
  for (const auto& path : list_segments(trace.path())) bytes += std::filesystem::file_size(path);
  return static_cast<double>(bytes) / static_cast<double>(calls.size());
}

TEST(Repeats, TakeLittleMoreThanTheirTimes) {
  EXPECT_GT(expect_read_back(program(1, 4000, 0)), 20);
  // The times take 4 bytes. A lasting tensor on a new storage, one argument in nine, never repeats.
  EXPECT_LT(expect_read_back(program(100, 200, 0)), 7);
}

TEST(Repeats, KeepEveryFactThatDiffersFromTheStepBefore) {
  for (const uint64_t rarity : {3, 30, 300}) {
    expect_read_back(program(100, 100, rarity));
    expect_read_back(program(3000, 2, rarity));
  }
}

TEST(Repeats, StartAgainInEachSegment) { expect_read_back(program(100, 50, 300), 5000); }

TEST(Repeats, GoOnWhenTheHistoryWrapsAround) {
  constexpr size_t kSteps = 20;
  EXPECT_LT(expect_read_back(program(kSteps, kMaxPeriod / 2 / (kSteps - 2), 0)), 8);
}

}  // namespace
}  // namespace torchtap::test
