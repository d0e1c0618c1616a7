// Writes the flow of data in Graphviz's language: a node for each call, an edge for each tensor.
#include <functional>
#include <set>
#include <utility>

#include "base/recent_map.h"
#include "base/text/strings.h"
#include "core/model/producers.h"
#include "core/output/export/files.h"
#include "core/output/export/groups.h"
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

class DotWriter {
 public:
  DotWriter(std::string& out, bool several_processes)
      : out_(out), several_processes_(several_processes) {
    out_ +=
        "digraph torchtap {\n"
        "graph [fontname=\"sans-serif\", fontsize=11, labeljust=l, color=gray60];\n"
        "node [fontname=\"monospace\", fontsize=10, shape=box];\n"
        "edge [fontname=\"monospace\", fontsize=9];\n";
  }

  void add(const Entry& entry) {
    add_call(entry);
    const std::vector<CallTensor> inputs = input_tensors(*entry.call);
    const auto& producers = producers_.add(entry, inputs, kDrawn);
    std::set<uint64_t> seen;
    for (size_t index = 0; index < inputs.size(); ++index) {
      const uint64_t number = entry.inputs[index];
      if (seen.insert(number).second) add_edges(entry, inputs[index], number, producers[index]);
    }
  }

  // A call that the filters leave out can still be the producer of what a drawn call reads.
  void skip(const Entry& entry) { producers_.add(entry, input_tensors(*entry.call), 0); }

  void finish() { out_ += "}\n"; }

 private:
  static constexpr uint32_t kDrawn = 1;  // The label of a producer that is in the graph.

  // Graphviz merges clusters of the same name, so each node can simply open its clusters again.
  void add_call(const Entry& entry) {
    const Call& call = *entry.call;
    std::vector<Group> groups = groups_around(call);
    if (several_processes_)
      groups.insert(groups.begin(), {{}, process_title(call.header().process)});
    uint64_t cluster = call.process_key();
    for (const Group& group : groups) {
      cluster = mix(mix(cluster, group.node), std::hash<std::string>()(group.name));
      append_integer(out_.append("subgraph cluster_"), cluster);
      append_label_line(out_.append(" { label=\""), group.name);
      out_ += "\"; ";
    }
    append_integer(out_.append("call"), entry.index);
    append_label_line(out_.append(" [label=\""), text_of(entry));
    append_integer(out_.append("\\ncall "), entry.index);
    if (const Origin& origin = call.origin(); origin.file) {
      append_label_line(out_.append(", "), origin.file->substr(origin.file->rfind('/') + 1));
      append_integer(out_.append(":"), origin.line);
    }
    const bool failed = call.raised() || !call.finished() || non_finite_results(call) != 0;
    out_.append(failed ? "\", color=red]; " : "\"]; ").append(groups.size(), '}').append("\n");
  }

  void add_edges(const Entry& entry, const CallTensor& tensor, uint64_t number,
                 const Producers::OfInput& producers) {
    const auto& [latest, direct] = producers;
    // If the last write is not in the graph, an edge from an earlier call would mislead.
    if (latest.label == kDrawn && direct.label == kDrawn) {
      add_edge("call", direct.index, entry, number, "");
    } else {
      if (!std::exchange(has_ellipse_[number], true)) add_ellipse(*entry.call, tensor, number);
      add_edge("tensor", number, entry, number, "");
    }
    if (latest.label == kDrawn && (direct.label != kDrawn || latest.index != direct.index)) {
      add_edge("call", latest.index, entry, number, ", style=dashed");
    }
  }

  void add_ellipse(const Call& call, const CallTensor& tensor, uint64_t number) {
    std::string label(1, '$');
    append_integer(label, number);
    append_tensor_type(label.append(": "), tensor.type, call.header());
    append_integer(out_.append("tensor"), number);
    append_label_line(out_.append(" [shape=ellipse, label=\""), label);
    out_ += "\"];\n";
  }

  void add_edge(std::string_view kind, uint64_t from, const Entry& to, uint64_t tensor,
                std::string_view style) {
    append_integer(out_.append(kind), from);
    append_integer(out_.append(" -> call"), to.index);
    append_integer(out_.append(" [label=\"$"), tensor);
    out_.append("\"").append(style).append("];\n");
  }

  std::string& out_;
  bool several_processes_;
  Producers producers_;
  RecentMap<bool> has_ellipse_;  // By the number of a tensor.
};

}  // namespace

uint64_t export_dot(Listing& listing, const PieceSink& sink, Progress& progress) {
  std::string out;
  DotWriter writer(out, listing.reader().processes().size() > 1);
  listing.watch_rejected([&](const Entry& entry) { writer.skip(entry); });
  return write_pieces(listing, writer, out, sink, progress);
}

}  // namespace torchtap::output
