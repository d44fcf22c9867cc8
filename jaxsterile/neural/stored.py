"""Weights and tables as named arrays, which a result's file can hold."""

import dataclasses
from typing import Any, TypeVar, get_type_hints

import equinox as eqx
import jax
import numpy as np

Tree = TypeVar("Tree")
Arrays = dict[str, np.ndarray]


def named_arrays(tree: Any) -> Arrays:
    """Each leaf under the name of its path, in 32 bits."""
    leaves = jax.tree.leaves_with_path(tree)
    return {
        _name(path): np.asarray(leaf, np.float32 if leaf.dtype.kind == "f" else np.int32)
        for path, leaf in leaves
    }


def filled(tree: Tree, arrays: Arrays) -> Tree:
    """A tree of this structure with these leaves."""
    return jax.tree.map_with_path(lambda path, _: jax.device_put(arrays[_name(path)]), tree)


def outline_of(module: Any) -> Any:
    """A module whose fields are arrays and modules, with placeholders for `filled`."""
    hints = get_type_hints(module)
    fields = [
        hints[field.name]
        for field in dataclasses.fields(module)
        if not field.metadata.get("static")
    ]
    return module(*(outline_of(each) if issubclass(each, eqx.Module) else 0 for each in fields))


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")
