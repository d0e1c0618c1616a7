// Writes the flow of data in Graphviz's language: a node for each call, an edge for each tensor.
#include <functional>
#include <set>
#include <utility>

#include "base/recent_map.h"
#include "base/text/strings.h"
#include "core/model/producers.h"
#include "core/output/export/files.h"
#include "core/output/export/groups.h"
#include "core/output/fact_text.h"
#include "core/output/source_text.h"
#include "core/reader/tensor_text.h"

namespace torchtap::output {
namespace {

constexpr size_t kMaxLabelBytes = 200;

// Graphviz interprets backslashes and HTML entities in a label.
void append_label_line(std::string& out, std::string_view text) {
  for (const char c : printable(clipped(std::string(text), kMaxLabelBytes))) {
    if (c == '\\' || c == '"') out += '\\';
    out += c;
    if (c == '&') out += "amp;";
  }
}

// A long path is cut, but not the number of its line.
void append_source(std::string& out, const Origin& origin) {
  const std::string source = source_text(origin);
  if (source.empty()) return;
  const size_t colon = source.rfind(':');
  append_label_line(out.append(", "), std::string_view(source).substr(0, colon));
  out.append(source, colon);
}

// An event that lists a model's or an optimizer's parameters reads none of them.
bool has_edges(const Call& call) {
  return call.event() != EventKind::kModel && call.event() != EventKind::kOptimizerStep;
}

// An event has the index of the next call, so its id names it.
std::string node_of(const Entry& entry) {
  const Call& call = *entry.call;
  return call.is_event() ? "event" + std::to_string(call.id) : "call" + std::to_string(entry.index);
}

class DotWriter {
 public:
  DotWriter(std::string& out, NamedMemory& names, bool several_processes)
      : out_(out), names_(names), several_processes_(several_processes) {
    out_ +=
        "digraph torchtap {\n"
        "graph [fontname=\"sans-serif\", fontsize=11, labeljust=l, color=gray60];\n"
        "node [fontname=\"monospace\", fontsize=10, shape=box];\n"
        "edge [fontname=\"monospace\", fontsize=9];\n";
  }

  void add(const Entry& entry) {
    const Call& call = *entry.call;
    add_call(entry);
    if (!has_edges(call)) return;
    const std::vector<CallTensor> inputs = input_tensors(call);
    const auto& producers = producers_.add(entry, inputs, kDrawn);
    std::set<uint64_t> seen;
    for (size_t index = 0; index < inputs.size(); ++index) {
      const uint64_t number = entry.inputs[index];
      if (number == kUnnumbered || !seen.insert(number).second) continue;
      const CallTensor& input = inputs[index];
      const std::string name =
          tensor_label(call, input.type, *input.ref, call.input_name(index), &names_);
      add_edges(entry, {input, number, name}, producers[index]);
    }
  }

  // A call that the filters leave out can still be the producer of what a drawn call reads.
  void skip(const Entry& entry) { producers_.add(entry, input_tensors(*entry.call), 0); }

  void finish() { out_ += "}\n"; }

 private:
  static constexpr uint32_t kDrawn = 1;  // The label of a producer that is in the graph.

  struct Input {
    const CallTensor& tensor;
    uint64_t number;
    std::string_view name;
  };

  // Graphviz merges clusters of the same name, so each node can simply open its clusters again.
  void add_call(const Entry& entry) {
    const Call& call = *entry.call;
    std::vector<Group> groups = groups_around(call);
    if (several_processes_)
      groups.insert(groups.begin(), {{}, process_title(call.header().process)});
    uint64_t cluster = call.process_key();
    for (const Group& group : groups) {
      cluster = mix(mix(cluster, group.node), hash_text(group.name));
      append_integer(out_.append("subgraph cluster_"), cluster);
      append_label_line(out_.append(" { label=\""), group.name);
      out_ += "\"; ";
    }
    out_.append(node_of(entry)).append(" [label=\"");
    add_label(entry);
    out_ += call.is_event() ? "\", shape=note" : "\"";
    const bool failed = call.failed() || !call.finished() || non_finite_results(call) != 0;
    out_.append(failed ? ", color=red]; " : "]; ").append(groups.size(), '}').append("\n");
  }

  void add_label(const Entry& entry) {
    const Call& call = *entry.call;
    const auto add_line = [this](const std::string& text) {
      if (!text.empty()) append_label_line(out_.append("\\n"), text);
    };
    append_label_line(out_, call.is_event() ? event_text(entry, &names_).heading : text_of(entry));
    if (call.failed()) add_line(error_text(call.error->type, call.error->message));
    add_line(collective_text(call));
    append_integer(out_.append(call.is_event() ? "\\nbefore call " : "\\ncall "), entry.index);
    if (call.setup) out_ += ", setup";
    append_source(out_, call.origin());
  }

  void add_edges(const Entry& entry, const Input& input, const Producers::OfInput& producers) {
    const auto& [latest, direct] = producers;
    // If the last write is not in the graph, an edge from an earlier call would mislead.
    if (latest.label == kDrawn && direct.label == kDrawn) {
      add_edge("call", direct.index, entry, input, "");
    } else {
      if (!std::exchange(has_ellipse_[input.number], true)) add_ellipse(*entry.call, input);
      // The ellipse has the name.
      add_edge("tensor", input.number, entry, {input.tensor, input.number, {}}, "");
    }
    if (latest.label == kDrawn && (direct.label != kDrawn || latest.index != direct.index)) {
      add_edge("call", latest.index, entry, input, ", style=dashed");
    }
  }

  void add_ellipse(const Call& call, const Input& input) {
    std::string label(1, '$');
    append_integer(label, input.number);
    append_tensor_type(label.append(": "), input.tensor.type, call.header());
    append_integer(out_.append("tensor"), input.number);
    append_label_line(out_.append(" [shape=ellipse, label=\""), label);
    if (!input.name.empty()) append_label_line(out_.append("\\n"), input.name);
    out_ += "\"];\n";
  }

  void add_edge(std::string_view kind, uint64_t from, const Entry& to, const Input& input,
                std::string_view style) {
    append_integer(out_.append(kind), from);
    append_integer(out_.append(" -> ").append(node_of(to)).append(" [label=\"$"), input.number);
    if (!input.name.empty()) append_label_line(out_.append("\\n"), input.name);
    out_.append("\"").append(style).append("];\n");
  }

  std::string& out_;
  NamedMemory& names_;
  bool several_processes_;
  Producers producers_;
  RecentMap<bool> has_ellipse_;  // By the number of a tensor.
};

}  // namespace

uint64_t export_dot(Listing& listing, const PieceSink& sink, Progress& progress) {
  std::string out;
  DotWriter writer(out, listing.follow_names(), listing.reader().processes().size() > 1);
  listing.watch_rejected([&](const Entry& entry) { writer.skip(entry); });
  return write_pieces(listing, writer, out, sink, progress);
}

}  // namespace torchtap::output
