// The catalog on a small made-up torch. The Python tests here check it against the real torch.
#include <gtest/gtest.h>

#include <string>

#include "core/catalog/diff.h"
#include "core/catalog/error.h"
#include "core/catalog/list_reader.h"
#include "core/catalog/output.h"
#include "core/catalog/render_ops.h"
#include "core/questions/coverage/coverage.h"
#include "core/questions/coverage/render_coverage.h"
#include "support/trace_builder.h"

namespace torchtap::catalog {

using namespace questions::coverage;
namespace {

// The build has the CPU, the YAML declares MPS, and XLA is unknown.
constexpr std::string_view kRecords =
    "torch\t2.13.0\tprivateuseone\n"
    "key\tCPU\tCPU\t\n"
    "key\tMPS\tMPS\t\n"
    "key\tXLA\tXLA\t\n"
    "op\taten::empty.memory_format(SymInt[] size) -> Tensor\to--\t\tCPU:a.cpp\n"
    "op\taten::neg(Tensor self) -> Tensor\toee\tpointwise\tCPU:a.cpp\n"
    "op\taten::neg_(Tensor(a!) self) -> Tensor(a!)\toee\t\tCPU:a.cpp\n"
    "op\taten::neg.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)\to--\t\tCPU:a.cpp\n"
    "op\taten::mode(Tensor self) -> Tensor\to--\t\tCPU:a.cpp\n"
    "op\taten::linear(Tensor input) -> Tensor\toii\t\tCompositeImplicitAutograd:b.cpp\n"
    "op\taten::lstm(Tensor input) -> Tensor\tiii\t\tCompositeImplicitAutograd:b.cpp\n"
    "op\taten::mkldnn_rnn(Tensor input) -> Tensor\to--\t\tCPU:a.cpp\n"
    "op\taten::mkldnn_rnn_backward(Tensor input) -> Tensor\to--\t\tCPU:a.cpp\n"
    "op\tmine::op(Tensor x) -> Tensor\to--\t\tCPU:c.py:boxed\n"
    "native\tempty.memory_format\tCPU,MPS\t\t\n"
    "native\tneg\t\tneg.out\t\n"
    "native\tneg_\t\tneg.out\t\n"
    "native\tneg.out\tCPU,MPS\t\t\n"
    "native\tmode\tCPU\t\t\n"
    "native\tlinear\tMPS\t\t\n"
    "native\tmkldnn_rnn\tCPU\t\t\n"
    "native\tmkldnn_rnn_backward\tCPU\t\t\n"
    "function\ttorch\tneg\twrap\taten::neg\n";

Catalog load(std::string_view text) { return {parse_snapshot(text, "test"), "test"}; }

const Catalog& small() {
  static const Catalog catalog = load(frame_snapshot(kRecords));
  return catalog;
}

std::string_view kernel(std::string_view name, std::string_view key) {
  return name_of(kernel_of(resolve(small(), name), small().key(key)));
}

Schema schema(std::string_view text) { return Schema::parse(text).value_or(Schema()); }

TEST(CatalogSchema, KindComesFromAliasAnnotations) {
  EXPECT_EQ(schema("a::__and__(Tensor self) -> Tensor").kind, Kind::kFunctional);
  EXPECT_EQ(schema("a::__iand__(Tensor(a!) self) -> Tensor(a!)").stem(), "__and__");
  EXPECT_EQ(schema("a::f_(Tensor(a!)[] self) -> ()").kind, Kind::kInplace);
  EXPECT_EQ(schema("a::f(Tensor x, Tensor(b!)? mean) -> Tensor").kind, Kind::kMutable);
  EXPECT_EQ(schema("a::f(Tensor(a -> *) self) -> Tensor(a)[]").kind, Kind::kView);
  EXPECT_EQ(schema("a::f(Dict(str, Tensor) x) -> (int, int)").kind, Kind::kFunctional);
}

TEST(CatalogSchema, DefaultsMayHoldPunctuation) {
  const Schema parsed = schema(R"(a::f.x(str s="a, \") -> b", int[2] k=[1, 1], *, int z=0) -> ())");
  ASSERT_EQ(parsed.arguments.size(), 3U);
  EXPECT_EQ(parsed.arguments[1].type, "int[2]");
  EXPECT_TRUE(parsed.arguments[2].keyword_only);
  EXPECT_TRUE(parsed.returns.empty());
}

TEST(CatalogKernels, AbsentBackendsAreDeclaredOrUnknown) {
  EXPECT_EQ(kernel("neg", "mps"), "own");
  EXPECT_EQ(kernel("mode", "mps"), "none");
  EXPECT_EQ(kernel("mine::op", "mps"), "unknown");
  EXPECT_EQ(kernel("mode", "xla"), "unknown");
  EXPECT_EQ(kernel("neg", "xla"), "unknown");
  EXPECT_EQ(kernel("lstm", "xla"), "composite");
}

// Renders a catalog in every format, so that the sanitizers cover that code.
size_t use(const Catalog& catalog) {
  const Rows rows(catalog, {});
  size_t bytes = render_diff(Rows(small(), {}), rows, "table", true).size();
  for (const char* format : {"table", "detail", "json", "csv"}) {
    bytes += render_rows(rows, format, false).size();
  }
  return bytes + render_totals(rows, "table", false).size() + render_functorch(rows).size();
}

TEST(CatalogSnapshot, EveryTruncationIsRefused) {
  const std::string text = frame_snapshot(kRecords);
  for (size_t size = 0; size + 1 < text.size(); ++size) {
    EXPECT_THROW(load(text.substr(0, size)), CatalogError) << size;
  }
}

TEST(CatalogSnapshot, AnyChangedByteIsReadOrRefused) {
  const std::string text = frame_snapshot(kRecords);
  size_t read = 0;
  size_t refused = 0;
  constexpr std::string_view kBytes = "\t(!\xff,";
  for (size_t at = 0; at < text.size(); ++at) {
    std::string changed = text;
    changed[at] = kBytes[at % kBytes.size()];
    try {
      read += use(load(changed)) > 0 ? 1 : 0;
    } catch (const CatalogError&) {
      ++refused;
    }
  }
  EXPECT_GT(read, 0U);
  EXPECT_GT(refused, 0U);
  EXPECT_EQ(read + refused, text.size());
}

TEST(CatalogSnapshot, CircularDelegatesEnd) {
  const std::string circle = "native\tneg.out\t\tneg\tneg\nnative\tlstm\t\tlstm\tlstm\n";
  const Catalog catalog = load(frame_snapshot(concat({kRecords, circle})));
  EXPECT_GT(use(catalog), 0U);
  EXPECT_TRUE(Backend::named(catalog, "mps").judge("aten::lstm", "default").runs());
}

TEST(CatalogOutput, CsvCellsStayText) {
  EXPECT_EQ(csv_row({"=1+1", " @x", "a;=b", "say \"x\"", "plain"}),
            "'=1+1,' @x,\"a;=b\",\"say \"\"x\"\"\",plain\n");
}

TEST(CatalogLists, AnyChangedByteIsReadOrRefused) {
  constexpr std::string_view kBytes = "\n,|#[]():~\"x \xff";
  size_t read = 0;
  size_t refused = 0;
  for (const std::string_view list :
       {"## TODO\n- [x] [neg](a) f32 # no\nmode neg_, at::kHalf\nMissing: lstm,\n~~linear~~\n",
        "op,f16,dtypes,note,done\nneg,x,\"f32, i8\",no #1,x\n| op | NPU |\n| mode | 1 |\n"}) {
    for (size_t change = 0; change < list.size() * kBytes.size(); ++change) {
      std::string text(list);
      text[change / kBytes.size()] = kBytes[change % kBytes.size()];
      try {
        const OpList parsed(small(), "list", read_list(small(), "list", text), false);
        read += parsed.find("aten::neg", "default") != nullptr ? 1 : 0;
      } catch (const CatalogError&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(read, 0U);
  EXPECT_GT(refused, 0U);
}

Strings steps_of(const BlockedCalls& blocked, const Decompositions& decompositions = {}) {
  return map_to_vector<std::string>(
      plan_kernels(blocked, decompositions), [](const PlanStep& step) {
        return concat(
            {step.name, step.by_decomposition ? " decomposed " : " ", with_commas(step.unblocks)});
      });
}

TEST(KernelPlan, ACompositeReplacesItsPartsOnlyIfThatSavesKernels) {
  const std::vector<Need> norm{{"mean", "norm"}, {"var", "norm"}};
  EXPECT_EQ(steps_of({{norm, 3}}), (Strings{"norm 3"}));
  EXPECT_EQ(steps_of({{norm, 3}, {{Need{"mean"}}, 1}}), (Strings{"mean 1", "var 3"}));
}

TEST(KernelPlan, TheCommonestChoiceIsNotTakenIfASmallerSetExists) {
  // `c` meets the most needs, but `a` and `b` meet all.
  const std::vector<Need> needs{{"c", "a"},      {"c", "a", "p"}, {"c", "b"},
                                {"c", "b", "q"}, {"r", "a"},      {"s", "b"}};
  EXPECT_EQ(steps_of({{needs, 1}}), (Strings{"a 0", "b 1"}));
}

TEST(KernelPlan, ADecompositionFollowsItsPartsAndNeverNeedsItself) {
  const BlockedCalls blocked{
      {{Need{"silu"}}, 9}, {{Need{"mul"}}, 2}, {{Need{"div"}}, 5}, {{Need{"exp"}}, 1}};
  const Decompositions all{{"silu", {"mul"}}, {"div", {"mul"}}, {"mul", {"div"}}, {"exp", {"pow"}}};
  EXPECT_EQ(steps_of(blocked, all),
            (Strings{"mul 2", "silu decomposed 9", "div decomposed 5", "exp 1"}));
}

// Each overload that reaches the backend, with its verdict and calls.
Strings verdicts(const test::TemporaryTrace& trace, const Backend& backend) {
  Paths paths(true);
  paths.give_up("there is no torch");
  Coverage coverage(trace.path(), backend, paths, true);
  while (coverage.read(2)) {
  }
  EXPECT_TRUE(coverage_json(coverage, true).starts_with("{\"missing\": ["));
  Strings found;
  for (const RequiredOp* required : coverage.required_ops()) {
    found.push_back(concat({required->name, " ", name_of(required->verdict.kernel), " ",
                            with_commas(required->calls)}));
  }
  return found;
}

TEST(CatalogCoverage, EachBackendStopsAtItsOwnDepth) {
  const test::TemporaryTrace trace;
  test::Stream stream(trace);
  const auto leaf = [&](std::string_view name) {
    stream.begin(name, 1);
    stream.end(1);
  };
  for (const auto& [outer, inner] :
       {std::pair("aten::linear", "aten::mode"), std::pair("aten::lstm", "aten::mkldnn_rnn")}) {
    stream.begin(outer, 1, 0, format::Role::kPassesOn);
    leaf(inner);
    stream.end(1, 0);
  }
  leaf("aten::mkldnn_rnn_backward");
  stream.close();

  EXPECT_EQ(verdicts(trace, Backend::named(small(), "mps")),
            (Strings{"aten::linear own 1", "aten::lstm unknown 1"}));
  const OpList list(small(), "list", read_list(small(), "list", "neg\n"), false);
  EXPECT_EQ(verdicts(trace, Backend::listed(small(), list, false)),
            (Strings{"aten::lstm none 1", "aten::mode none 1"}));
}

}  // namespace
}  // namespace torchtap::catalog
