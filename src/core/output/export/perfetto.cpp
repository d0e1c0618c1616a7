// Writes Perfetto's own format: packets of track events, on one sequence, with names interned.
//
// Note [Slices nest]
// A track takes begin and end events, which Perfetto sorts by time and pairs like brackets. Calls
// nest by themselves. Groups begin and end only where an outermost call of the level does, and
// those of a thread come in order, so no group cuts a call. Collectives overlap without nesting, so
// a process group has as many tracks as it has collectives in flight at once.
#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/text/numbers.h"
#include "base/text/strings.h"
#include "core/model/cost.h"
#include "core/output/export/files.h"
#include "core/output/export/groups.h"
#include "core/output/export/memory_counters.h"
#include "core/output/export/protobuf.h"
#include "core/output/fact_text.h"
#include "core/output/source_text.h"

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
constexpr uint32_t kCategory = 3, kAnnotation = 4, kType = 9, kName = 10, kTrack = 11, kValue = 30,
                   kFlow = 47;
constexpr uint64_t kBegin = 1, kEnd = 2, kInstant = 3, kCounter = 4;
}  // namespace event
namespace annotation {
constexpr uint32_t kName = 1, kBool = 2, kUnsigned = 3, kText = 6, kInternedText = 17;
}
namespace interned {
constexpr uint32_t kCategory = 1, kEventName = 2, kAnnotationName = 3, kText = 29;
constexpr uint32_t kId = 1, kValue = 2;
}  // namespace interned
namespace track {
constexpr uint32_t kUuid = 1, kName = 2, kProcess = 3, kThread = 4, kParent = 5, kCounter = 8;
constexpr uint32_t kUnit = 3;
constexpr uint64_t kBytes = 3;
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
  PerfettoWriter(std::string& out, Listing& listing)
      : out_(out),
        proto_(out),
        level_(listing.level()),
        reader_(listing.reader()),
        memory_(listing.follow_names()) {}

  void add(const Entry& entry) {
    const Call& call = *entry.call;
    Thread& thread = thread_of(call);
    const uint64_t end_ns = call.start_ns + call.duration_ns;
    Process& process = processes_[call.process_key()];
    process.start_ns = std::min(process.start_ns, call.start_ns);
    process.end_ns = std::max(process.end_ns, end_ns);
    if (call.is_event()) return add_event(thread, entry);
    const bool outermost = level_ == Level::kOp ? !call.within_op : call.depth == 0;
    if (outermost && call.start_ns >= thread.end_ns) {
      regroup(thread, entry);
      thread.end_ns = end_ns;
      if (!call.finished()) thread.groups.clear();  // They did not end either.
    }
    begin(thread.track, call.start_ns, "call", call.op().dotted_name, [&] {
      annotate_call(entry);
      link_built_nodes(call);
    });
    if (call.finished()) end(thread.track, end_ns);
    if (call.collective) add_span(process, entry, *call.collective);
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
    for (const ProcessSummary& summary : reader_.processes()) {
      const auto process = processes_.find(summary.info.key());
      if (summary.exception && process != processes_.end()) {
        add_exception(process->second, *summary.exception);
      }
    }
  }

  // After the calls. A counter covers the time of those that the filters have let through.
  void add_counter(uint64_t process_key, const std::string& name, uint64_t time_ns,
                   uint64_t bytes) {
    const auto found = processes_.find(process_key);
    if (found == processes_.end()) return;
    Process& process = found->second;
    if (time_ns < process.start_ns || time_ns > process.end_ns) return;
    uint64_t& track = process.counter_tracks[name];
    if (track == 0) track = describe_child_track(process, name, true);
    packet([&] {
      event(track, time_ns, pb::event::kCounter, [&] { proto_.number(pb::event::kValue, bytes); });
    });
  }

 private:
  struct Thread {
    uint64_t track = 0;
    uint64_t end_ns = 0;  // Of its last outermost call.
    std::vector<Group> groups;
  };

  struct Process {
    uint64_t pid = 0;
    uint64_t track = 0;
    uint64_t start_ns = UINT64_MAX;  // Of its first call.
    uint64_t end_ns = 0;             // Of its last call.
    std::map<std::string, uint64_t> counter_tracks;
    // For each process group, its tracks by the time at which each is free again.
    std::map<std::string, std::multimap<uint64_t, uint64_t>> group_tracks;
  };

  void add_event(const Thread& thread, const Entry& entry) {
    const EventText text = event_text(entry, &memory_);
    mark(pb::event::kInstant, thread.track, entry.call->start_ns, "event", text.heading, [&] {
      annotate_number("index", entry.index, pb::annotation::kUnsigned);
      annotate_text("tensors", join(text.tensors, ", "));
      annotate_origin(entry.call->origin());
    });
  }

