// Whether a call is wanted is known only at its end, when its index and any NaN are known. So
// begin() makes a draft for each call that might be wanted. A draft points to the arguments'
// memory, and copies only what the call will mutate. end() then saves the draft or drops it.
#include "adapter/record/capturer.h"

#include <ATen/ops/empty.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <system_error>
#include <utility>

#include "adapter/compat/cuda_driver.h"
#include "adapter/record/generators.h"
#include "base/op_match.h"
#include "format/capture_file.h"
#include "format/format.h"

namespace torchtap::adapter {
namespace {

// A call gets its index when it ends, and calls of autograd or of other threads may end first. So
// drafts are made for this many calls before a wanted index.
constexpr uint64_t kIndexSlack = 64;
// A line that makes a harmless NaN at every step would fill --capture-size. So each origin keeps
// only its first capture and its latest ones.
constexpr size_t kMaxCapturesPerOrigin = 4;
// What even a tiny file takes on disk.
constexpr uint64_t kMinFileBytes = 4096;
constexpr const char* kOverBudget = "they would exceed --capture-size";

std::vector<uint8_t> copy_of(const TensorMemory& memory) {
  if (memory.on_host()) return {memory.data(), memory.data() + memory.extent_bytes()};
  const QuietOperators quiet;
  return bytes_of_tensor(memory.alias_of_bytes().cpu());
}

// Afterwards `copy` is of the whole tensor as it was before the call, unless `memory` still is.
void bring_to_host(CaptureDraft::Input& input) {
  auto& [memory, copy, part, device_copy] = input;
  if (!memory) return;
  if (device_copy.defined()) {
    const QuietOperators quiet;
    copy = bytes_of_tensor(device_copy.cpu());
  } else if (part && copy && memory->readable()) {
    std::vector<uint8_t> whole = copy_of(*memory);
    part->paste_into(whole.data(), *copy);
    copy = std::move(whole);
  } else if (part) {
    memory.reset();
  } else if (!copy && !memory->on_host()) {
    copy = copy_of(*memory);
  }
}

}  // namespace

CaptureOptions CaptureOptions::parse(std::string_view lines, uint64_t max_bytes) {
  CaptureOptions options;
  options.max_bytes = max_bytes;
  while (!lines.empty()) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(lines.size(), line.size() + 1));
    uint64_t index = 0;
    if (line == "nan") {
      options.non_finite = true;
    } else if (std::from_chars(line.begin(), line.end(), index).ptr == line.end()) {
      options.indices.push_back(index);
    } else {
      options.patterns.emplace_back(line);
    }
  }
  return options;
}

std::optional<CaptureDraft> Capturer::begin(const c10::FunctionSchema& schema,
                                            const OperatorTraits& op,
                                            std::span<const c10::IValue> arguments,
                                            std::span<const SeenTensor> tensors,
                                            std::span<const Use> uses) const {
  CaptureDraft draft;
  draft.matches = std::ranges::any_of(options_.patterns, [&](const std::string& pattern) {
    return op_matches(pattern, schema.name(), schema.overload_name());
  });
  const uint64_t ended = calls_.load(std::memory_order_relaxed);
  draft.first_index = ended;
  if (!draft.matches && !(options_.non_finite && !op.has(kOperatorKeepsValues)) &&
      std::ranges::none_of(options_.indices,
                           [ended](uint64_t index) { return index - ended < kIndexSlack; })) {
    return std::nullopt;
  }

  uint64_t copied_bytes = 0;
  for (size_t index = 0; index < tensors.size(); ++index) {
    auto& [memory, copy, part, device_copy] = draft.inputs.emplace_back();
    memory = TensorMemory::of(*tensors[index].impl());
    if (memory && !memory->plain()) memory.reset();
    if (!memory) continue;
    if (!memory->on_host() && is_capturing_graph(memory->device())) return std::nullopt;
    if (uses[index] == Use::kOverwritten || op.allocates) {
      copy.emplace();
    } else if (uses[index] == Use::kMutated) {
      copied_bytes += memory->extent_bytes();
    }
  }
  draft.too_large = copied_bytes > options_.max_bytes;
  for (size_t index = 0; index < tensors.size() && !draft.too_large; ++index) {
    auto& [memory, copy, part, device_copy] = draft.inputs[index];
    if (!memory || copy || uses[index] != Use::kMutated) continue;
    if (memory->on_host()) {
      if (index == 0) part = TouchedPart::of(op, arguments, *memory, true);
      copy = part ? part->copy_from(memory->data()) : copy_of(*memory);
      continue;
    }
    try {
      const QuietOperators quiet;
      const at::Tensor bytes = memory->alias_of_bytes();
      device_copy = at::empty(bytes.sizes(), bytes.options()).copy_(bytes);
    } catch (const c10::Error&) {
      memory.reset();  // The device is out of memory, so this input is not saved.
    }
  }
  if (const auto generator = op.uses_generator ? generator_of(arguments) : std::nullopt) {
    draft.random_state = state_of(*generator);
  }
  return draft;
}

