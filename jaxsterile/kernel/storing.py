"""A kernel's tables as named arrays, for the cache. The likelihood's own blocks are not stored."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxsterile.experiments import Experiment
from jaxsterile.kernel.axis import Axis
from jaxsterile.kernel.features import Features, sorted_blocks
from jaxsterile.kernel.joint_screen import JointScreen
from jaxsterile.kernel.reduced import Reduced
from jaxsterile.kernel.screen import Screen
from jaxsterile.kernel.splines import Bicubic
from jaxsterile.kernel.surface import Surface
from jaxsterile.kernel.tabulated import Part, TabulatedKernel
from jaxsterile.kernel.templates import Templates
from jaxsterile.oscillation import Space
from jaxsterile.runs.cache import Arrays

_KINDS = (
    TabulatedKernel,
    Part,
    Features,
    Surface,
    Axis,
    Screen,
    JointScreen,
    Templates,
    Reduced,
    Bicubic,
)
_CLASSES = {kind.__name__: kind for kind in _KINDS}
_NOT_STORED = ("space", "fixed_blocks", "other_blocks", "covariance")

Given = Mapping[type, Iterator[Sequence[Any]]]
"""For some classes, the first fields of each instance in turn."""


def to_arrays(tables: Any) -> Arrays:
    """Every table in 32 bits, and an `outline` that says where each belongs."""
    arrays: Arrays = {}

    def outline(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := str(len(arrays))] = value.astype(f"{value.dtype.kind}4")
            return name
        if isinstance(value, tuple):
            return list(map(outline, value))
        if dataclasses.is_dataclass(value):
            names = (f.name for f in dataclasses.fields(value) if f.name not in _NOT_STORED)
            return {"": type(value).__name__, **{n: outline(getattr(value, n)) for n in names}}
        return value

    text = json.dumps(outline(tables))
    return arrays | {"outline": np.array(text)}


def tabulated_fields(space: Space, channels: Sequence[Experiment]) -> Given:
    """What a tabulated kernel does not store, given the experiment of each of its channels."""
    return {TabulatedKernel: iter([[space]]), Features: map(sorted_blocks, channels)}


def from_arrays(arrays: Arrays, given: Given) -> Any:
    """The tables again."""

    def filled(outline: Any) -> Any:
        if isinstance(outline, str):
            return arrays[outline]
        if isinstance(outline, list):
            return tuple(map(filled, outline))
        if not isinstance(outline, dict):
            return outline
        kind = _CLASSES[outline[""]]
        first = next(given[kind]) if kind in given else ()
        return kind(*first, **{name: filled(value) for name, value in outline.items() if name})

    return filled(json.loads(str(arrays["outline"])))
