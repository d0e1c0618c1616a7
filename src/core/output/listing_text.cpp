#include "core/output/listing_text.h"

#include <algorithm>
#include <span>

#include "base/escape.h"
#include "base/text/numbers.h"
#include "base/text/strings.h"
#include "core/model/module_path.h"
#include "core/output/fact_text.h"
#include "core/output/source_text.h"
#include "core/reader/tensor_text.h"

namespace torchtap::output {
namespace {

constexpr size_t kMaxNamesOfCall = 8;
// An event with more tensors than this lists each on a line of its own.
constexpr size_t kMaxInlineTensors = 3;

void append_column(std::string& out, const std::string& text, size_t width) {
  out.append(width - std::min(width, text.size()), ' ').append(text).append("  ");
}

void append_names(std::string& out, const std::vector<LabelledTensor>& tensors) {
  const auto shown = std::span(tensors).first(std::min(tensors.size(), kMaxNamesOfCall));
  for (const LabelledTensor& tensor : shown) {
    append_integer(out.append(&tensor == shown.data() ? "  $" : ", $"), tensor.number);
    out.append(" = ").append(tensor.label);
  }
  if (tensors.size() > shown.size()) {
    out.append(" and ").append(with_commas(tensors.size() - shown.size())).append(" more");
  }
}

}  // namespace

void ListingText::append_painted(std::string& out, std::string_view colour,
                                 const std::string& text) const {
  if (style_.colour) out += colour;
  out += text;
  if (style_.colour) out += kReset;
}

std::string ListingText::columns(const Entry& entry) const {
  const Call& call = *entry.call;
  const ProcessInfo& process = call.header().process;
  std::string out;
  append_column(out, std::to_string(entry.index), 6);
  if (style_.rank)
    append_column(out, process.rank < 0 ? "" : "rank " + std::to_string(process.rank), 7);
  if (style_.host) append_column(out, printable(process.host.view()), 8);
  if (style_.pid) append_column(out, "pid " + std::to_string(process.pid), 11);
  if (style_.thread) append_column(out, "thread " + std::to_string(call.thread.number), 9);
  append_column(out, call.is_event() ? "event" : format_duration(call.duration_ns), 6);
  return out;
}

std::string ListingText::comment(const Entry& entry) const {
  const Call& call = *entry.call;
  const Origin& origin = call.origin();
  std::string out;
  const auto add = [&out](std::string_view text) { append_escaped(out.append("  "), text); };
  // A generated call's own line and module are only those of the compiled function.
  const std::string fused = fused_lines_text(origin);
  if (origin.file && fused.empty()) add(source_text(origin));
  if (!fused.empty()) {
    add(fused);
  } else if (origin.module && !style_.tree) {
    const std::string path = shown_path(*origin.module);
    add(path.empty() ? origin.module_class.value_or("") : path);
    // A path that ends in a number, as in a Sequential, does not show what the module is.
    if (!path.empty() && path.back() >= '0' && path.back() <= '9') {
      append_escaped(out.append(" ("), origin.module_class.value_or(""));
      out += ')';
    }
  }
  if (call.recomputed()) {
    add("recomputed");
  } else if (const OptionalText& node = call.context.node_name) {
    add(without_namespace(*node));
  } else if (call.phase() != Phase::kForward) {
    add(phase_name(call.phase()));
  }
  if (call.compiled()) add("compiled");
  if (call.compiling()) add("compiling");
  if (call.setup) add("setup");
  if (call.collective) out.append("  ").append(collective_text(call));
  if (!call.is_event()) append_names(out, labelled_tensors(entry, names_));
  return out.empty() ? out : "  #" + out.substr(1);
}

void ListingText::append_headings(std::string& out, const Call& call, size_t margin) {
  const Origin& origin = call.origin();
  std::vector<std::string> headings;
  if (origin.module) {
    headings.emplace_back(origin.root_class.value_or(""));
    const std::string shown = shown_path(*origin.module);
    for (std::string_view path = shown; !path.empty();) {
      headings.emplace_back(path.substr(0, path.find('.')));
      path.remove_prefix(std::min(path.size(), headings.back().size() + 1));
    }
  }
  auto level =
      static_cast<size_t>(std::ranges::mismatch(headings, headings_).in1 - headings.begin());
  for (; level < headings.size(); ++level) {
    std::string text = printable(headings[level]);
    if (level > 0 && level + 1 == headings.size()) {
      append_escaped(text.append(": "), origin.module_class.value_or(""));
    }
    append_painted(out.append(margin + 2 * level, ' '), kYellow, text);
    out += '\n';
  }
  headings_ = std::move(headings);
}

void ListingText::append_detail(std::string& out, const std::string& text, size_t margin) const {
  append_painted(out.append(margin + 4, ' '), kDim, text);
  out += '\n';
}

void ListingText::append_details(std::string& out, const Entry& entry, size_t margin) const {
  if (style_.values) {
    for (const TensorValues& values : entry.call->values) {
      const auto& numbers = values.access == Access::kResult ? entry.outputs : entry.inputs;
      const uint64_t number = numbers[values.tensor];
      const TensorName* name = entry.call->name_of(values);
      append_detail(out,
                    concat({values.access == Access::kRead ? "in  $" : "out $",
                            number == kUnnumbered ? "?" : std::to_string(number),
                            name != nullptr ? " (" + tensor_name_text(*name) + ")" : "", ": ",
                            format_values(values)}),
                    margin);
    }
  }
  if (style_.stacks) {
    for (const StackFrame& frame : entry.call->origin().stack) {
      std::string text;
      append_escaped(text, frame.file.value_or("?"));
      append_integer(text.append(":"), frame.line);
      append_escaped(text.append(" in "), frame.function.value_or("?"));
      append_detail(out, text, margin);
    }
  }
}

void ListingText::append_call(std::string& out, const Entry& entry) const {
  const Call& call = *entry.call;
  append_text(out, entry, {.colour = style_.colour, .indent = style_.indent});
  out.pop_back();
  if (call.interrupted()) {
    append_painted(out, kDim, " by control flow, not a failure");
  } else if (call.failed() && !call.error->type.empty()) {
    append_painted(out.append(" "), kRed, error_text(call.error->type, call.error->message));
  }
}

// Returns the tensors that go on lines of their own.
std::vector<std::string> ListingText::append_event(std::string& out, const Entry& entry) {
  const Call& call = *entry.call;
  EventText text = event_text(entry, names_);
  if (call.event() == EventKind::kOptimizerStep) {
    uint64_t hash = 1;
    for (const TensorRef& tensor : call.inputs) hash = mix(hash, tensor.id);
    if (std::exchange(optimizers_[{call.process_key(), call.event_number()}], hash) == hash) {
      text = {text.heading + ", as before", {}};
    }
  }
  if (style_.indent) out.append(size_t{2} * call.depth, ' ');
  const bool fits = text.tensors.size() <= kMaxInlineTensors;
  append_painted(out, kYellow, fits ? text.line() : text.heading);
  return fits ? std::vector<std::string>() : std::move(text.tensors);
}

void ListingText::append(std::string& out, const Entry& entry) {
  const std::string front = columns(entry);
  if (style_.tree) append_headings(out, *entry.call, front.size());
  append_painted(out, kDim, front);
  out.append(2 * headings_.size(), ' ');
  std::vector<std::string> listed;
  if (entry.call->is_event()) {
    listed = append_event(out, entry);
  } else {
    append_call(out, entry);
  }
  if (const std::string text = comment(entry); !text.empty()) append_painted(out, kDim, text);
  out += '\n';
  const size_t margin = front.size() + 2 * headings_.size();
  for (const std::string& tensor : listed) append_detail(out, tensor, margin);
  append_details(out, entry, margin);
}

}  // namespace torchtap::output
