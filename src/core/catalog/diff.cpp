#include "core/catalog/diff.h"

#include <map>
#include <set>

#include "core/catalog/output.h"

namespace torchtap::catalog {
namespace {

struct Change {
  std::string name;
  std::string field;  // A column, or a dispatch key.
  std::string before;
  std::string after;
};

class Diff {
 public:
  Diff(const Rows& before, const Rows& after) : old_(before.catalog()), new_(after.catalog()) {
    for (const char* name : {"tags", "autograd", "autocast", "meta", "decomposition", "vmap"}) {
      columns_.emplace_back(before.column(name), after.column(name));
    }
    std::set<std::string> names;
    for (const Rows* rows : {&before, &after}) {
      for (const Key* key : rows->keys()) main_keys_.push_back(key->name);
      for (const Op* op : rows->ops()) names.insert(op->full_name);
    }
    for (const Key& key : old_.keys()) {
      if (new_.find_key(key.name) == nullptr) keys_removed.push_back(key.name);
    }
    for (const Key& key : new_.keys()) {
      if (old_.find_key(key.name) == nullptr) keys_added.push_back(key.name);
    }

    for (const std::string& name : names) {
      const Op* old_op = old_.find(name);
      const Op* new_op = new_.find(name);
      if (old_op != nullptr && new_op != nullptr) {
        compare(*old_op, *new_op);
      } else if (old_op != nullptr) {
        removed.push_back({name, "schema", old_op->schema.text, {}});
      } else if (new_op != nullptr) {
        added.push_back({name, "schema", {}, new_op->schema.text});
      }
    }
  }

  std::vector<Change> added, removed, schemas, kernels, properties;
  Strings keys_added, keys_removed;
  std::map<std::string, uint64_t> not_compared;  // By key, kernels that are unknown on one side.

 private:
  void compare(const Op& old_op, const Op& new_op) {
    if (old_op.schema.text != new_op.schema.text) {
      schemas.push_back({new_op.full_name, "schema", old_op.schema.text, new_op.schema.text});
    }
    for (const auto& [old_column, new_column] : columns_) {
      const std::string before = join(old_column.values(old_op), " ");
      const std::string after = join(new_column.values(new_op), " ");
      if (before != after) properties.push_back({new_op.full_name, new_column.name, before, after});
    }

    // A new composite kernel changes about a hundred keys. To keep the output short, compare only
    // the main devices and the keys that either side registers or declares a kernel for.
    Strings keys = main_keys_;
    for (const Op* op : {&old_op, &new_op}) {
      for (const Registration& kernel : op->registered) keys.push_back(kernel.key);
      keys.insert(keys.end(), op->declared.begin(), op->declared.end());
    }
    sort_unique(keys);
    for (const std::string& key : keys) compare_kernels(old_op, new_op, key);
  }

  void compare_kernels(const Op& old_op, const Op& new_op, const std::string& name) {
    const Key* old_key = old_.find_key(name);
    const Key* new_key = new_.find_key(name);
    if ((old_key == nullptr) != (new_key == nullptr)) return;
    const auto kernel = [&](const Op& op, const Key* key) {
      if (key == nullptr) return op.registration(name) != nullptr ? Kernel::kOwn : Kernel::kNone;
      // A partly known backend may override the composite kernel without the catalog showing it.
      const Kernel found = kernel_of(op, *key);
      return key->source == Source::kPartial && found != Kernel::kOwn ? Kernel::kUnknown : found;
    };
    const Kernel before = kernel(old_op, old_key);
    const Kernel after = kernel(new_op, new_key);
    if (before == after) return;
    if (before == Kernel::kUnknown || after == Kernel::kUnknown) {
      ++not_compared[name];
    } else {
      kernels.push_back(
          {new_op.full_name, name, std::string(name_of(before)), std::string(name_of(after))});
    }
  }

  const Catalog& old_;
  const Catalog& new_;
  std::vector<std::pair<Column, Column>> columns_;
  Strings main_keys_;
};

struct Section {
  std::string_view key;
  std::string_view title;
  const std::vector<Change>& changes;
};

std::string text_of(const Section& section, bool colour) {
  if (section.changes.empty()) return {};
  const std::string title = concat({section.title, " (", with_commas(section.changes.size()), ")"});
  if (section.changes[0].field != "schema") {
    std::vector<Strings> table{{title, "", "old", "new"}};
    for (const Change& change : section.changes) {
      table.push_back({"  " + change.name, change.field,
                       change.before.empty() ? "-" : change.before,
                       change.after.empty() ? "-" : change.after});
    }
    return render_table(table, colour) + '\n';
  }
  std::string out = paint_heading(title, colour) + '\n';
  for (const Change& change : section.changes) {
    if (!change.before.empty()) out += concat({"- ", change.before, "\n"});
    if (!change.after.empty()) out += concat({"+ ", change.after, "\n"});
  }
  return out + '\n';
}

void write_section(JsonWriter& json, const Section& section) {
  json.key(section.key).objects(section.changes, [&](const Change& change) {
    json.key("name").string(change.name);
    json.key("field").string(change.field);
    write_optional(json.key("old"), change.before);
    write_optional(json.key("new"), change.after);
  });
}

}  // namespace

std::string render_diff(const Rows& before, const Rows& after, std::string_view format,
                        bool colour) {
  const Diff diff(before, after);
  const std::initializer_list<Section> sections{{"added", "added", diff.added},
                                                {"removed", "removed", diff.removed},
                                                {"schemas", "schemas changed", diff.schemas},
                                                {"kernels", "kernels changed", diff.kernels},
                                                {"properties", "other changes", diff.properties}};
  const std::string& old_version = before.catalog().torch_version();
  const std::string& new_version = after.catalog().torch_version();
  std::string out;
  if (format == "csv") {
    out = csv_row({"change", "name", "field", "old", "new"});
    for (const Section& section : sections) {
      for (const Change& c : section.changes) {
        out += csv_row({std::string(section.key), c.name, c.field, c.before, c.after});
      }
    }
    return out;
  }

  if (format == "json") {
    return json_line([&](JsonWriter& json) {
      json.key("old").string(old_version);
      json.key("new").string(new_version);
      for (const Section& section : sections) write_section(json, section);
      json.key("keys_added").strings(diff.keys_added);
      json.key("keys_removed").strings(diff.keys_removed);
      json.key("not_compared").open('{');
      for (const auto& [key, count] : diff.not_compared) json.key(key).integer(count);
      json.close('}');
    });
  }

  Strings totals;
  for (const Section& section : sections) {
    out += text_of(section, colour);
    totals.push_back(concat({section.title, " ", with_commas(section.changes.size())}));
  }
  if (!diff.keys_added.empty()) out += "dispatch keys added: " + join(diff.keys_added, ", ") + '\n';
  if (!diff.keys_removed.empty()) {
    out += "dispatch keys removed: " + join(diff.keys_removed, ", ") + '\n';
  }
  Strings unknown;
  for (const auto& [key, count] : diff.not_compared) {
    unknown.push_back(concat({key, " ", with_commas(count)}));
  }
  if (!unknown.empty()) out += "kernels known on one side only: " + join(unknown, ", ") + '\n';
  return out + concat({"torch ", old_version, " to ", new_version, ": ", join(totals, ", "), "\n"});
}

}  // namespace torchtap::catalog
