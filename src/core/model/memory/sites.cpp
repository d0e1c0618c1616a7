#include "core/model/memory/sites.h"

namespace torchtap::model {

const CallPlace& Sites::place_of(const Call& call) {
  const Origin& origin = call.origin();
  return *recent_.get(mix(origin.serial, call.arguments->serial) | 1, [&] {
    const uint64_t line_key = mix(origin.line_hash(), origin.user.line_hash());
    const auto [line, new_line] = lines_.try_emplace(line_key);
    if (new_line) {
      line->second = {keep_if(origin.file), origin.line, origin.package_start,
                      keep_if(origin.user.file), origin.user.line};
    }
    const auto hash_of = [](const OptionalText& text) { return text ? hash_text(*text) : 0; };
    const std::array parts{hash_text(call.op().name), hash_of(origin.module),
                           hash_of(origin.module_class)};
    const auto [place, new_place] = places_.try_emplace(hash_words(parts, line_key));
    if (new_place) {
      place->second = {keep(call.op().name), keep_if(origin.module), keep_if(origin.module_class),
                       &line->second};
    }
    return &place->second;
  });
}

const TensorShape& Sites::shape_of(const Call& call, const Value& tensor) {
  const Names& dtypes = call.header().dtypes;
  const uint8_t dtype = tensor.tensor().dtype;
  const Words sizes = tensor.sizes();
  const auto [shape, added] =
      shapes_.try_emplace(hash_words(sizes, mix(dtypes.hash(dtype), sizes.size())));
  if (added) shape->second = {keep(dtypes[dtype]), {sizes.begin(), sizes.end()}};
  return shape->second;
}

}  // namespace torchtap::model
