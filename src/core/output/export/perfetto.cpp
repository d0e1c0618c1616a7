// Writes Perfetto's own format: packets of track events, on one sequence, with names interned.
//
// Note [Slices nest]
// A track takes begin and end events, which Perfetto sorts by time and pairs like brackets. Calls
// nest by themselves. Groups begin and end only where an outermost call of the level does, and
// those of a thread come in order, so no group cuts a call.
#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "core/model/cost.h"
#include "core/output/export/files.h"
#include "core/output/export/groups.h"
#include "core/output/export/protobuf.h"

namespace torchtap::output {
namespace {

// The numbers of fields in perfetto_trace.proto, by message.
namespace pb {
constexpr uint32_t kPacket = 1;
namespace packet {
constexpr uint32_t kTimestamp = 8, kSequence = 10, kEvent = 11, kInterned = 12, kFlags = 13,
                   kTrack = 60;
constexpr uint64_t kClearsState = 1, kNeedsState = 2;
}  // namespace packet
namespace event {
constexpr uint32_t kCategory = 3, kAnnotation = 4, kType = 9, kName = 10, kTrack = 11, kFlow = 47;
constexpr uint64_t kBegin = 1, kEnd = 2;
}  // namespace event
namespace annotation {
constexpr uint32_t kName = 1, kBool = 2, kUnsigned = 3, kText = 6, kInternedText = 17;
}
namespace interned {
constexpr uint32_t kCategory = 1, kEventName = 2, kAnnotationName = 3, kText = 29;
constexpr uint32_t kId = 1, kValue = 2;
}  // namespace interned
namespace track {
constexpr uint32_t kUuid = 1, kProcess = 3, kThread = 4;
constexpr uint32_t kPid = 1, kTid = 2, kThreadName = 5, kProcessName = 6;
}  // namespace track
}  // namespace pb

constexpr size_t kMaxInternedBytes = size_t{16} << 20;
constexpr size_t kBytesPerInterned = 64;
constexpr uint64_t kMaxFlowsOfCall = 256;
constexpr int64_t kFirstSpareId = int64_t{1} << 22;  // Linux gives none this large.

class Interner {
 public:
  uint64_t id_of(uint32_t field, std::string_view text) {
    key_.assign(1, static_cast<char>(field)).append(text);
    const auto [entry, added] = ids_.try_emplace(key_, ids_.size() + 1);
    if (added) {
      bytes_ += key_.size() + kBytesPerInterned;
      Protobuf definitions(definitions_);
      definitions.message(field, [&, id = entry->second] {
        definitions.number(pb::interned::kId, id);
        definitions.text(pb::interned::kValue, text);
      });
    }
    return entry->second;
  }

  // Whether a reader must forget all ids before the next packet, as it must before the first.
  bool must_clear() {
    if (bytes_ < kMaxInternedBytes) return false;
    ids_.clear();
    bytes_ = 0;
    return true;
  }

  // The definitions of the ids that are new since the last call.
  std::string take_definitions() { return std::exchange(definitions_, {}); }

 private:
  std::unordered_map<std::string, uint64_t> ids_;
  size_t bytes_ = kMaxInternedBytes;
  std::string key_;
  std::string definitions_;
};

class PerfettoWriter {
 public:
  PerfettoWriter(std::string& out, Level level) : out_(out), proto_(out), level_(level) {}

  void add(const Entry& entry) {
    const Call& call = *entry.call;
    Thread& thread = thread_of(call);
    const uint64_t end_ns = call.start_ns + call.duration_ns;
    const bool outermost = level_ == Level::kOp ? !call.within_op : call.depth == 0;
    if (outermost && call.start_ns >= thread.end_ns) {
      regroup(thread, entry);
      thread.end_ns = end_ns;
      if (!call.finished()) thread.groups.clear();  // They did not end either.
    }
    begin(thread, call.start_ns, "call", call.op().dotted_name, [&] {
      annotate_call(entry);
      link_built_nodes(call);
    });
    if (call.finished()) end(thread, end_ns);
  }

