// Names the parameters and buffers of models, as named_parameters() and named_buffers() do.
//
// A model is walked whole when it is first called in a recording. After that, each call of a module
// only checks that the module's own tensors still have names. They lose them when the program
// replaces them, as `model.to(dtype)` does and as FSDP2 does to gather shards. The model is then
// walked again, unless that has happened so often that it would dominate: in that case only the
// module and its nearest children are. Everything here needs the GIL.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "adapter/python/frames/module_index.h"
#include "adapter/python/program/python_tensor.h"

namespace torchtap::adapter {

// Names a tensor, and for a DTensor also its local shard. Does nothing if `name` is 0.
void name_tensor(PyObject* tensor, NameId name, bool apart = false);
// Names the gradient, if there is one, of a parameter that has this name.
void name_gradient(PyObject* parameter, NameId name);
// "fc.weight.exp_avg" for the parameter "fc.weight" and the key "exp_avg".
NameId state_name(NameId parameter, PyObject* key);

// Increases whenever a parameter that had a name gets another.
uint64_t renamings();

// Whether each of the module's own parameters and buffers has a name.
bool has_named_tensors(PyObject* fields);
bool has_own_tensors(PyObject* module);

class Model {
 public:
  static std::shared_ptr<Model> of(PyObject* root);
  // For tensors that are met outside a call of their model.
  static void name_all();
  static void name_sharded_gradients();

  explicit Model(PyObject* root) : root_(root) {}

  // For each call of one of its modules.
  void count_call() { credit_ += credit_ < kMaxWalksInRow * walk_cost() ? 1 : 0; }
  bool is_named() const { return named_in_ == recording_period && epoch_ == ModuleIndex::epoch(); }
  void name(const ModulePosition& called);

  // Writes the event that lists its tensors, if that is due and can be done now.
  void announce() {
    if (announces_) write_event();
  }

  bool has_parameters() const { return has_parameters_; }
  int64_t number() const { return number_; }  // -1 if it has no tensors.

 private:
  class Walk;
  enum class IfNamed : uint8_t { kKeep, kRename, kNameApart };

  // A walk is paid for by this many calls for each module, and this many can be saved up.
  static constexpr size_t kCallsPerWalkedModule = 8;
  static constexpr size_t kMaxWalksInRow = 4;

  size_t walk_cost() const { return kCallsPerWalkedModule * modules_; }
  void name_whole();
  void give(PyObject* tensor, const std::string& text, TensorKind kind, IfNamed if_named);
  void write_event();

  WeakRef root_;
  int64_t number_ = -1;
  uint64_t numbered_in_ = 0;  // A count of fresh_starts.
  uint64_t named_in_ = 0;     // A recording_period.
  uint64_t epoch_ = 0;
  size_t modules_ = 0;
  size_t tensors_ = 0;
  size_t credit_ = 0;
  bool has_parameters_ = false;
  bool has_shards_ = false;
  bool announces_ = false;
};

}  // namespace torchtap::adapter
