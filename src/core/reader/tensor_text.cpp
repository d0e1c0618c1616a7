#include "analysis/tensor_text.h"

#include <utility>

#include "trace/escape.h"

namespace torchtap {

std::string short_dtype(std::string_view name) {
  using Rule = std::pair<std::string_view, std::string_view>;
  constexpr std::array kPrefixes{
      Rule{"float", "f"}, Rule{"int", "i"},      Rule{"bool", "b8"},    Rule{"bfloat", "bf"},
      Rule{"uint", "u"},  Rule{"complex", "c"},  Rule{"bits8", "b8x1"}, Rule{"bits16", "b16x1"},
      Rule{"bits", "b"},  Rule{"bcomplex", "bc"}};
  std::string out;
  for (const auto& [prefix, abbreviation] : kPrefixes) {
    if (name.starts_with(prefix)) {
      out = abbreviation;
      name.remove_prefix(prefix.size());
      break;
    }
  }
  append_escaped(out, name);
  std::erase(out, '_');
  return out;
}

std::string device_name(DeviceCode device, const SegmentHeader& names) {
  std::string name(names.device_types[device.type]);
  if (device.index >= 0) name.append(":").append(std::to_string(device.index));
  return name;
}

void append_tensor_type(std::string& out, const Value& tensor, const SegmentHeader& names) {
  out += short_dtype(names.dtypes[tensor.tensor().dtype]);
  out += '[';
  for (const Word& size : tensor.sizes()) {
    if (&size != tensor.sizes().data()) out += ", ";
    if (static_cast<int64_t>(size) == kUnknownSize) {
      out += '?';
    } else {
      append_integer(out, static_cast<int64_t>(size));
    }
  }
  out += ']';
}

}  // namespace torchtap
