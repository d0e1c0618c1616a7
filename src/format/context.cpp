#include "format/context.h"

#include <array>
#include <atomic>
#include <functional>
#include <string>

#include "base/words.h"
#include "format/format.h"

namespace torchtap::format {

Text Text::of(std::string_view text) {
  text = text.substr(0, kMaxTextBytes);
  return {hash_text(text) | 1, text};
}

const Text& Text::intern(std::string_view text) {
  struct Link {
    std::string bytes;
    Text text;
    const Link* next;
  };
  static constinit std::array<std::atomic<const Link*>, 4096> buckets{};

  const Text wanted = of(text);
  std::atomic<const Link*>& bucket = buckets[wanted.key / 2 % buckets.size()];
  const Link* first = bucket.load(std::memory_order_acquire);
  for (const Link* link = first; link != nullptr; link = link->next) {
    if (link->text.key == wanted.key) return link->text;
  }
  // Two threads may both add the same text, which does no harm.
  auto* added = new Link{std::string(wanted.view), {}, first};
  added->text = {wanted.key, added->bytes};
  while (!bucket.compare_exchange_weak(added->next, added)) {
  }
  return added->text;
}

void OriginRecord::compute_key() {
  key = hash_words(std::array{api.key, module.key, module_class.key, root_class.key});
  const auto add = [this](const LocationRecord& location) {
    key = hash_words(std::array<Word, 3>{location.file.key, location.line, location.function.key},
                     key);
  };
  add(source);
  add(user);
  for (const LocationRecord& frame : stack) add(frame);
  if (fusion != nullptr) key = mix(key, fusion->key);
  key |= 1;
}

void FusionRecord::compute_key() {
  key = ops.size() + 1;
  for (const FusedOpRecord& op : ops) {
    key = hash_words(
        std::array<Word, 8>{op.op.key, op.module.key, op.module_class.key, op.source.file.key,
                            op.source.line, op.user.file.key, op.user.line, op.flags},
        key);
  }
  for (const FusedWrite& write : writes) {
    key = mix(key, uint64_t{write.parameter} << 32 | write.reads.size());
    for (const auto* numbers : {&write.reads, &write.ops}) {
      for (const uint32_t number : *numbers) key = mix(key, number + 1);
    }
  }
}

}  // namespace torchtap::format
