#include "core/reader/tensor_text.h"

#include <cstdio>
#include <utility>

#include "base/escape.h"

namespace torchtap::reader {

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

std::string format_values(const TensorValues& values) {
  if (!values.checked()) return "unchecked";
  const Summary& summary = values.summary;
  std::string out;
  if (values.finite() != 0) {
    std::array<char, 96> text{};
    std::snprintf(text.data(), text.size(), ", min %.4g, max %.4g, mean %.4g, norm %.4g",
                  summary.min, summary.max, values.mean(), values.norm());
    out = text.data();
  }
  const auto add = [&out](uint64_t count, std::string_view name) {
    if (count != 0) out.append(", ").append(std::to_string(count)).append(name);
  };
  add(summary.nans, " nan");
  add(summary.positive_infs, " +inf");
  add(summary.negative_infs, " -inf");
  return out.empty() ? "empty" : out.substr(2);
}

}  // namespace torchtap::reader
