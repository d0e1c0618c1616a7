// Writes the flow of data in Graphviz's language: a node for each call, an edge for each tensor.
#include <algorithm>
#include <functional>
#include <set>

#include "base/escape.h"
#include "base/recent_map.h"
#include "core/output/export/files.h"
#include "core/output/export/groups.h"
#include "core/reader/call_tensors.h"
#include "core/reader/tensor_text.h"

namespace torchtap::output {
namespace {

constexpr size_t kLongestLabelBytes = 200;

// Graphviz acts on backslashes and HTML entities in a label.
void append_label_line(std::string& out, std::string_view text) {
  size_t size = std::min(text.size(), kLongestLabelBytes);
  while (size > 0 && size < text.size() && (text[size] & 0xc0) == 0x80) --size;
  std::string printable;
  append_escaped(printable, text.substr(0, size));
  for (const char c : printable) {
    if (c == '\\' || c == '"') out += '\\';
    out += c;
    if (c == '&') out += "amp;";
  }
  if (size < text.size()) out += "...";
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
    const Call& call = *entry.call;
    add_call(entry);
    const std::vector<CallTensor> inputs = input_tensors(call);
    std::set<uint64_t> seen;
    for (size_t at = 0; at < inputs.size(); ++at) {
      if (seen.insert(entry.inputs[at]).second) add_edges(entry, inputs[at], entry.inputs[at]);
    }
    const uint64_t source = entry.index + 1;
    for (const uint64_t number : entry.outputs) sources_[number] = source;
    for (size_t at = 0; at < inputs.size(); ++at) {
      if (!inputs[at].mutated()) continue;
      sources_[entry.inputs[at]] = source;
      if (has_storage(inputs[at])) last_writes_[storage_key(call, inputs[at])] = source;
    }
  }

  void finish() { out_ += "}\n"; }

 private:
  static bool has_storage(const CallTensor& tensor) {
    return (tensor.type.tensor().flags & TensorType::kHasStorage) != 0;
  }
  static uint64_t storage_key(const Call& call, const CallTensor& tensor) {
    return mix(call.process_key(), tensor.ref->storage);
  }

  // Graphviz joins the clusters that have one name, so each node can open its own anew.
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
    const bool amiss = call.raised() || !call.finished() || non_finite_results(call) != 0;
    out_.append(amiss ? "\", color=red]; " : "\"]; ").append(groups.size(), '}').append("\n");
  }

  void add_edges(const Entry& entry, const CallTensor& tensor, uint64_t number) {
    const uint64_t* known = sources_.find(number);
    const uint64_t source = known != nullptr ? *known : 0;
    if (known == nullptr) {
      sources_[number] = 0;
      std::string label(1, '$');
      append_integer(label, number);
      append_tensor_type(label.append(": "), tensor.type, entry.call->header());
      append_integer(out_.append("tensor"), number);
      append_label_line(out_.append(" [shape=ellipse, label=\""), label);
      out_ += "\"];\n";
    }
    source == 0 ? add_edge("tensor", number, entry, number, "")
                : add_edge("call", source - 1, entry, number, "");
    const uint64_t* write =
        has_storage(tensor) ? last_writes_.find(storage_key(*entry.call, tensor)) : nullptr;
    if (write != nullptr && *write > source) {
      add_edge("call", *write - 1, entry, number, ", style=dashed");
    }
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
  // The index plus one of a call, or 0 for a tensor that comes from outside the graph.
  RecentMap<uint64_t> sources_;      // By the number of a tensor.
  RecentMap<uint64_t> last_writes_;  // By storage.
};

}  // namespace

uint64_t export_dot(Listing& listing, const PieceSink& sink, Progress& progress) {
  std::string out;
  DotWriter writer(out, listing.reader().processes().size() > 1);
  return write_pieces(listing, writer, out, sink, progress);
}

}  // namespace torchtap::output
