#include "core/catalog/schema.h"

#include <array>

#include "base/op_match.h"
#include "base/text/strings.h"

namespace torchtap::catalog {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

// The position of the first character of `wanted` that is outside all brackets and string literals.
size_t find_outermost(std::string_view text, std::string_view wanted) {
  size_t depth = 0;
  char quote = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (quote != 0) {
      if (c == '\\') ++at;
      if (c == quote) quote = 0;
    } else if (depth == 0 && wanted.find(c) != kNotFound) {
      return at;
    } else if (c == '"' || c == '\'') {
      quote = c;
    } else if (c == '(' || c == '[') {
      ++depth;
    } else if ((c == ')' || c == ']') && depth > 0) {
      --depth;
    }
  }
  return kNotFound;
}

Argument parse_argument(std::string_view text) {
  text = trim(text.substr(0, find_outermost(text, "=")));
  const size_t space = find_outermost(text, " ");
  Argument argument;
  if (space != kNotFound) argument.name = trim(text.substr(space));
  const std::string_view type = text.substr(0, space);

  // Parentheses hold an alias annotation, as in `Tensor(a!)`, which is dropped from the type. After
  // anything but a tensor or a list they hold item types, as in `Dict(str, Tensor)`, and are kept.
  for (size_t at = 0; at < type.size(); ++at) {
    const size_t end = type[at] == '(' ? type.find(')', at) : kNotFound;
    const std::string_view before = type.substr(0, at);
    if (end == kNotFound || !(before.ends_with("Tensor") || before.ends_with(']'))) {
      argument.type += type[at];
      continue;
    }
    (has_part(type.substr(at, end - at), "!") ? argument.written : argument.aliased) = true;
    at = end;
  }
  argument.aliased = argument.aliased && !argument.written;
  return argument;
}

std::vector<Argument> parse_arguments(std::string_view text) {
  std::vector<Argument> arguments;
  bool keyword_only = false;
  while (!trim(text).empty()) {
    const size_t comma = find_outermost(text, ",");
    if (const std::string_view item = trim(text.substr(0, comma)); item == "*") {
      keyword_only = true;
    } else {
      arguments.push_back(parse_argument(item));
      arguments.back().keyword_only = keyword_only;
    }
    text = comma == kNotFound ? std::string_view() : text.substr(comma + 1);
  }
  return arguments;
}

bool is_dunder(std::string_view base) {
  return base.size() > 4 && base.starts_with("__") && base.ends_with("__");
}

Kind kind_of(const Schema& schema) {
  if (std::ranges::any_of(schema.arguments, &Argument::is_out)) return Kind::kOut;
  if (std::ranges::any_of(schema.arguments, &Argument::written)) {
    const std::string& base = schema.base;
    const bool has_inplace_name = is_dunder(base) ? base.starts_with("__i") : base.ends_with('_');
    return has_inplace_name && schema.arguments[0].written ? Kind::kInplace : Kind::kMutable;
  }
  return std::ranges::any_of(schema.arguments, &Argument::aliased) ? Kind::kView
                                                                   : Kind::kFunctional;
}

}  // namespace

std::string_view name_of(Kind kind) {
  constexpr std::array kNames{"functional", "inplace", "out", "mutable", "view"};
  return kNames[static_cast<size_t>(kind)];
}

// A class such as `__torch__.TensorQueue` is not a tensor.
bool Argument::holds_tensors() const { return has_part(type, "Tensor") && !has_part(type, "."); }

std::optional<Schema> Schema::parse(std::string_view text) {
  const size_t open = text.find('(');
  const std::string_view name = text.substr(0, open);
  if (open == kNotFound || !has_part(name, "::") || has_part(name, " ")) return std::nullopt;
  const std::string_view rest = text.substr(open + 1);
  const size_t close = find_outermost(rest, ")");
  if (close == kNotFound || !rest.substr(close).starts_with(") -> ")) return std::nullopt;

  const OpName parsed = parse_op_name(name);
  Schema schema{std::string(text), parsed.space(), parsed.base_name(), parsed.overload};
  if (parsed.overload.empty() && !name.ends_with('.')) schema.overload = "default";
  if (schema.space.empty() || schema.base.empty() || schema.overload.empty()) return std::nullopt;

  schema.arguments = parse_arguments(rest.substr(0, close));
  std::string_view returns = trim(rest.substr(close + 5));
  if (returns.starts_with('(') && returns.ends_with(')')) {
    returns = returns.substr(1, returns.size() - 2);
  }
  schema.returns = parse_arguments(returns);
  schema.kind = kind_of(schema);
  return schema;
}

bool Schema::has_argument(std::string_view name) const {
  return std::ranges::find(arguments, name, &Argument::name) != arguments.end();
}

bool Schema::takes_tensors() const {
  return std::any_of(arguments.begin(), arguments.end(),
                     [](const Argument& a) { return a.holds_tensors() && !a.is_out(); });
}

bool Schema::returns_tensors() const {
  return std::ranges::any_of(returns, &Argument::holds_tensors);
}

bool Schema::has_tensor_options() const {
  return has_argument("dtype") && has_argument("layout") && has_argument("device") &&
         has_argument("pin_memory");
}

std::string Schema::stem() const {
  constexpr std::string_view kFunctional = "_functional";
  if (kind == Kind::kInplace) {
    return is_dunder(base) ? "__" + base.substr(3) : base.substr(0, base.size() - 1);
  }
  return base.ends_with(kFunctional) ? base.substr(0, base.size() - kFunctional.size()) : base;
}

std::string Schema::family() const {
  std::string out = concat({space, "::", stem()});
  const bool options = has_tensor_options();
  for (const Argument& argument : arguments) {
    // An out variant lacks these options, since it takes them from its `out` tensor.
    const bool option =
        options && one_of(argument.name, {"dtype", "layout", "device", "pin_memory"});
    if (argument.is_out() || option) continue;
    out.append(",").append(argument.type);
    // An in-place variant calls its first argument `self`, whatever the other variants call it.
    if (&argument != arguments.data()) out.append(" ").append(argument.name);
  }
  return out;
}

}  // namespace torchtap::catalog
