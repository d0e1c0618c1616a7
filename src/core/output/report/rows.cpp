#include "core/output/report/rows.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "base/text/numbers.h"
#include "base/text/strings.h"
#include "core/output/fact_text.h"
#include "core/output/source_text.h"
#include "core/output/text.h"
#include "core/reader/tensor_text.h"

namespace torchtap::output {
namespace {

constexpr size_t kMaxCallBytes = 400;
constexpr size_t kMaxValueBytes = 200;

enum RowFlag : uint8_t {
  kRowRaised = 1,
  kRowUnfinished = 2,
  kRowNan = 4,
  kRowInf = 8,
  kRowMask = 16,
  kRowInterrupted = 32,
  kRowSetup = 64,
};

unsigned flags_of(const Call& call, const Infinities& infinities) {
  unsigned flags = (call.failed() ? kRowRaised : 0) | (call.finished() ? 0 : kRowUnfinished) |
                   (call.interrupted() ? kRowInterrupted : 0) | (call.setup ? kRowSetup : 0);
  for (const TensorValues& values : call.values) {
    if (values.access == Access::kRead || values.has(TensorValues::kUninitialised)) continue;
    if (values.summary.nans != 0) flags |= kRowNan;
    if (values.infs() != 0) flags |= infinities.masked(values) ? kRowMask : kRowInf;
  }
  return flags;
}

}  // namespace

Rows::Rows(Survey& survey, const Infinities& infinities,
           std::map<uint64_t, std::vector<Stretch>> stretches)
    : survey_(survey), infinities_(infinities) {
  for (auto& [key, found] : stretches) processes_[key].stretches = std::move(found);
}

void Rows::add(const Entry& entry, bool chosen) {
  const Call& call = *entry.call;
  const CallSite site =
      chosen ? survey_.call_site_of(call) : CallSite{.op = survey_.op_of(call.op())};
  const std::vector<CallTensor> inputs = input_tensors(call);
  const std::vector<Producers::OfInput>& producers = producers_.add(entry, inputs, site.op);
  named_.see(call);
  if (!chosen) return count_uses(producers);

  Process& process = processes_[call.process_key()];
  if (process.stretch == process.stretches.size()) return;  // The trace has changed meanwhile.
  const Stretch& stretch = process.stretches[process.stretch];
  if (process.calls == (process.stretch == 0 ? 0 : process.stretches[process.stretch - 1].end)) {
    process.first_index = entry.index;
  }
  const bool ends_stretch = ++process.calls == stretch.end;
  if (!stretch.listed) count_uses(producers);
  if (stretch.listed || ends_stretch) {
    const size_t before = process.rows.size();
    if (before != 0) process.rows += ',';
    JsonWriter json(process.rows);
    stretch.listed ? write_call(json, entry, site, inputs, producers)
                   : write_gap(json, process, entry.index);
    row_bytes_ += process.rows.size() - before;
  }
  if (ends_stretch) ++process.stretch;
}

void Rows::count_uses(const std::vector<Producers::OfInput>& producers) {
  std::set<uint64_t> counted;
  for (const auto& [producer, direct] : producers) {
    const auto uses = unlisted_uses_.find(producer.index);
    if (producer.is_call() && uses != unlisted_uses_.end() && counted.insert(producer.index).second)
      ++uses->second;
  }
}

void Rows::write_gap(JsonWriter& json, const Process& process, uint64_t last_index) {
  const Stretch& stretch = process.stretches[process.stretch];
  const uint64_t begin = process.stretch == 0 ? 0 : process.stretches[process.stretch - 1].end;
  json.open('{');
  json.key("folded").integer(stretch.folded);
  json.key("left_out").integer(stretch.end - begin - stretch.folded);
  json.key("first_index").integer(process.first_index);
  json.key("last_index").integer(last_index);
  json.key("first_position").integer(stretch.first_position);
  json.key("last_position").integer(stretch.last_position);
  json.key("like").integers(stretch.like);
  json.close('}');
}

void Rows::write_call(JsonWriter& json, const Entry& entry, const CallSite& site,
                      const std::vector<CallTensor>& inputs,
                      const std::vector<Producers::OfInput>& producers) {
  const Call& call = *entry.call;
  unlisted_uses_[entry.index] = 0;

  json.open('[');
  for (const uint64_t field :
       {entry.index, uint64_t{site_index(call, site)}, uint64_t{form_index(call)},
        call.context.step, call.duration_ns, uint64_t{flags_of(call, infinities_)}}) {
    json.integer(field);
  }
  json.integer_if(entry.forward_index);
  json.string(clipped(text_of(entry), kMaxCallBytes));
  write_facts(json, entry);

  const CallSummaries summaries(call);
  json.open('[');
  for (size_t at = 0; at < inputs.size(); ++at) {
    json.open('[');
    write_tensor(json, call, inputs[at], entry.inputs[at], summaries.of_input(at));
    const Producer& producer = producers[at].latest;
    // The page shows a view as made by its view operator.
    json.integer(static_cast<unsigned>(producer.kind == Production::kView ? Production::kMade
                                                                          : producer.kind));
    if (producer.is_call()) {
      json.integer(producer.index);
      json.integer(producer.label);
    }
    json.close(']');
  }
  json.close(']');
  write_results(json, entry, inputs, summaries);
  json.close(']');
}

// The names of the call's tensors by their numbers, its error and its collective.
void Rows::write_facts(JsonWriter& json, const Entry& entry) {
  const Call& call = *entry.call;
  const std::vector<LabelledTensor> names = labelled_tensors(entry, &named_);
  json.open('{');
  if (!names.empty()) {
    json.key("names").open('{');
    for (const auto& [number, label] : names) {
      json.key(std::to_string(number)).integer(texts_.add_text(label));
    }
    json.close('}');
  }
  if (call.failed() && call.error && !call.error->type.empty()) {
    json.key("error").integer(texts_.add_text(error_text(call.error->type, call.error->message)));
  }
  if (call.collective) json.key("collective").string(collective_text(call));
  json.close('}');
}

// What the call returned or wrote, each once.
void Rows::write_results(JsonWriter& json, const Entry& entry,
                         const std::vector<CallTensor>& inputs, const CallSummaries& summaries) {
  const Call& call = *entry.call;
  std::set<uint64_t> written;
  const auto write = [&](const CallTensor& tensor, uint64_t number, const TensorValues* values) {
    if (!written.insert(number).second) return;
    json.open('[');
    write_tensor(json, call, tensor, number, values);
    json.close(']');
  };
  json.open('[');
  const std::vector<CallTensor> outputs = output_tensors(call);
  for (size_t at = 0; at < outputs.size(); ++at)
    write(outputs[at], entry.outputs[at], summaries.of_output(at));
  for (size_t at = 0; at < inputs.size(); ++at) {
    if (inputs[at].written) write(inputs[at], entry.inputs[at], summaries.of_written(at));
  }
  json.close(']');
}

void Rows::write_tensor(JsonWriter& json, const Call& call, const CallTensor& tensor,
                        uint64_t number, const TensorValues* values) {
  std::string type;
  append_tensor_type(type, tensor.type, call.header());
  const DeviceCode device = tensor.type.tensor().device;
  if (call.header().device_types[device.type] != "cpu") {
    type.append(" on ").append(shown_name(device_name(device, call.header())));
  }
  json.integer(number);
  json.integer(texts_.add_text(clipped(std::move(type), kMaxValueBytes)));
  std::string figures = values != nullptr ? format_values(*values) : "";
  if (values != nullptr && infinities_.masked(*values)) figures += " (mask)";
  json.integer(texts_.add_text(figures));
}

uint32_t Rows::site_index(const Call& call, const CallSite& site) {
  return sites_.add([&](JsonWriter& json) {
    const Origin& origin = call.origin();
    const auto name = [&](std::string_view key, const OptionalText& text) {
      if (text) json.key(key).string(shown_name(*text));
    };
    json.open('{');
    json.key("op").integer(site.op);
    json.key("module").integer(site.module);
    json.key("phase").integer(static_cast<unsigned>(call.phase()));
    if (origin.file) {
      json.key("file").integer(texts_.add_text(*origin.file));
      json.key("line").integer(origin.line);
      json.key("source").integer(texts_.add_text(printable(source_text(origin))));
    }
    name("package_file", package_file(origin));
    if (origin.user.file && origin.user.file != origin.file) {
      json.key("user").open('{');
      json.key("file").integer(texts_.add_text(*origin.user.file));
      json.key("line").integer(origin.user.line);
      name("function", origin.user.function);
      json.close('}');
    }
    name("function", origin.function);
    name("api", origin.api);
    name("node", call.context.node_name);
    if (!call.scopes().empty()) name("scope", call.scopes().back());
    if (call.thread.number != 0) json.key("thread").integer(call.thread.number);
    if (call.recomputed()) json.key("recomputed").boolean(true);
    if (call.compiled()) json.key("compiled").boolean(true);
    if (origin.fusion) {
      json.key("fused").array(fused_texts(*origin.fusion),
                              [&](const std::string& text) { json.string(printable(text)); });
    }
    json.close('}');
  });
}

// A call's form is its FLOPs, and then for each parameter its name and either its value or how many
// tensors it has.
uint32_t Rows::form_index(const Call& call) {
  return forms_.add([&](JsonWriter& json) {
    json.open('[');
    json.integer(survey_.flops_of(call));
    for (const auto& [parameter, value, tensors] : arguments_of(call)) {
      json.open('[');
      json.integer(texts_.add_text(shown_name(parameter->name)));
      tensors != 0 ? json.integer(tensors)
                   : json.string(clipped(value_text(call, value), kMaxValueBytes));
      json.close(']');
    }
    json.close(']');
  });
}

void Rows::write(JsonWriter& json) const {
  sites_.write(json.key("sites"));
  forms_.write(json.key("forms"));
  texts_.write(json.key("texts"));

  json.key("unlisted_uses").open('{');
  for (const auto& [index, uses] : std::map(unlisted_uses_.begin(), unlisted_uses_.end())) {
    if (uses != 0) json.key(std::to_string(index)).integer(uses);
  }
  json.close('}');

  std::map<std::pair<int64_t, uint64_t>, uint64_t> order;  // Keys by rank and first call.
  for (const auto& [key, found] : survey_.processes()) {
    order[{found.info.rank, found.first_index}] = key;
  }
  json.key("processes").objects(order | std::views::values, [&](uint64_t key) {
    const ProcessSurvey& found = survey_.processes().at(key);
    json.key("pid").integer(found.info.pid);
    json.key("setup_calls").integer(found.setup_calls);
    json.key("rank").integer_if(found.info.rank >= 0, found.info.rank);
    json.key("host").string_if(found.info.host.known());
    json.key("calls").integer(found.calls);
    json.key("rows").raw("[" + processes_.at(key).rows + "]");
  });
}

}  // namespace torchtap::output