  // For level `call`: gathers the nodes that were built within each outermost call.
  void see(const Call& call) {
    std::vector<uint64_t>& nodes = building_[call.key.stream];
    for (uint64_t count = 0; count < call.nodes && nodes.size() < kMaxFlowsOfCall; ++count) {
      if (std::ranges::count(nodes, call.first_node + count) == 0)
        nodes.push_back(call.first_node + count);
    }
    if (call.depth == 0) built_ = std::exchange(nodes, {});
  }

  void finish() {
    for (auto& [key, thread] : threads_) close_groups(thread, 0);
  }

 private:
  struct Thread {
    uint64_t track = 0;
    uint64_t end_ns = 0;  // Of its last outermost call.
    std::vector<Group> groups;
  };

  template <typename Write>
  void packet(const Write& write) {
    proto_.message(pb::kPacket, [&] {
      proto_.number(pb::packet::kSequence, 1);
      write();
    });
  }

  // Perfetto identifies processes and threads by their ids, which repeat over time and across
  // hosts.
  uint64_t unused_id(int64_t wanted) {
    const bool free = wanted > 0 && wanted < kFirstSpareId && ids_.insert(wanted).second;
    return static_cast<uint64_t>(free ? wanted : next_spare_id_++);
  }

  template <typename Write>
  uint64_t describe_track(uint32_t kind, uint64_t pid, const Write& write) {
    packet([&] {
      proto_.message(pb::packet::kTrack, [&] {
        proto_.number(pb::track::kUuid, ++tracks_);
        proto_.message(kind, [&] {
          proto_.number(pb::track::kPid, pid);
          write();
        });
      });
    });
    return tracks_;
  }

  uint64_t pid_of(const Call& call) {
    uint64_t& pid = pids_[call.process_key()];
    if (pid == 0) {
      const ProcessInfo& process = call.header().process;
      pid = unused_id(process.pid);
      describe_track(pb::track::kProcess, pid,
                     [&] { proto_.text(pb::track::kProcessName, process_title(process)); });
    }
    return pid;
  }

  Thread& thread_of(const Call& call) {
    Thread& thread = threads_[{call.process_key(), call.thread.number}];
    if (thread.track == 0) {
      const uint64_t pid = pid_of(call);
      const bool main = call.thread.tid == call.header().process.pid;
      thread.track = describe_track(pb::track::kThread, pid, [&] {
        proto_.number(pb::track::kTid, main ? pid : unused_id(call.thread.tid));
        proto_.text(pb::track::kThreadName, "thread " + std::to_string(call.thread.number));
      });
    }
    return thread;
  }

  template <typename Write>
  void event(const Thread& thread, uint64_t time_ns, uint64_t type, const Write& write) {
    proto_.number(pb::packet::kTimestamp, time_ns);
    proto_.message(pb::packet::kEvent, [&] {
      proto_.number(pb::event::kType, type);
      proto_.number(pb::event::kTrack, thread.track);
      write();
    });
  }

  template <typename Write>
  void begin(const Thread& thread, uint64_t time_ns, std::string_view category,
             std::string_view name, const Write& write) {
    packet([&] {
      proto_.number(pb::packet::kFlags,
                    pb::packet::kNeedsState | (names_.must_clear() ? pb::packet::kClearsState : 0));
      event(thread, time_ns, pb::event::kBegin, [&] {
        proto_.number(pb::event::kCategory, names_.id_of(pb::interned::kCategory, category));
        proto_.number(pb::event::kName, names_.id_of(pb::interned::kEventName, name));
        write();
      });
      if (const std::string definitions = names_.take_definitions(); !definitions.empty()) {
        proto_.message(pb::packet::kInterned, [&] { out_ += definitions; });
      }
    });
  }

  void end(const Thread& thread, uint64_t time_ns) {
    packet([&] { event(thread, time_ns, pb::event::kEnd, [] {}); });
  }

