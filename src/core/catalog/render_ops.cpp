#include "core/catalog/render_ops.h"

#include <map>

#include "core/catalog/error.h"
#include "core/catalog/output.h"
#include "core/catalog/support.h"

namespace torchtap::catalog {
namespace {

using Type = Column::Type;

constexpr size_t kDetailWidth = 100;

// The query's keys, Meta, and every backend for which the operator has its own kernel.
std::vector<const Key*> keys_shown(const Rows& rows, const Op& op) {
  std::vector<const Key*> keys = rows.keys();
  for (const Key& key : rows.catalog().keys()) {
    if (key.device.empty() || std::find(keys.begin(), keys.end(), &key) != keys.end()) continue;
    if (key.name == "Meta" || kernel_of(op, key) == Kernel::kOwn) keys.push_back(&key);
  }
  return keys;
}

void write_heading(JsonWriter& json, const Rows& rows) {
  json.key("torch").string(rows.catalog().torch_version());
  json.key("backends").open('{');
  for (const Key* key : rows.keys()) json.key(key->name).string(name_of(key->source));
  json.close('}');
}

void write_row(JsonWriter& json, const Rows& rows, const Op& op) {
  for (const Column& column : rows.columns()) {
    if (column.type == Type::kKernel) continue;
    const Strings values = column.values(op);
    json.key(column.name);
    if (column.type == Type::kList) {
      json.strings(values);
    } else if (column.type == Type::kFlag) {
      json.boolean(values[0] == "true");
    } else {
      write_optional(json, join(values, ""));
    }
  }
  json.key("kernels").open('{');
  for (const Key* key : keys_shown(rows, op))
    json.key(key->name).string(name_of(kernel_of(op, *key)));
  json.close('}');
}

std::string footer(const Rows& rows) {
  Strings declared;
  Strings partial;
  for (const Key* key : rows.keys()) {
    if (key->source == Source::kDeclared) declared.push_back(key->name);
    if (key->source == Source::kPartial) partial.push_back(key->name);
  }
  std::string out = concat(
      {"\n", counted(rows.ops().size(), "overload"), " in torch ", rows.catalog().torch_version()});
  if (!declared.empty()) out += concat({"; from native_functions.yaml: ", join(declared, ", ")});
  if (!partial.empty()) out += concat({"; only partly known: ", join(partial, ", ")});
  return out + '\n';
}

std::vector<Strings> table_cells(const Rows& rows, const std::vector<Column>& columns) {
  std::vector<Strings> table{map_to_vector(columns, &Column::name)};
  for (const Op* op : rows.ops()) {
    Strings& cells = table.emplace_back();
    for (const Column& column : columns) cells.push_back(join(column.values(*op), " "));
  }
  return table;
}

std::string render_csv(const std::vector<Strings>& table) {
  std::string out;
  for (const Strings& cells : table) out += csv_row(cells);
  return out;
}

std::string overview_table(const Rows& rows, bool colour) {
  Strings names{"name", "category", "kind"};
  for (const Key* key : rows.keys()) names.push_back(key->name);
  names.insert(names.end(), {"meta", "autograd", "vmap", "decomposition"});
  if (rows.labels() != nullptr) names.emplace_back("label");
  std::vector<Column> columns;
  for (const std::string& name : names) columns.push_back(rows.column(name));
  return render_table(table_cells(rows, columns), colour) + footer(rows);
}

// A field with a comma-separated list, wrapped at kDetailWidth. Empty if the list is empty.
std::string detail_line(std::string_view name, const Strings& words) {
  if (words.empty()) return {};
  std::string out;
  size_t width = kFieldValueColumn;
  for (const std::string& word : words) {
    if (&word != words.data()) {
      const bool wraps = width + word.size() + 3 > kDetailWidth;
      out += wraps ? ",\n" + std::string(kFieldValueColumn, ' ') : ", ";
      width = wraps ? kFieldValueColumn : width + 2;
    }
    out += word;
    width += word.size();
  }
  return field_line(name, out);
}

std::string detail_page(const Rows& rows, const Op& op, bool colour) {
  std::string out = paint_heading(op.schema.text, colour) + '\n';
  for (const Column& column : rows.columns()) {
    if (column.type == Type::kKernel ||
        has_word("name op overload namespace schema registered declared", column.name)) {
      continue;
    }
    out += detail_line(column.name, column.values(op));
  }

  out += paint_heading("kernels", colour) + '\n';
  std::map<Kernel, Strings> by_kernel;
  for (const Key* key : keys_shown(rows, op)) {
    const Kernel kernel = kernel_of(op, *key);
    const bool from_yaml = key->source != Source::kLive && op.registration(key->name) == nullptr &&
                           (kernel == Kernel::kOwn || kernel == Kernel::kNone);
    by_kernel[kernel].push_back(key->name + (from_yaml ? " (declared)" : ""));
  }
  for (const auto& [kernel, keys] : by_kernel) out += detail_line(name_of(kernel), keys);

  if (op.registered.empty()) return out;
  std::vector<Strings> table{{"registered", "in"}};
  for (const Registration& kernel : op.registered)
    table.push_back({"  " + kernel.key, kernel.file});
  return out + render_table(table, colour);
}

// The `meta` column of functorch's op analysis. It copies that script's rules, substring tests
// included, so that the rows are the same. It is unrelated to meta tensors.
std::string functorch_meta(const Op& op, const Labels* labels) {
  const std::string& base = op.schema.base;
  if (base.ends_with('_')) return "inplace";
  if (has_part(op.schema.text, "a!")) return "out";
  for (const char* part : {"conv", "pool", "backward"}) {
    if (has_part(base, part)) return part;
  }
  if (base.starts_with('_') && !base.starts_with("__")) return "private";
  if (has_part(base, "batch_norm")) return "batch_norm";
  if (!op.schema.returns_tensors()) return "non_tensor";
  for (const char* part : {"cudnn", "mkldnn", "miopen", "native", "thnn", "slow"}) {
    if (has_part(base, part)) return "backend";
  }
  const std::string_view label = labels != nullptr ? labels->of(op) : "";
  return concat({"core ", label.empty() ? "unknown" : label});
}

}  // namespace

std::string json_of(const Rows& rows, const Op& op) {
  return json_line([&](JsonWriter& json) { write_row(json, rows, op); });
}

std::string render_rows(const Rows& rows, std::string_view format, bool colour) {
  if (format == "table") return overview_table(rows, colour);
  if (format == "csv") return render_csv(table_cells(rows, rows.columns()));
  if (format == "detail") {
    const auto page = [&](const Op* op) { return detail_page(rows, *op, colour); };
    return join(map_to_vector(rows.ops(), page), "\n");
  }
  return json_line([&](JsonWriter& json) {
    write_heading(json, rows);
    json.key("operators").objects(rows.ops(), [&](const Op* op) { write_row(json, rows, *op); });
  });
}

std::string render_totals(const Rows& rows, std::string_view format, bool colour) {
  const Catalog& catalog = rows.catalog();
  Strings headings{"category", "overloads", "composite"};
  for (const Key* key : rows.keys()) headings.push_back(key->name);
  headings.insert(headings.end(), {"meta", "autograd", "vmap", "decomposition"});

  std::map<std::string_view, std::vector<uint64_t>> totals;
  std::vector<uint64_t> all(headings.size() - 1);
  for (const Op* op : rows.ops()) {
    std::vector<bool> counts{true, op->is_implicit_composite()};
    for (const Key* key : rows.keys()) counts.push_back(can_run(kernel_of(*op, *key)));
    counts.push_back(one_of(meta_support(catalog, *op), {"own", "composite"}));
    counts.push_back(one_of(autograd_support(catalog, *op), {"formula", "composite"}));
    counts.push_back(one_of(vmap_support(*op), {"rule", "decomposition"}));
    counts.push_back(decomposition_support(*op) != "none");
    std::vector<uint64_t>& total = totals[op->category];
    total.resize(counts.size());
    for (size_t column = 0; column < counts.size(); ++column) {
      total[column] += counts[column] ? 1 : 0;
      all[column] += counts[column] ? 1 : 0;
    }
  }

  if (format == "json") {
    return json_line([&](JsonWriter& json) {
      write_heading(json, rows);
      json.key("totals").objects(totals, [&](const auto& entry) {
        const auto& [category, total] = entry;
        json.key("category").string(category);
        for (size_t i = 0; i < total.size(); ++i) json.key(headings[i + 1]).integer(total[i]);
      });
    });
  }

  std::vector<Strings> table{headings};
  const auto add = [&](std::string_view category, const std::vector<uint64_t>& total) {
    Strings& cells = table.emplace_back(1, std::string(category));
    for (const uint64_t count : total) {
      cells.push_back(format == "csv" ? std::to_string(count) : with_commas(count));
    }
  };
  for (const auto& [category, total] : totals) add(category, total);
  if (format == "csv") return render_csv(table);
  add("all", all);
  return render_table(table, colour) + footer(rows);
}

std::string render_functorch(const Rows& rows) {
  if (!rows.catalog().has_native_functions()) {
    throw CatalogError(concat({"the functorch format needs native_functions.yaml, which is not in ",
                               rows.catalog().source(), "; use a torch that ships torchgen"}));
  }
  std::string out;
  for (const Op* op : rows.ops()) {
    const bool composite = op->is_implicit_composite();
    const bool vmap = composite || op->registration("FuncTorchBatched") != nullptr;
    out += csv_row({std::string(op->local_name()), functorch_meta(*op, rows.labels()),
                    composite ? "True" : "False", vmap ? "True" : "False"});
  }
  return out;
}

}  // namespace torchtap::catalog
