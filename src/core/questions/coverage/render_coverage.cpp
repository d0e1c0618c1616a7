#include "core/questions/coverage/render_coverage.h"

#include "core/catalog/output.h"

namespace torchtap::questions::coverage {
namespace {

constexpr size_t kShownOfTally = 3;
constexpr size_t kLongestShownText = 110;

std::string_view status_of(const Need& need) {
  if (need.verdict.runs()) return "supported";
  return need.verdict.kernel == Kernel::kNone ? "missing" : name_of(need.verdict.kernel);
}

std::string_view decomposition_of(const Need& need) {
  if (!need.has_decomposition()) return "none";
  if (!need.decomposition_lacks) return "untried";
  return need.decomposition_lacks->empty() ? "covers" : "insufficient";
}

std::string text_line(std::string_view name, std::string_view text) {
  std::string out = concat({"  ", name});
  out.resize(17, ' ');
  return concat({out, text, "\n"});
}

std::string text_of(std::string_view name, const Tally& tally) {
  std::string out;
  const auto all = tally.sorted();
  for (size_t index = 0; index < std::min(all.size(), kShownOfTally); ++index) {
    std::string text = all[index].first.empty() ? "(the root)" : all[index].first;
    if (name == "shapes" && text.size() > kLongestShownText) {
      text.replace(kLongestShownText, std::string::npos, "...");
    }
    out += text_line(index == 0 ? name : "", concat({text, "  x", with_commas(all[index].second)}));
  }
  if (all.size() <= kShownOfTally) return out;
  return out + text_line("", concat({"and ", tally.others() > 0 ? "over " : "",
                                     with_commas(all.size() - kShownOfTally), " more"}));
}

std::string text_of(const Need& need, bool colour) {
  std::string out =
      concat({paint_heading(full_name_of(need.name, need.overload), colour), ": ",
              paint_verdict(status_of(need), colour), ", ", counted(need.calls, "call"), "\n"});
  out += text_line("reason", need.verdict.reason);
  if (need.verdict.lacks()) {
    const std::string_view word = decomposition_of(need);
    const std::string lacks = join(need.decomposition_lacks.value_or(Strings()), ", ");
    out += text_line("decomposition", word == "none"      ? "none"
                                      : word == "covers"  ? "would cover it"
                                      : word == "untried" ? "there is one, which was not tried"
                                                          : "would still need " + lacks);
  }
  Strings dtypes;
  for (const auto& entry : need.dtypes.sorted()) dtypes.push_back(entry.first);
  if (!dtypes.empty()) out += text_line("dtypes", join(dtypes, ", "));
  return concat({out, text_of("shapes", need.shapes), text_of("api", need.apis),
                 text_of("modules", need.modules), text_of("lines", need.lines), "\n"});
}

void write_tally(JsonWriter& json, const Tally& tally) {
  json.open('{');
  for (const auto& [text, calls] : tally.sorted()) json.key(text).integer(calls);
  if (tally.others() > 0) json.key("(others)").integer(tally.others());
  json.close('}');
}

void write_need(JsonWriter& json, const Need& need) {
  json.open('{');
  json.key("op").string(need.name);
  json.key("overload").string(need.overload);
  json.key("calls").integer(need.calls);
  if (need.verdict.runs()) {
    json.key("kernel").string(name_of(need.verdict.kernel));
  } else {
    json.key("status").string(status_of(need));
    json.key("reason").string(need.verdict.reason);
    json.key("decomposition").string(decomposition_of(need));
    write_strings(json.key("decomposition_lacks"), need.decomposition_lacks.value_or(Strings()));
    write_tally(json.key("dtypes"), need.dtypes);
    write_tally(json.key("shapes"), need.shapes);
    write_tally(json.key("apis"), need.apis);
    write_tally(json.key("modules"), need.modules);
    write_tally(json.key("lines"), need.lines);
  }
  json.close('}');
}

std::string_view section_of(const Need& need) {
  return need.verdict.runs() ? "supported" : need.verdict.lacks() ? "missing" : "unknown";
}

uint64_t calls_of(const std::vector<Need*>& needs) {
  uint64_t calls = 0;
  for (const Need* need : needs) calls += need->calls;
  return calls;
}

// Each call object, with two members put in front of its own.
Strings signature_objects(Coverage& coverage) {
  Strings objects;
  for (const Need* need : coverage.needs()) {
    for (const CallSignature* signature : need->sorted_signatures()) {
      objects.push_back(
          concat({R"({"calls": )", std::to_string(signature->calls), R"(, "status": ")",
                  status_of(*need), R"(", )", std::string_view(signature->first_call).substr(1)}));
    }
  }
  return objects;
}

}  // namespace

std::string coverage_text(Coverage& coverage, bool colour) {
  const std::vector<Need*> needs = coverage.needs();
  std::string out;
  Strings totals;
  for (const std::string_view status : {"missing", "fallback", "unknown"}) {
    uint64_t count = 0;
    for (const Need* need : needs) {
      if (status_of(*need) != status) continue;
      out += text_of(*need, colour);
      ++count;
    }
    totals.push_back(concat({status, " ", with_commas(count)}));
  }
  for (const auto& [name, stand_in] : coverage.stand_ins()) {
    out += concat({"note: ", name, " is the CPU's choice, judged by ", stand_in.judged_by, "\n"});
  }
  for (const std::string& note : coverage.notes()) out += concat({"note: ", note, "\n"});

  return concat({out, coverage.backend().describe(), ": ", counted(needs.size(), "operator"),
                 " in ", counted(calls_of(needs), "call"), "; ", join(totals, ", "), "\n"});
}

std::string coverage_json(Coverage& coverage, bool with_signatures) {
  const std::vector<Need*> needs = coverage.needs();
  Strings warnings = coverage.warnings();
  for (std::string& warning : coverage.reader().warnings()) warnings.push_back(std::move(warning));

  std::string out = json_line([&](JsonWriter& json) {
    for (const std::string_view section : {"missing", "unknown", "supported"}) {
      json.key(section).open('[');
      for (const Need* need : needs) {
        if (section_of(*need) == section) write_need(json, *need);
      }
      json.close(']');
    }
    json.key("cpu_only").open('[');
    for (const auto& [name, stand_in] : coverage.stand_ins()) {
      json.open('{');
      json.key("name").string(name);
      json.key("calls").integer(stand_in.calls);
      json.key("judged_by").string(stand_in.judged_by);
      json.close('}');
    }
    json.close(']');
    json.key("backend").string(coverage.backend().name());
    json.key("torch").string(coverage.backend().catalog().torch_version());
    json.key("calls").integer(calls_of(needs));
    write_strings(json.key("notes"), coverage.notes());
    write_strings(json.key("warnings"), warnings);
    if (with_signatures) write_strings(json.key("signatures"), {});
  });
  // They are JSON already, and go into the array that was left empty.
  if (with_signatures) out.insert(out.rfind(']'), join(signature_objects(coverage), ", "));
  return out;
}

std::string coverage_signatures(Coverage& coverage) {
  std::string out;
  for (const std::string& object : signature_objects(coverage)) out.append(object) += '\n';
  return out;
}

}  // namespace torchtap::questions::coverage
