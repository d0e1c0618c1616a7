#include "pytree/iterator.h"

#include "pytree/walk.h"

namespace torchtap::pytree {

namespace {

struct IteratorObject {
  PyObject base;
  Walk walk;
  bool running;  // stops a callback or another thread from advancing the walk during a step
};

PyTypeObject* iterator_type = nullptr;

IteratorObject& iterator_of(PyObject* self) { return *reinterpret_cast<IteratorObject*>(self); }

PyObject* next_leaf(PyObject* self) {
  IteratorObject& iterator = iterator_of(self);
  if (iterator.running) {
    PyErr_SetString(PyExc_ValueError, "tree_iter: the iterator is already executing");
    return nullptr;
  }
  iterator.running = true;
  PyObject* leaf = guarded([&] {
    Classifier classifier;
    return as_generator([&] { return iterator.walk.next(classifier, LeavesOnly{}); });
  });
  if (leaf == nullptr) iterator.walk.clear();
  iterator.running = false;
  return leaf;
}

int visit_walk(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  return iterator_of(self).walk.traverse(visit, arg);
}

int clear_walk(PyObject* self) {
  iterator_of(self).walk.clear();
  return 0;
}

void deallocate_iterator(PyObject* self) {
  PyObject_GC_UnTrack(self);
  // An iterator can hold another iterator as a leaf, to any depth. The trashcan keeps deallocation
  // from overflowing the C stack.
  Py_TRASHCAN_BEGIN(self, deallocate_iterator);
  std::destroy_at(&iterator_of(self).walk);
  PyObject_GC_Del(self);
  Py_DECREF(iterator_type);
  Py_TRASHCAN_END;
}

}  // namespace

void create_iterator_type() {
  PyType_Slot slots[] = {
      {Py_tp_iter, reinterpret_cast<void*>(PyObject_SelfIter)},
      {Py_tp_iternext, reinterpret_cast<void*>(next_leaf)},
      {Py_tp_traverse, reinterpret_cast<void*>(visit_walk)},
      {Py_tp_clear, reinterpret_cast<void*>(clear_walk)},
      {Py_tp_dealloc, reinterpret_cast<void*>(deallocate_iterator)},
      {},
  };
  PyType_Spec definition = {
      "torchtap.pytree._native.LeafIterator", sizeof(IteratorObject), 0,
      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  iterator_type = as_type(own(PyType_FromSpec, &definition).release());
}

Ref iterate_leaves(PyObject* tree, PyObject* is_leaf) {
  Ref self = own(PyType_GenericAlloc, iterator_type, 0);
  new (&iterator_of(self).walk) Walk(tree, is_leaf);
  return self;
}

}  // namespace torchtap::pytree
