"""A kernel's tables in the cache. They take seconds to build, so they are kept on disk."""

import dataclasses
import importlib
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from jaxsterile.experiments import Experiment
from jaxsterile.experiments.fingerprint import code_names
from jaxsterile.runs.cache import Arrays, cached

Tables = TypeVar("Tables")

_PACKAGE = __name__.partition(".")[0]


def identity_of(experiment: Experiment) -> str:
    """All that decides an experiment's tables, beside the package's own code.

    The fingerprint has the data, the model, and what any other code does. The classes are added,
    and the very operations of a user's model.
    """
    classes = [code_names(each) for each in experiment.measurements]
    code = experiment.physics.code_digests
    return repr((experiment.fingerprint, classes, code, experiment.space.ranges))


def stored(
    inputs: tuple[object, ...],
    build: Callable[[], Tables],
    *,
    bits: int = 32,
    given: Mapping[str, object] = {},
) -> Tables:
    """Tables from the cache, or else built. They are dataclasses of arrays, numbers and tuples.

    Fields with the names in `given` are not stored, and come back with those values.
    """
    arrays = cached([repr(inputs).encode()], lambda: _to_arrays(build(), bits, given))

    def filled(outline: Any) -> Any:
        if isinstance(outline, str):
            return arrays[outline]
        if isinstance(outline, list):
            return tuple(map(filled, outline))
        if not isinstance(outline, dict):
            return outline
        module, name = outline.pop("")
        kind = getattr(importlib.import_module(f"{_PACKAGE}.{module}"), name)
        others = {f.name: given[f.name] for f in dataclasses.fields(kind) if f.name in given}
        return kind(**others, **{key: filled(value) for key, value in outline.items()})

    return filled(json.loads(str(arrays["outline"])))


def _to_arrays(tables: object, bits: int, given: Mapping[str, object]) -> Arrays:
    """Every table, and an `outline` that says where each belongs."""
    arrays: Arrays = {}

    def outline(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            size = bits // 8 if value.dtype.kind == "f" else 4
            arrays[name := str(len(arrays))] = value.astype(f"{value.dtype.kind}{size}")
            return name
        if isinstance(value, tuple):
            return list(map(outline, value))
        if dataclasses.is_dataclass(value):
            kind = type(value).__module__.removeprefix(f"{_PACKAGE}."), type(value).__name__
            names = (f.name for f in dataclasses.fields(value) if f.name not in given)
            return {"": kind, **{name: outline(getattr(value, name)) for name in names}}
        return value

    text = json.dumps(outline(tables))
    return arrays | {"outline": np.array(text)}
