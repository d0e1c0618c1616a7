"""Runs a sample program, which is written for the CPU, on an accelerator or compiled, unedited.

Usage: python porting.py [--compiled] DEVICE PROGRAM [ARGUMENT...]

The device becomes torch's default, and a rewrite of the program's syntax tree covers what a default
device does not. The rewrite keeps the file name and the line numbers.

torchtap attributes a call to the innermost frame outside torch, so no function of this file may
be running when the program calls an operator. Whatever the rewritten program calls is therefore
put together from builtins and from torch's own functions.
"""

import ast
import functools
import importlib
import itertools
import operator
import sys
import types
from pathlib import Path

import torch
from torch.utils._device import set_device
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader

_RANDOM_FACTORIES = {
    f"torch.{name}"
    for name in ("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like")
}
_TAKE_A_DEVICE_TYPE = {"autocast", "GradScaler"}
_DATASETS = {"Dataset", "IterableDataset"}

# Wraps a function so that it runs with the CPU as the default device.
_on_cpu = set_device("cpu")


def _loader_class(device):
    move = functools.partial(tree_map_only, torch.Tensor, operator.methodcaller("to", device))

    class MovingLoader(DataLoader):
        """Samples and loads on the CPU, and moves each batch to the device."""

        def __iter__(self):
            # Lazy, so that the loader starts once this frame is gone.
            batches = itertools.chain.from_iterable(map(_on_cpu(DataLoader.__iter__), [self]))
            return map(move, map(_on_cpu(next), itertools.repeat(batches)))

    return MovingLoader


def _last_name(node):
    return ast.unparse(node).rpartition(".")[2]


def _name(identifier):
    return ast.Name(identifier, ast.Load())


def _call_method(value, method, *constants):
    function = ast.Attribute(value, method, ast.Load())
    return ast.Call(function, [ast.Constant(constant) for constant in constants], [])


def _is_layer(name):
    layer = getattr(torch.nn, name.removeprefix("torch.").removeprefix("nn."), None)
    return "nn." in name and isinstance(layer, type) and issubclass(layer, torch.nn.Module)


class _Port(ast.NodeTransformer):
    def __init__(self, device, draw_on_cpu):
        self._device = device
        self._draw_on_cpu = draw_on_cpu

    def visit_ClassDef(self, node):
        """A dataset's methods stay on the CPU, because a forked worker cannot use the device."""
        if not any(_last_name(base) in _DATASETS for base in node.bases):
            return self.generic_visit(node)
        for method in node.body:
            if isinstance(method, ast.FunctionDef):
                method.decorator_list.append(ast.copy_location(_name("__on_cpu__"), method))
        return node

    def visit_Call(self, node):
        name = ast.unparse(node.func)
        self.generic_visit(node)
        return ast.copy_location(self._port_call(node, name), node)

    def _port_call(self, node, name):
        last_name = name.rpartition(".")[2]
        if last_name == "numpy" and isinstance(node.func, ast.Attribute):
            node.func.value = ast.copy_location(_call_method(node.func.value, "cpu"), node)
        elif last_name == "DataLoader":
            node.func = _name("__moving_loader__")
        elif last_name in _TAKE_A_DEVICE_TYPE:
            for value in (*node.args, *(keyword.value for keyword in node.keywords)):
                if isinstance(value, ast.Constant) and value.value == "cpu":
                    value.value = self._device
        elif name in ("torch.from_numpy", "torch.frombuffer"):
            return _call_method(node, "to", self._device)
        elif name in _RANDOM_FACTORIES and self._must_draw_on_cpu(node):
            node.keywords.append(ast.keyword("device", ast.Constant("cpu")))
            return _call_method(node, "to", self._device)
        elif self._draw_on_cpu and _is_layer(name):
            node.func = ast.Call(_name("__built_on_cpu__"), [node.func], [])
            return _call_method(node, "to", self._device)
        return node

    def _must_draw_on_cpu(self, node):
        keywords = {keyword.arg for keyword in node.keywords}
        # A moved tensor would not be a leaf, or not be where the program asks for it.
        if keywords & {"requires_grad", "device", "out"}:
            return False
        return self._draw_on_cpu or "generator" in keywords


class _CompileModels(ast.NodeTransformer):
    """Whatever the program calls by a name, outside its classes, is compiled if it is a module."""

    def visit_ClassDef(self, node):
        return node

    def visit_Call(self, node):
        self.generic_visit(node)
        if isinstance(node.func, ast.Name):
            node.func = ast.Call(_name("__compiled__"), [node.func], [])
        return node


_compile_once = functools.cache(torch.compile)


def _compiled(callee):
    return _compile_once(callee) if isinstance(callee, torch.nn.Module) else callee


def prepare(device):
    if device == "sim":
        importlib.import_module("sim")


def run_on(device, program, arguments=(), *, draw_on_cpu=None, compiled=False):
    """Runs the program as `__main__`. This changes the process for good, so call it once.

    With `draw_on_cpu`, random tensors and the weights of torch.nn's layers are drawn on the CPU
    and then moved. That is the default except on "sim", which draws the CPU's numbers itself.
    With `compiled`, its models go through Inductor.
    """
    prepare(device)
    if draw_on_cpu is None:
        draw_on_cpu = device != "sim"
    program = str(program)
    tree = ast.parse(Path(program).read_bytes(), program)
    if device != "cpu":
        tree = _Port(device, draw_on_cpu).visit(tree)
        torch.set_default_device(device)
    if compiled:
        tree = _CompileModels().visit(tree)
        # So that dropout gives what the program's answer was worked out for.
        importlib.import_module("torch._inductor.config").fallback_random = True
    code = compile(ast.fix_missing_locations(tree), program, "exec")

    main = types.ModuleType("__main__")
    main.__file__ = program
    main.__compiled__ = _compiled
    main.__on_cpu__ = _on_cpu
    main.__built_on_cpu__ = lambda layer: _on_cpu(functools.partial(layer))
    main.__moving_loader__ = _loader_class(device)
    sys.modules["__main__"] = main
    sys.argv = [program, *arguments]

    exec(code, vars(main))


if __name__ == "__main__":
    words = [word for word in sys.argv[1:] if word != "--compiled"]
    if len(words) < 2:
        sys.exit("usage: python porting.py [--compiled] DEVICE PROGRAM [ARGUMENT...]")
    run_on(words[0], words[1], words[2:], compiled="--compiled" in sys.argv)