  void close_groups(Thread& thread, size_t kept) {
    for (; thread.groups.size() > kept; thread.groups.pop_back()) end(thread, thread.end_ns);
  }

  void regroup(Thread& thread, const Entry& entry) {
    constexpr std::array kCategories{"step", "phase", "module", "node"};
    const Call& call = *entry.call;
    std::vector<Group> groups = groups_around(call);
    auto group = std::ranges::mismatch(groups, thread.groups).in1;
    close_groups(thread, static_cast<size_t>(group - groups.begin()));
    for (; group != groups.end(); ++group) {
      begin(thread, call.start_ns, kCategories[static_cast<size_t>(group->kind)], group->name, [&] {
        if (group->node == 0) return;
        if (level_ == Level::kCall) {
          flow(call, group->node);
        } else if (entry.forward_index && entry.forward_id) {
          flow(call, *entry.forward_id);
        }
      });
    }
    thread.groups = std::move(groups);
  }

  // Slices that name the same flow are linked in order of time. At level `call` the key is the
  // autograd node, since the call that built it is usually nested. Otherwise it is that call's id.
  void flow(const Call& call, uint64_t key) {
    proto_.fixed64(pb::event::kFlow, mix(call.process_key(), key));
  }

  void link_built_nodes(const Call& call) {
    if (level_ != Level::kCall) {
      if (call.nodes != 0) flow(call, call.id);
      return;
    }
    for (const uint64_t node : built_) flow(call, node);
  }

  template <typename Write>
  void annotate(std::string_view name, const Write& write) {
    proto_.message(pb::event::kAnnotation, [&] {
      proto_.number(pb::annotation::kName, names_.id_of(pb::interned::kAnnotationName, name));
      write();
    });
  }

  void annotate_number(std::string_view name, uint64_t value, uint32_t field) {
    annotate(name, [&] { proto_.number(field, value); });
  }

  void annotate_call(const Entry& entry) {
    const Call& call = *entry.call;
    const Origin& origin = call.origin();
    annotate_number("index", entry.index, pb::annotation::kUnsigned);
    annotate("text", [&] { proto_.text(pb::annotation::kText, text_of(entry)); });
    using Text = std::pair<std::string_view, OptionalText>;
    for (const auto& [name, text] :
         {Text{"api", origin.api}, Text{"module", origin.module},
          Text{"module_class", origin.module_class}, Text{"file", origin.file}}) {
      if (!text) continue;
      annotate_number(name, names_.id_of(pb::interned::kText, *text),
                      pb::annotation::kInternedText);
    }
    const Cost& cost = entry.cost;
    using Count = std::pair<std::string_view, uint64_t>;
    for (const auto& [name, count] :
         {Count{"line", origin.line}, Count{"flops", cost.flops}, Count{"bytes", cost.bytes},
          Count{"non_finite", non_finite_results(call)}}) {
      if (count != 0) annotate_number(name, count, pb::annotation::kUnsigned);
    }
    if (call.raised()) annotate_number("raised", 1, pb::annotation::kBool);
  }

  std::string& out_;
  Protobuf proto_;
  Level level_;
  Interner names_;
  std::unordered_map<uint64_t, std::vector<uint64_t>> building_;  // By stream.
  std::vector<uint64_t> built_;
  uint64_t tracks_ = 0;
  std::map<uint64_t, uint64_t> pids_;
  std::map<std::pair<uint64_t, uint64_t>, Thread> threads_;
  std::set<int64_t> ids_;
  int64_t next_spare_id_ = kFirstSpareId;
};

}  // namespace

uint64_t export_perfetto(Listing& listing, const PieceSink& sink, Progress& progress) {
  std::string out;
  listing.measure_costs();
  PerfettoWriter writer(out, listing.level());
  if (listing.level() == Level::kCall) listing.watch([&](const Call& call) { writer.see(call); });
  return write_pieces(listing, writer, out, sink, progress);
}

}  // namespace torchtap::output
