"""What PyTorch would call each tensor of an NNX module, and how it would lay it out."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from flax import nnx

from spec.optimizers import Names

A = TypeVar("A", np.ndarray, jax.Array)

_RENAMED: dict[type[nnx.Module], dict[str, str]] = {
    nnx.Linear: {"kernel": "weight"},
    nnx.Conv: {"kernel": "weight"},
    nnx.Embed: {"embedding": "weight"},
    nnx.LayerNorm: {"scale": "weight"},
    nnx.RMSNorm: {"scale": "weight"},
    nnx.GroupNorm: {"scale": "weight"},
    nnx.BatchNorm: {"scale": "weight", "mean": "running_mean", "var": "running_var"},
    nnx.Sequential: {"layers": ""},
}
_NOT_WEIGHTS = (nnx.RngState, nnx.Intermediate, nnx.Cache, nnx.Perturbation)


class Naming(NamedTuple):
    """A tensor's names in PyTorch, and whether it is a kernel, which Flax stores transposed."""

    names: Names
    is_kernel: bool

    def to_torch(self, array: A) -> A:
        """From `(*window, in, out)` to `(out, in, *window)`."""
        if not self.is_kernel or array.ndim < 2:
            return array
        return array.transpose(-1, -2, *range(array.ndim - 2))

    def from_torch(self, array: A) -> A:
        if not self.is_kernel or array.ndim < 2:
            return array
        return array.transpose(*range(2, array.ndim), 1, 0)


def walk(node: Any, name: str = "", parent: Any = None) -> Iterator[tuple[str, Any, Any]]:
    """`(name, node, parent)` for a module and all within it, once for each path to a shared one."""
    yield name, node, parent
    if isinstance(node, nnx.Variable):
        return
    renamed = next((names for kind, names in _RENAMED.items() if isinstance(node, kind)), {})
    for path, child in jax.tree.leaves_with_path(node, is_leaf=lambda other: other is not node):
        if path:
            key = dotted(path)
            yield from walk(child, f"{name}.{renamed.get(key, key)}".strip("."), node)


def named_variables(model: nnx.Module) -> dict[str, tuple[nnx.Variable, Naming]]:
    """Each distinct parameter and buffer, under its path in `nnx.state(model)`."""
    if not isinstance(model, nnx.Module):
        raise TypeError(f"model must be an nnx.Module, not {type(model).__name__}; see build_model")
    namings: dict[int, Naming] = {}
    for name, node, parent in walk(model):
        if isinstance(node, nnx.Variable):
            is_kernel = isinstance(parent, nnx.Linear | nnx.Conv) and node is parent.kernel
            known = namings.get(id(node), Naming((), is_kernel))
            if known.is_kernel != is_kernel:
                raise ValueError(
                    f"{name!r} and {known.names[0]!r} cannot be carried over: they share one "
                    "array, which PyTorch would lay out in two ways"
                )
            namings[id(node)] = Naming((*known.names, name), is_kernel)
    return {
        ".".join(map(str, path)): (variable, namings[id(variable)])
        for path, variable in nnx.to_flat_state(nnx.state(model))
        if isinstance(variable, nnx.Variable) and not isinstance(variable, _NOT_WEIGHTS)
    }


def leaves_by_path(tree: Any) -> dict[str, Any]:
    """The arrays of any pytree under their dotted paths, in the tree's order."""
    pairs = jax.tree.leaves_with_path(tree, is_leaf=lambda node: isinstance(node, nnx.Variable))
    leaves = {dotted(path): nnx.as_pure(leaf) for path, leaf in pairs}
    if len(leaves) != len(pairs):
        raise ValueError(
            "two parameters have the same dotted path; take the dots out of their keys"
        )
    return {path: leaf for path, leaf in leaves.items() if leaf is not None}


def guess_naming(path: str) -> Naming:
    """For a leaf of a bare pytree: its own path, and what PyTorch would call a layer's there."""
    *parents, leaf = path.split(".")
    # PyTorch's Sequential has no `layers`, though a list of that name does.
    short = [
        a
        for a, b in zip(parents, [*parents[1:], ""], strict=False)
        if a != "layers" or not b.isdigit()
    ]
    renamed = {leaf, *(names[leaf] for names in _RENAMED.values() if names.get(leaf))}
    names = {".".join([*start, end]) for start in (parents, short) for end in renamed}
    return Naming((path, *sorted(names - {path})), leaf == "kernel")


def dotted(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
