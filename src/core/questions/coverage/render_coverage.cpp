#include "core/questions/coverage/render_coverage.h"

#include "core/catalog/output.h"
#include "core/model/module_path.h"
#include "core/questions/coverage/decompositions.h"

namespace torchtap::questions::coverage {
namespace {

using catalog::field_line;

constexpr size_t kTallyEntriesShown = 3;
constexpr size_t kMaxShapesLength = 110;

std::string_view status_of(const RequiredOp& required) {
  if (required.verdict.runs()) return "supported";
  return required.verdict.kernel == Kernel::kNone ? "missing" : name_of(required.verdict.kernel);
}

Strings lacks_of(const RequiredOp& required) {
  return decomposition_of(required) == "insufficient"
             ? required.decomposition_lacks.value_or(Strings())
             : Strings();
}

std::string tally_lines(std::string_view name, const Tally& tally) {
  std::string out;
  const auto all = tally.sorted();
  for (size_t index = 0; index < std::min(all.size(), kTallyEntriesShown); ++index) {
    std::string text = all[index].first;
    if (name == "modules" || name == "tensors") text = shown_path(text);
    if (text.empty()) text = "(the root)";
    if (name == "shapes" && text.size() > kMaxShapesLength) {
      text.replace(kMaxShapesLength, std::string::npos, "...");
    }
    out +=
        field_line(index == 0 ? name : "", concat({text, "  x", with_commas(all[index].second)}));
  }
  if (all.size() <= kTallyEntriesShown) return out;
  return out + field_line("", concat({"and ", tally.others() > 0 ? "over " : "",
                                      with_commas(all.size() - kTallyEntriesShown), " more"}));
}

std::string gap_text(const RequiredOp& required, bool colour) {
  std::string out = concat({catalog::paint_heading(required.full_name(), colour), ": ",
                            catalog::paint_verdict(status_of(required), colour), ", ",
                            counted(required.calls, "call"),
                            required.setup_calls == required.calls ? ", only in setup" : "", "\n"});
  out += field_line("reason", required.verdict.reason);
  if (required.verdict.lacks()) {
    const std::string_view word = decomposition_of(required);
    const std::string lacks = join(lacks_of(required), ", ");
    out += field_line("decomposition", word == "none"      ? "none"
                                       : word == "covers"  ? "would cover it"
                                       : word == "untried" ? "exists, but was not tried"
                                                           : "would still need " + lacks);
  }
  Strings dtypes;
  for (const auto& entry : required.dtypes.sorted()) dtypes.push_back(entry.first);
  if (!dtypes.empty()) out += field_line("dtypes", join(dtypes, ", "));
  return concat({out, tally_lines("called by", required.callers),
                 tally_lines("shapes", required.shapes), tally_lines("tensors", required.names),
                 tally_lines("api", required.apis), tally_lines("modules", required.modules),
                 tally_lines("lines", required.sources), "\n"});
}

std::string plan_text(const std::vector<PlanStep>& steps, bool colour) {
  if (steps.empty()) return {};
  std::vector<Strings> rows{{"step", "unblocks", "operator", "how"}};
  size_t kernels = 0;
  for (const PlanStep& step : steps) {
    kernels += step.by_decomposition ? 0 : 1;
    rows.push_back(
        {with_commas(rows.size()), with_commas(step.unblocks), step.name,
         concat({step.by_decomposition ? "register torch's decomposition" : "write a kernel",
                 step.replaces.empty() ? "" : ", in place of ", join(step.replaces, ", ")})});
  }
  return concat({catalog::paint_heading(counted(kernels, "kernel") + " to write", colour),
                 ", in the order that unblocks the most calls\n",
                 catalog::render_table(rows, colour), "\n"});
}

void write_tally(JsonWriter& json, const Tally& tally) {
  json.open('{');
  for (const auto& [text, calls] : tally.sorted()) json.key(text).integer(calls);
  if (tally.others() > 0) json.key("(others)").integer(tally.others());
  json.close('}');
}

void write_required_op(JsonWriter& json, const RequiredOp& required) {
  json.open('{');
  json.key("op").string(required.name);
  json.key("overload").string(required.overload);
  json.key("calls").integer(required.calls);
  if (required.verdict.runs()) {
    json.key("kernel").string(name_of(required.verdict.kernel));
  } else {
    json.key("status").string(status_of(required));
    json.key("reason").string(required.verdict.reason);
    json.key("decomposition").string(decomposition_of(required));
    json.key("decomposition_lacks").strings(lacks_of(required));
    write_tally(json.key("dtypes"), required.dtypes);
    write_tally(json.key("shapes"), required.shapes);
    write_tally(json.key("apis"), required.apis);
    write_tally(json.key("modules"), required.modules);
    write_tally(json.key("lines"), required.lines);
    write_tally(json.key("user_lines"), required.user_lines);
    write_tally(json.key("names"), required.names);
    write_tally(json.key("called_by"), required.callers);
    json.key("setup_calls").integer(required.setup_calls);
  }
  json.close('}');
}

std::string_view section_of(const RequiredOp& required) {
  return required.verdict.runs() ? "supported" : required.verdict.lacks() ? "missing" : "unknown";
}

uint64_t total_calls(const std::vector<RequiredOp*>& required_ops) {
  uint64_t calls = 0;
  for (const RequiredOp* required : required_ops) calls += required->calls;
  return calls;
}

// The JSON call object of each signature, with `calls` and `status` added as its first members.
Strings signature_objects(Coverage& coverage) {
  Strings objects;
  for (const RequiredOp* required : coverage.required_ops()) {
    for (const CallSignature* signature : required->sorted_signatures()) {
      objects.push_back(concat({R"({"calls": )", std::to_string(signature->calls),
                                R"(, "status": ")", status_of(*required), R"(", )",
                                std::string_view(signature->first_call).substr(1)}));
    }
  }
  return objects;
}

}  // namespace

std::string coverage_text(Coverage& coverage, bool colour) {
  const std::vector<RequiredOp*> required_ops = coverage.required_ops();
  std::string out;
  Strings totals;
  for (const std::string_view status : {"missing", "fallback", "unknown"}) {
    uint64_t count = 0;
    for (const RequiredOp* required : required_ops) {
      if (status_of(*required) != status) continue;
      out += gap_text(*required, colour);
      ++count;
    }
    totals.push_back(concat({status, " ", with_commas(count)}));
  }
  out += plan_text(coverage.plan(), colour);
  for (const auto& [name, cpu_only] : coverage.cpu_only_ops()) {
    out += concat({"note: ", name, " is chosen only on the CPU, so ", cpu_only.judged_by,
                   " was checked instead\n"});
  }
  for (const std::string& note : coverage.notes()) out += concat({"note: ", note, "\n"});

  return concat({out, coverage.backend().describe(), ": ", counted(required_ops.size(), "operator"),
                 " in ", counted(total_calls(required_ops), "call"), "; ", join(totals, ", "),
                 "\n"});
}

std::string coverage_json(Coverage& coverage, bool with_signatures) {
  const std::vector<RequiredOp*> required_ops = coverage.required_ops();
  Strings warnings = coverage.warnings();
  for (std::string& warning : coverage.reader().warnings()) warnings.push_back(std::move(warning));

  return catalog::json_line([&](JsonWriter& json) {
    for (const std::string_view section : {"missing", "unknown", "supported"}) {
      json.key(section).array(required_ops, [&](const RequiredOp* required) {
        if (section_of(*required) == section) write_required_op(json, *required);
      });
    }
    json.key("plan").objects(coverage.plan(), [&](const PlanStep& step) {
      json.key("name").string(step.name);
      json.key("by").string(step.by_decomposition ? "decomposition" : "kernel");
      json.key("unblocks").integer(step.unblocks);
      json.key("replaces").strings(step.replaces);
    });
    json.key("cpu_only").objects(coverage.cpu_only_ops(), [&](const auto& entry) {
      json.key("name").string(entry.first);
      json.key("calls").integer(entry.second.calls);
      json.key("judged_by").string(entry.second.judged_by);
    });
    json.key("backend").string(coverage.backend().name());
    json.key("torch").string(coverage.backend().catalog().torch_version());
    json.key("calls").integer(total_calls(required_ops));
    json.key("notes").strings(coverage.notes());
    json.key("warnings").strings(warnings);
    if (!with_signatures) return;
    json.key("signatures").array(signature_objects(coverage), [&](auto& call) { json.raw(call); });
  });
}

std::string coverage_signatures(Coverage& coverage) {
  std::string out;
  for (const std::string& object : signature_objects(coverage)) out.append(object) += '\n';
  return out;
}

}  // namespace torchtap::questions::coverage
