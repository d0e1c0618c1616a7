#include "adapter/python/program/models.h"

#include <c10/util/flat_hash_map.h>

#include <vector>

#include "adapter/python/frames/module_fields.h"
#include "adapter/python/program/module_hooks.h"
#include "base/words.h"

namespace torchtap::adapter {
namespace {

constinit uint64_t renaming_count = 0;

using Models = std::unordered_map<PyObject*, std::shared_ptr<Model>>;

Models& models() {
  static auto* all = new Models();
  return *all;
}

// The roots of the models that have numbers.
std::vector<WeakRef>& numbered_roots() {
  static auto* roots = new std::vector<WeakRef>();
  static uint64_t starts = 0;
  if (const uint64_t now = fresh_starts; std::exchange(starts, now) != now) roots->clear();
  return *roots;
}

// The live root that is no part of another model, or null.
PyObject* if_outermost(const WeakRef& root) {
  PyObject* self = root.get();
  return self != nullptr && ModuleIndex::get().find(self).root == self ? self : nullptr;
}

// Calls `visit(key, tensor, kind)` for the tensors of a module's `__dict__` until it returns true.
template <typename Visit>
bool any_own_tensor(PyObject* fields, const Visit& visit) {
  static PyObject* const parameters =
      PyUnicode_InternFromString(torch_name_c_str("python.module_parameters"));
  static PyObject* const buffers =
      PyUnicode_InternFromString(torch_name_c_str("python.module_buffers"));
  const auto any_in = [&](PyObject* key, TensorKind kind) {
    return any_item(item_of(fields, key), [&](PyObject* name, PyObject* value) {
      return tensor_in(value) != nullptr && visit(name, value, kind);
    });
  };
  return any_in(parameters, TensorKind::kParameter) || any_in(buffers, TensorKind::kBuffer);
}

// The name of a parameter or buffer. Names are never freed, so recordings share equal ones.
NameId own_name(const std::string& text, TensorKind kind, uint32_t model,
                std::string_view model_class) {
  static auto* known = new ska::flat_hash_map<uint64_t, NameId>();
  NameId& id = (*known)[hash_words(std::array<Word, 4>{Text::of(text).key, static_cast<Word>(kind),
                                                       model, Text::of(model_class).key})];
  if (id != 0) return id;
  NameRecord record{
      Text::intern(text),       kind, false, static_cast<uint32_t>(text.size()), model,
      Text::intern(model_class)};
  id = add_name(record);
  if (kind == TensorKind::kParameter) {
    record.name = Text::intern(text + ".grad");
    record.kind = TensorKind::kGradient;
    if (add_name(record) == 0) id = 0;
  }
  return id;
}

// Adds a name that is made from the name `base`, once for each `key`.
template <typename Change>
NameId derived_name(NameId base, uint64_t key, const Change& change) {
  static auto* known = new ska::flat_hash_map<uint64_t, NameId>();
  if (base == 0) return 0;
  NameId& id = (*known)[mix(base, key)];
  if (id == 0) {
    NameRecord record = name_record(base);
    change(record);
    id = add_name(record);
  }
  return id;
}

}  // namespace

void name_tensor(PyObject* tensor, NameId name, bool apart) {
  const at::Tensor* outer = tensor_in(tensor);
  if (outer == nullptr || name == 0) return;
  give_name(*outer, name, apart);
  if (!is_subclass(*outer)) return;
  static PyObject* const key =
      PyUnicode_InternFromString(torch_name_c_str("distributed.local_tensor"));
  const OwnedObject local = plain_attribute(tensor, key);
  if (const at::Tensor* inner = tensor_in(local.get())) {
    const auto as_shard = [](NameRecord& record) { record.shard = true; };
    give_name(*inner, have_same_shape(*outer, *inner) ? name : derived_name(name, 0, as_shard));
  }
}

void name_gradient(PyObject* parameter, NameId name) {
  const at::Tensor* gradient = gradient_of(*tensor_in(parameter));
  if (gradient == nullptr || name == 0 || name_record(name).kind != TensorKind::kParameter) return;
  if (!is_subclass(*gradient)) return give_name(*gradient, gradient_name(name));
  static PyObject* const key = PyUnicode_InternFromString("grad");
  name_tensor(plain_attribute(parameter, key).get(), gradient_name(name));
}

NameId state_name(NameId parameter, PyObject* key) {
  if (!PyUnicode_Check(key)) return 0;
  const std::string_view text = bytes_of(key);
  return derived_name(parameter, Text::of(text).key, [text](NameRecord& record) {
    record.name = Text::intern(std::string(record.name.view).append(".").append(text));
    record.kind = TensorKind::kOptimizerState;
  });
}

uint64_t renamings() { return renaming_count; }

bool has_named_tensors(PyObject* fields) {
  return !any_own_tensor(fields, [](PyObject* /*key*/, PyObject* tensor, TensorKind /*kind*/) {
    return name_of(*tensor_in(tensor)) == 0;
  });
}

bool has_own_tensors(PyObject* module) {
  return any_own_tensor(fields_of(module), [](auto... /*tensor*/) { return true; });
}

// Visits tensors in the order of named_parameters(), each under its first name only.
class Model::Walk {
 public:
  explicit Walk(std::string_view path = {}, size_t max_modules = SIZE_MAX)
      : path_(path), max_modules_(max_modules) {}