  // From the call to the completion. One that never completed stays open.
  void add_span(Process& process, const Entry& entry, const Collective& collective) {
    if (collective.worker || collective.state == Collective::State::kUnknown) return;
    const Call& call = *entry.call;
    std::multimap<uint64_t, uint64_t>& tracks = process.group_tracks[collective.group];
    const bool reuses = !tracks.empty() && tracks.begin()->first <= call.start_ns;
    const uint64_t track = reuses ? tracks.extract(tracks.begin()).mapped()
                                  : describe_child_track(process, "group " + collective.group);
    begin(track, call.start_ns, "collective", call.op().dotted_name, [&] {
      annotate_number("index", entry.index, pb::annotation::kUnsigned);
      annotate_collective(collective);
    });
    if (!collective.has_ended()) return;
    const uint64_t end_ns = std::max(collective.end_ns, call.start_ns);
    end(track, end_ns);
    tracks.emplace(end_ns, track);
  }

  // The trace does not say when it was raised, so it follows the process's last call.
  void add_exception(const Process& process, const ProcessException& exception) {
    const uint64_t track = describe_child_track(process, "exception");
    mark(pb::event::kInstant, track, process.end_ns, "exception", exception.type, [&] {
      annotate_text("message", exception.message);
      annotate_text("file", exception.file);
      annotate_count("line", exception.line);
      annotate_text("user_file", exception.user_file);
      annotate_count("user_line", exception.user_line);
    });
  }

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

  uint64_t describe_child_track(const Process& process, std::string_view name,
                                bool counts_bytes = false) {
    packet([&] {
      proto_.message(pb::packet::kTrack, [&] {
        proto_.number(pb::track::kUuid, ++tracks_);
        proto_.text(pb::track::kName, name);
        proto_.number(pb::track::kParent, process.track);
        if (!counts_bytes) return;
        proto_.message(pb::track::kCounter,
                       [&] { proto_.number(pb::track::kUnit, pb::track::kBytes); });
      });
    });
    return tracks_;
  }

