#include "core/output/listing_text.h"

#include <algorithm>

#include "base/escape.h"
#include "base/text/numbers.h"
#include "base/text/strings.h"
#include "core/reader/tensor_text.h"

namespace torchtap::output {
namespace {

void append_column(std::string& out, const std::string& text, size_t width) {
  out.append(width - std::min(width, text.size()), ' ').append(text).append("  ");
}

void append_line_of(std::string& out, const StackFrame& frame, bool whole_path) {
  const std::string_view file = frame.file.value_or("?");
  append_escaped(out, whole_path ? file : file.substr(file.rfind('/') + 1));
  out.append(":").append(std::to_string(frame.line));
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
  append_column(out, format_duration(call.duration_ns), 6);
  return out;
}

std::string ListingText::comment(const Call& call) const {
  const Origin& origin = call.origin();
  std::string out;
  const auto add = [&out](std::string_view text) { append_escaped(out.append("  "), text); };
  if (origin.file) append_line_of(out.append("  "), origin, false);
  if (origin.module && !style_.tree) {
    add(origin.module->empty() ? origin.module_class.value_or("") : *origin.module);
    // A path that ends in a number, as in a Sequential, does not show what the module is.
    if (!origin.module->empty() && origin.module->back() >= '0' && origin.module->back() <= '9') {
      append_escaped(out.append(" ("), origin.module_class.value_or(""));
      out += ')';
    }
  }
  if (call.recomputed()) {
    add("recomputed");
  } else if (const OptionalText& node = call.context.node_name) {
    add(node->substr(node->rfind(':') + 1));
  } else if (call.phase() != Phase::kForward) {
    add(phase_name(call.phase()));
  }
  if (call.compiled()) add("compiled");
  if (call.compiling()) add("compiling");
  return out.empty() ? out : "  #" + out.substr(1);
}

void ListingText::append_headings(std::string& out, const Call& call, size_t margin) {
  const Origin& origin = call.origin();
  std::vector<std::string> headings;
  if (origin.module) {
    headings.emplace_back(origin.root_class.value_or(""));
    for (std::string_view path = *origin.module; !path.empty();) {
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

void ListingText::append_details(std::string& out, const Entry& entry, size_t margin) const {
  const auto add = [&](const std::string& text) {
    append_painted(out.append(margin + 4, ' '), kDim, text);
    out += '\n';
  };
  if (style_.values) {
    for (const TensorValues& values : entry.call->values) {
      const auto& numbers = values.access == Access::kResult ? entry.outputs : entry.inputs;
      add((values.access == Access::kRead ? "in  $" : "out $") +
          std::to_string(numbers[values.tensor]) + ": " + format_values(values));
    }
  }
  if (style_.stacks) {
    for (const StackFrame& frame : entry.call->origin().stack) {
      std::string text;
      append_line_of(text, frame, true);
      append_escaped(text.append(" in "), frame.function.value_or("?"));
      add(text);
    }
  }
}

void ListingText::append(std::string& out, const Entry& entry) {
  const std::string front = columns(entry);
  if (style_.tree) append_headings(out, *entry.call, front.size());
  append_painted(out, kDim, front);
  out.append(2 * headings_.size(), ' ');
  append_text(out, entry, {.colour = style_.colour, .indent = style_.indent});
  out.pop_back();
  if (const std::string text = comment(*entry.call); !text.empty()) append_painted(out, kDim, text);
  out += '\n';
  append_details(out, entry, front.size() + 2 * headings_.size());
}

}  // namespace torchtap::output