  size_t modules() const { return modules_; }

  // Calls `visit(name, tensor, kind)`.
  template <typename Visit>
  void run(PyObject* module, const Visit& visit, int depth = 0) {
    ++modules_;
    hook_class(Py_TYPE(module));
    const size_t length = path_.size();
    const auto extend = [&](PyObject* key) {
      path_.resize(length);
      path_.append(length == 0 ? "" : ".").append(bytes_of(key));
    };
    any_own_tensor(fields_of(module), [&](PyObject* key, PyObject* tensor, TensorKind kind) {
      if (seen_.insert(tensor).second) {
        extend(key);
        visit(path_, tensor, kind);
      }
      return false;
    });
    // Walking a shared leaf again costs less than remembering every leaf.
    bool first = true;
    any_child(module, [&](PyObject* key, PyObject* child) {
      if (std::exchange(first, false) && !seen_.insert(module).second) return true;
      if (depth + 1 == kMaxModuleDepth || modules_ >= max_modules_) return true;
      extend(key);
      run(child, visit, depth + 1);
      return false;
    });
  }

 private:
  std::string path_;
  size_t max_modules_;
  size_t modules_ = 0;
  ska::flat_hash_set<PyObject*> seen_;
};

std::shared_ptr<Model> Model::of(PyObject* root) {
  static size_t sweep_at = 0;
  if (models().size() > sweep_at) {
    std::erase_if(models(), [](const auto& model) { return !model.second->root_.alive(); });
    sweep_at = 2 * models().size() + 16;
  }
  std::shared_ptr<Model>& model = models()[root];
  if (!model || !model->root_.alive()) model = std::make_shared<Model>(root);
  return model;
}

void Model::name_all() {
  for (const auto& [address, model] : models()) {
    if (model->has_parameters_ && if_outermost(model->root_) != nullptr) model->name_whole();
  }
}

void Model::name_sharded_gradients() {
  for (const auto& [address, model] : models()) {
    PyObject* root = model->has_shards_ ? model->root_.get() : nullptr;
    if (root == nullptr) continue;
    Walk().run(root, [](const std::string& /*name*/, PyObject* tensor, TensorKind /*kind*/) {
      const NameId name = name_of(*tensor_in(tensor));
      name_tensor(tensor, name);
      name_gradient(tensor, name);
    });
  }
}

void Model::name(const ModulePosition& called) {
  constexpr size_t kNearbyModules = 16;
  if (!is_named()) {
    announces_ = true;
    name_whole();
    credit_ = kMaxWalksInRow * walk_cost();
  }
  if (has_named_tensors(fields_of(called.module))) return;
  if (credit_ >= walk_cost()) {
    credit_ -= walk_cost();
    name_whole();
  }
  // Also for a module that its model no longer holds.
  Walk(called.path.view, kNearbyModules)
      .run(called.module, [this](const std::string& name, PyObject* tensor, TensorKind kind) {
        give(tensor, name, kind, IfNamed::kKeep);
      });
}

void Model::name_whole() {
  PyObject* root = root_.get();
  if (root == nullptr) return;
  Walk walk;
  size_t tensors = 0;
  ska::flat_hash_set<NameId> given;
  walk.run(root, [&](const std::string& name, PyObject* tensor, TensorKind kind) {
    ++tensors;
    has_parameters_ |= kind == TensorKind::kParameter;
    has_shards_ |= is_subclass(*tensor_in(tensor));
    const bool shares_memory = given.count(name_of(*tensor_in(tensor))) != 0;
    give(tensor, name, kind, shares_memory ? IfNamed::kNameApart : IfNamed::kRename);
    given.insert(name_of(*tensor_in(tensor)));
  });
  modules_ = walk.modules();
  announces_ = (announces_ || tensors != tensors_) && tensors != 0;
  tensors_ = tensors;
  named_in_ = recording_period;
  epoch_ = ModuleIndex::epoch();
}

void Model::give(PyObject* tensor, const std::string& text, TensorKind kind, IfNamed if_named) {
  PyObject* root = root_.get();
  if (root == nullptr) return;
  if (const uint64_t now = fresh_starts; std::exchange(numbered_in_, now) != now) {
    number_ = std::ssize(numbered_roots());
    numbered_roots().push_back(root_);
  }
  const NameId old = name_of(*tensor_in(tensor));
  if (old != 0) {
    // A tensor that two models share keeps its first name, unless that model is part of another.
    const uint32_t other = name_record(old).model;
    const bool has_owner =
        other < numbered_roots().size() && if_outermost(numbered_roots()[other]) != nullptr;
    if (if_named == IfNamed::kKeep || (other != number_ && has_owner)) return;
  }

  const NameId id = own_name(text, kind, static_cast<uint32_t>(number_), class_name_of(root));
  renaming_count += old != 0 && old != id ? 1 : 0;
  name_tensor(tensor, id, if_named == IfNamed::kNameApart);
  name_gradient(tensor, id);
}

void Model::write_event() {
  PyObject* root = root_.get();
  if (root == nullptr) return;
  std::vector<const at::Tensor*> tensors;
  Walk().run(root, [&](const std::string& /*name*/, PyObject* tensor, TensorKind /*kind*/) {
    tensors.push_back(tensor_in(tensor));
  });
  announces_ = !record_event(EventKind::kModel, class_name_of(root), number_, tensors);
}

}  // namespace torchtap::adapter