std::vector<Word> Capturer::end(const std::optional<CaptureDraft>& draft, uint64_t origin_key,
                                bool nested, bool made_non_finite) {
  const uint64_t index = calls_.fetch_add(1, std::memory_order_relaxed);
  if (!draft) return {};
  // In a listing, the call can appear anywhere among its nested calls, or after its enclosing call.
  const bool chosen = draft->matches || std::ranges::any_of(options_.indices, [&](uint64_t wanted) {
                        return wanted >= draft->first_index && wanted <= index + (nested ? 1 : 0);
                      });
  if (!chosen && !(options_.non_finite && made_non_finite)) return {};

  CaptureDraft on_host = *draft;
  uint64_t bytes = 0;
  for (auto& [memory, copy, part, device_copy] : on_host.inputs) {
    if (memory && !copy && !device_copy.defined() && !memory->readable()) memory.reset();
    if (memory) bytes += copy && !part ? copy->size() : memory->extent_bytes();
  }
  if (draft->too_large || bytes > options_.max_bytes) {
    warn_once(kOverBudget);
    return {};
  }
  // Copying from a device can wait for the GIL, so it comes before the lock.
  try {
    for (CaptureDraft::Input& input : on_host.inputs) bring_to_host(input);
  } catch (const c10::Error& error) {
    warn_once(error.msg().substr(0, error.msg().find('\n')));
    return {};
  }
  try {
    const std::scoped_lock lock(mutex_);
    return save(on_host, chosen ? nullptr : &non_finite_[origin_key]);
  } catch (const std::system_error& error) {
    warn_once(error.what());
    return {};
  }
}

std::vector<Word> Capturer::save(const CaptureDraft& draft, std::deque<Saved>* series) {
  std::vector<std::span<const uint8_t>> parts{draft.random_state};
  std::vector<Word> note{files_, kCaptureHeaderBytes, draft.random_state.size()};
  uint64_t bytes = kCaptureHeaderBytes + draft.random_state.size();
  for (const auto& [memory, copy, touched, device_copy] : draft.inputs) {
    std::span<const uint8_t> part;
    if (memory) part = copy ? std::span(*copy) : std::span(memory->data(), memory->extent_bytes());
    note.insert(note.end(), {memory.has_value(), bytes, part.size()});
    parts.push_back(part);
    bytes += part.size();
  }
  bytes = std::max(bytes, kMinFileBytes);

  const auto fits = [&] { return used_bytes_ + bytes <= options_.max_bytes; };
  while (series != nullptr && !series->empty() &&
         (series->size() >= kMaxCapturesPerOrigin || !fits())) {
    const auto old = series->begin() + (series->size() > 1 ? 1 : 0);
    ::unlink(old->path.c_str());
    used_bytes_ -= old->bytes;
    series->erase(old);
  }
  if (!fits()) {
    warn_once(kOverBudget);
    return {};
  }

  const std::string path = path_prefix_ + "." + std::to_string(files_++) + kCaptureSuffix.data();
  used_bytes_ += bytes;
  if (series != nullptr) series->push_back({path, bytes});
  write_capture_file(path, parts);
  return note;
}

void Capturer::warn_once(const std::string& reason) {
  if (warned_.exchange(true)) return;
  ::dprintf(STDERR_FILENO, "torchtap: warning: the inputs of some calls are not captured: %s\n",
            reason.c_str());
}

}  // namespace torchtap::adapter