  uint64_t pid_of(const Call& call) {
    Process& process = processes_[call.process_key()];
    if (process.pid == 0) {
      const ProcessInfo& info = call.header().process;
      process.pid = unused_id(info.pid);
      process.track = describe_track(pb::track::kProcess, process.pid, [&] {
        proto_.text(pb::track::kProcessName, process_title(info));
      });
    }
    return process.pid;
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
  void event(uint64_t track, uint64_t time_ns, uint64_t type, const Write& write) {
    proto_.number(pb::packet::kTimestamp, time_ns);
    proto_.message(pb::packet::kEvent, [&] {
      proto_.number(pb::event::kType, type);
      proto_.number(pb::event::kTrack, track);
      write();
    });
  }

  template <typename Write>
  void begin(uint64_t track, uint64_t time_ns, std::string_view category, std::string_view name,
             const Write& write) {
    mark(pb::event::kBegin, track, time_ns, category, name, write);
  }

  template <typename Write>
  void mark(uint64_t type, uint64_t track, uint64_t time_ns, std::string_view category,
            std::string_view name, const Write& write) {
    packet([&] {
      proto_.number(pb::packet::kFlags,
                    pb::packet::kNeedsState | (names_.must_clear() ? pb::packet::kClearsState : 0));
      event(track, time_ns, type, [&] {
        proto_.number(pb::event::kCategory, names_.id_of(pb::interned::kCategory, category));
        proto_.number(pb::event::kName, names_.id_of(pb::interned::kEventName, name));
        write();
      });
      if (const std::string definitions = names_.take_definitions(); !definitions.empty()) {
        proto_.message(pb::packet::kInterned, [&] { out_ += definitions; });
      }
    });
  }

  void end(uint64_t track, uint64_t time_ns) {
    packet([&] { event(track, time_ns, pb::event::kEnd, [] {}); });
  }

  void close_groups(Thread& thread, size_t kept) {
    for (; thread.groups.size() > kept; thread.groups.pop_back()) end(thread.track, thread.end_ns);
  }

  void regroup(Thread& thread, const Entry& entry) {
    constexpr std::array kCategories{"step", "phase", "module", "node"};
    const Call& call = *entry.call;
    std::vector<Group> groups = groups_around(call);
    auto group = std::ranges::mismatch(groups, thread.groups).in1;
    close_groups(thread, static_cast<size_t>(group - groups.begin()));
    for (; group != groups.end(); ++group) {
      begin(thread.track, call.start_ns, kCategories[static_cast<size_t>(group->kind)], group->name,
            [&] {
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

  // These four leave out what is zero, empty or unknown.
  void annotate_count(std::string_view name, uint64_t count) {
    if (count != 0) annotate_number(name, count, pb::annotation::kUnsigned);
  }

  void annotate_text(std::string_view name, std::string_view text) {
    if (!text.empty()) annotate(name, [&] { proto_.text(pb::annotation::kText, text); });
  }

  void annotate_interned(std::string_view name, const OptionalText& text) {
    if (!text) return;
    annotate_number(name, names_.id_of(pb::interned::kText, *text), pb::annotation::kInternedText);
  }

  void annotate_flag(std::string_view name, std::optional<bool> flag) {
    if (flag) annotate_number(name, *flag ? 1 : 0, pb::annotation::kBool);
  }

  void annotate_origin(const Origin& origin) {
    annotate_interned("api", origin.api);
    annotate_interned("module", origin.module);
    annotate_interned("module_class", origin.module_class);
    annotate_interned("user_file", origin.user.file);
    annotate_count("user_line", origin.user.line);
    annotate_interned("file", origin.file);
    annotate_count("line", origin.line);
    annotate_interned("package_file", package_file(origin));
  }

  void annotate_collective(const Collective& collective) {
    annotate_interned("group", collective.group);
    annotate_text("ranks", members_text(collective));
    annotate_number("sequence", collective.sequence, pb::annotation::kUnsigned);
    if (collective.peer >= 0) {
      annotate_number("peer", static_cast<uint64_t>(collective.peer), pb::annotation::kUnsigned);
    }
    annotate_interned("state", state_name(collective.state));
    if (collective.worker) annotate_flag("worker", true);
  }

  void annotate_tensors(const Entry& entry) {
    const Call& call = *entry.call;
    const auto add = [](std::string& list, uint64_t number) {
      append_integer(list.append(list.empty() ? "$" : ", $"), number);
    };
    std::string names;
    for (const LabelledTensor& tensor : labelled_tensors(entry, &memory_)) {
      add(names, tensor.number);
      names.append(" = ").append(tensor.label);
    }
    std::string saved;
    std::string requiring;
    for_each_name(call, [&](const Value& type, const TensorRef& /*tensor*/,
                            const TensorName* /*name*/, size_t index, bool is_result) {
      const uint64_t number = (is_result ? entry.outputs : entry.inputs)[index];
      if (call.saves(index, is_result).value_or(false)) add(saved, number);
      if ((type.tensor().flags & TensorType::kRequiresGrad) != 0) add(requiring, number);
    });
    annotate_text("names", names);
    annotate_text("saved", saved);
    annotate_text("requires_grad", requiring);
  }

  void annotate_call(const Entry& entry) {
    const Call& call = *entry.call;
    annotate_number("index", entry.index, pb::annotation::kUnsigned);
    annotate_text("text", text_of(entry));
    annotate_tensors(entry);
    annotate_origin(call.origin());
    annotate_count("flops", entry.cost.flops);
    annotate_count("bytes", entry.cost.bytes);
    annotate_count("non_finite", non_finite_results(call));
    annotate_flag("grad_enabled", call.grad_enabled());
    annotate_flag("training", call.training());
    if (call.setup) annotate_flag("setup", true);
    if (call.interrupted()) annotate_flag("interrupted", true);
    if (call.failed()) {
      annotate_flag("raised", true);
      annotate_text("error_type", call.error->type);
      annotate_text("error_message", call.error->message);
    }
    if (call.collective) annotate_collective(*call.collective);
  }

  std::string& out_;
  Protobuf proto_;
  Level level_;
  const Reader& reader_;
  NamedMemory& memory_;
  Interner names_;
  std::unordered_map<uint64_t, std::vector<uint64_t>> building_;  // By stream.
  std::vector<uint64_t> built_;
  uint64_t tracks_ = 0;
  std::map<uint64_t, Process> processes_;
  std::map<std::pair<uint64_t, uint64_t>, Thread> threads_;
  std::set<int64_t> ids_;
  int64_t next_spare_id_ = kFirstSpareId;
};

}  // namespace

uint64_t export_perfetto(Listing& listing, const PieceSink& sink, Progress& progress) {
  std::string out;
  listing.measure_costs();
  PerfettoWriter writer(out, listing);
  if (listing.level() == Level::kCall) listing.watch([&](const Call& call) { writer.see(call); });
  const uint64_t count = write_pieces(listing, writer, out, sink, progress);
  if (!listing.reader().any_recorded(kRecordedMemory)) return count;
  out.clear();
  const auto add = [&](uint64_t process, const std::string& name, uint64_t time_ns,
                       uint64_t bytes) {
    writer.add_counter(process, name, time_ns, bytes);
    pass_on_if_full(out, sink);
  };
  progress.begin_pass(1, 1);
  read_memory_counters(listing.reader().paths(), add, progress);
  sink(out);
  return count;
}

}  // namespace torchtap::output
