#include "core/catalog/api_list.h"

#include <cctype>

#include "core/catalog/error.h"
#include "core/catalog/output.h"

namespace torchtap::catalog {
namespace {

// Quotes `text` unless a YAML loader is sure to read it back as the same string.
std::string yaml_scalar(const std::string& text) {
  const auto is_plain = [](uint8_t c) { return std::isalnum(c) || c == '_' || c == '.'; };
  const bool starts_plain = std::isalpha(static_cast<uint8_t>(text[0])) || text[0] == '_';
  const bool reserved = has_word("null true false yes no on off", lower(text));
  if (starts_plain && std::ranges::all_of(text, is_plain) && !reserved) return text;
  std::string out;
  append_json_string(out, text);
  return out;
}

}  // namespace

ApiList::ApiList(const Catalog& catalog) : torch_version_(catalog.torch_version()) {
  for (const FunctionFacts& function : catalog.functions()) {
    if (function.wrap) spaces_[function.space][function.name] = function.operators;
  }
  if (spaces_.empty()) {
    throw CatalogError(
        concat({"the snapshot ", catalog.source(), " holds no Python functions", kSaveAgain}));
  }
}

void ApiList::add(std::string_view space, std::string_view name) {
  spaces_[printable(space)].try_emplace(printable(name));
}

std::pair<size_t, Strings> ApiList::merge(const ApiList& other, const Catalog& catalog) {
  size_t added = 0;
  ApiList wanted = other.without(*this);
  for (const FunctionFacts& function : catalog.functions()) {
    const auto space = wanted.spaces_.find(function.space);
    if (space == wanted.spaces_.end() || space->second.erase(function.name) == 0) continue;
    spaces_[function.space][function.name] = function.operators;
    ++added;
  }
  Strings absent;
  for (const auto& [space, names] : wanted.spaces_) {
    for (const auto& entry : names) absent.push_back(concat({space, ".", entry.first}));
  }
  return {added, std::move(absent)};
}

ApiList ApiList::without(const ApiList& other) const {
  ApiList rest;
  for (const auto& [space, names] : spaces_) {
    const auto theirs = other.spaces_.find(space);
    for (const auto& entry : names) {
      if (theirs == other.spaces_.end() || !theirs->second.contains(entry.first)) {
        rest.spaces_[space].insert(entry);
      }
    }
  }
  return rest;
}

std::string ApiList::names_as_yaml(std::string_view indent) const {
  std::string out;
  for (const auto& [space, names] : spaces_) {
    out += concat({indent, yaml_scalar(space), ":\n"});
    for (const auto& entry : names) out += concat({indent, "- ", yaml_scalar(entry.first), "\n"});
  }
  return out;
}

void ApiList::write_names(JsonWriter& json) const {
  json.open('{');
  for (const auto& [space, names] : spaces_) {
    json.key(space).array(names, [&](const auto& entry) { json.string(entry.first); });
  }
  json.close('}');
}

std::string ApiList::json() const {
  return json_line([this](JsonWriter& json) {
    json.key("torch").string(torch_version_);
    json.key("functions").open('{');
    for (const auto& [space, names] : spaces_) {
      json.key(space).open('{');
      for (const auto& [name, operators] : names) json.key(name).strings(operators);
      json.close('}');
    }
    json.close('}');
  });
}

std::string ApiList::diff(const ApiList& after, std::string_view format) const {
  const ApiList added = after.without(*this);
  const ApiList removed = without(after);
  if (format == "json") {
    return json_line([&](JsonWriter& json) {
      added.write_names(json.key("added"));
      removed.write_names(json.key("removed"));
    });
  }
  const auto section = [](std::string_view title, const ApiList& list) {
    return concat({title, list.spaces_.empty() ? ": {}\n" : ":\n", list.names_as_yaml("  ")});
  };
  return section("added", added) + section("removed", removed);
}

}  // namespace torchtap::catalog
