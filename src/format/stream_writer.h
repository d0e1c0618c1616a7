// Encodes calls in the format of docs/format.md. Programs repeat themselves, so each distinct
// operator, signature, text and origin is written once per segment, as a numbered *note*. A call
// then takes a few bytes: those numbers, a time delta, its tensors' ids, and the parts of its
// context that have changed. If all but the time are as predicted, only the time is written, and
// nothing is looked up: see Note [Repeats].
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/words.h"
#include "format/context.h"
#include "format/format.h"
#include "format/key_table.h"
#include "format/memory_events.h"
#include "format/repeat_finder.h"
#include "format/sink.h"
#include "format/tensor_names.h"
#include "format/tensor_values.h"

namespace torchtap::format {

struct StreamOptions {
  ProcessInfo process;
  uint64_t stream = 0;
  // For the segment note: torch's version and the names of its enums. Outlives the writer.
  Words vocabulary;
  // A segment ends when it passes this size or its dictionaries fill up.
  size_t segment_bytes = size_t{8} << 20;
  uint64_t recorded = 0;  // The kRecorded flags.
  std::string windows{};  // The steps that are recorded, as `--steps` takes them. Empty for all.
  uint64_t start_ns = 0;  // When the process began recording, on the clock of the events' times.
};

inline uint64_t signature_key(Words words) { return hash_words(words, mix(words.size(), 0)); }

// One half of a call: its arguments or its results.
struct Event {
  Words signature;
  std::span<const TensorRef> tensors;
  uint64_t time_ns;
  uint64_t key = signature_key(signature);
  std::span<const NamedTensor> names{};  // In the order of `tensors`.
};

// What is known of a call at its end, besides its results.
struct Findings {
  uint64_t first_node = 0;  // The autograd nodes that the call or its nested calls built.
  uint64_t nodes = 0;
  std::span<const TensorValues> values;
  uint64_t random_state = 0;  // A hash of the generator before the call, if the call drew from it.
  Words capture;              // Its capture note, if its arguments were saved.
  std::span<const SavedTensor> saved{};
  uint64_t settings = 0;  // Packed Settings. Written only with `values`.
  MemoryBatch memory{};

  // Whether it has any that only the options of a recording ask for.
  bool has_options() const {
    return !values.empty() || random_state != 0 || !capture.empty() || !memory.events.empty();
  }
};

// Encodes the calls of one thread at a time. A call whose signatures were seen before costs no
// allocation and no lock. After any method throws, only close() may be called.
class StreamWriter {
 public:
  StreamWriter(std::unique_ptr<Sink> sink, const StreamOptions& options);

  // Opens the first segment now rather than at the first call.
  void open(uint64_t time_ns) { next_segment(time_ns); }

  // Names the thread that makes the calls from here on.
  void set_thread(const ThreadInfo& thread);

  // `definition` is the operator note of the operator whose number starts the signature.
  void begin(Words definition, const Event& arguments, const Context& context = {});
  void end(const Event& results, const Findings& findings = {});

  // Writes a note that refers to no definition: an error, or the innermost open call's collective.
  void add_note(NoteType type, Words words) {
    if (segment_open_) write_note(type, words);
  }

  // Writes the deferred summaries of consecutive tickets, starting at `first_ticket`. The memory
  // of those in `filled` was marked as uninitialised, and has turned out not to be.
  void resolve(uint64_t first_ticket, std::span<const Summary> summaries, Words filled = {});

  void flush() { sink_->flush(); }
  bool buffered() const { return sink_->buffered(); }

  uint64_t open_calls() const { return open_calls_; }
  uint64_t segments() const { return next_sequence_; }

  // `streams` is how many the process wrote, so that a reader notices a missing one.
  void close(CloseReason reason, uint64_t streams, uint64_t lost_calls);

 private:
  static constexpr size_t kContextSlots = static_cast<size_t>(ContextType::kNode) + 1;

  // What an event's encoding depends on, besides the event and the dictionaries.
  struct Changes {
    uint64_t newest_id;        // Before the event.
    uint64_t node_number = 0;  // Of its kNode or kBuilt record.
    unsigned context = 0;      // A bit for each ContextType that needs a record.
  };

  void check_sink(uint64_t time_ns);
  uint64_t follow_context(const Context& context, Changes& changes, uint64_t hash);
  uint64_t follow_tensors(const Event& event, uint64_t hash);
  void write_begin(Words definition, const Event& arguments, const Context& context,
                   Changes changes, uint64_t hash);
  void write_end(const Event& results, const Findings& findings, Changes changes, bool repeats);
  void write_repeat(uint64_t time_ns);
  uint64_t repeat_record(uint64_t time_ns);
  uint64_t time_delta(uint64_t time_ns);
  uint8_t* put_context(uint8_t* out, const Context& context, Changes changes);
  uint8_t* put_values(uint8_t* out, const Findings& findings);
  uint8_t* put_names(uint8_t* out, ContextType type, std::span<const NamedTensor> names) const;
  void define_names(std::span<const NamedTensor> names);
  void define_name(NameId id);
  uint8_t* put_event(uint8_t* out, RecordKind kind, uint32_t signature, const Event& event,
                     uint64_t newest_id);
  void commit(const uint8_t* start, const uint8_t* end);
  uint32_t number_of(const Text& text);
  uint32_t number_of(const OriginRecord& origin);
  uint32_t number_of_scopes(const Context& context);
  void write_note(NoteType type, Words words);
  void write_memory(const MemoryBatch& batch);
  void write_close(CloseReason reason, uint64_t streams, uint64_t lost_calls);
  void write_thread();
  uint32_t define_arguments(Words definition, Words signature, uint64_t key);
  uint32_t define(NoteType type, KeyTable& table, Words note, uint64_t key);
  uint32_t define_text(const Text& text);
  uint32_t define_origin(const OriginRecord& origin);
  void next_segment(uint64_t time_ns);

  // A repeat reads only these, so they come first.
  std::unique_ptr<Sink> sink_;
  uint64_t open_calls_ = 0;
  size_t bytes_left_ = 0;  // Zero when the next event must start a new segment.
  uint64_t time_ns_ = 0;
  uint64_t next_check_ns_ = 0;
  uint64_t first_id_ = 0;  // The newest id when the segment began, or else its first.
  uint64_t newest_id_ = 0;
  uint64_t last_node_ = 0;
  std::array<uint64_t, kContextSlots> context_{};  // The last keys written, by ContextType.
  RepeatFinder repeats_;

  StreamOptions options_;
  ThreadInfo thread_;
  uint64_t next_sequence_ = 0;
  WordBuffer note_;
  WordBuffer text_note_;
  std::vector<uint64_t> weighted_sums_;

  // The rest of the current segment's state.
  KeyTable operators_;
  KeyTable arguments_;
  KeyTable results_;
  KeyTable texts_;
  KeyTable origins_;
  KeyTable scopes_;
  std::vector<uint32_t> name_numbers_;  // By NameId. 0 until the name is defined.
  uint32_t names_ = 0;
  size_t name_bytes_ = 0;
  size_t definitions_ = 0;
  size_t defined_words_ = 0;
  uint64_t settings_ = 0;
  ValuesCodec values_;
  MemoryCursor memory_;
  bool segment_open_ = false;
};

}  // namespace torchtap::format
