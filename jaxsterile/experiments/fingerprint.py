"""Hashes that tell one experiment from another."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping, Sequence

import jax
import numpy as np

from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.predictions import is_three_plus_one
from jaxsterile.physics import Physics, Point
from jaxsterile.physics.points import named_point
from jaxsterile.physics.survey import random_values
from jaxsterile.physics.tables import ShapeTable
from jaxsterile.runs.compiling import jit_for_one_run
from jaxsterile.runs.precision import for_tracing, matmul

_PACKAGE = __name__.partition(".")[0]
_PROBES = 256
_FUNCTION_STEP = 16


def fingerprint_of(measurements: Sequence[Measurement], physics: Physics) -> str:
    """A hash of the data and the model, and after a dash one of any chosen ranges.

    All machines and releases agree on it. Code from outside the package is known by its name, and
    by what it gives at some points.
    """
    digest = hashlib.sha256(" ".join(each.source.name for each in measurements).encode())
    for each in measurements:
        for part in _numbers(_declared(each)):
            digest.update(part)
        if each.unit != 1:
            digest.update(repr(each.unit).encode())
        if foreign := [name for name in code_names(each) if name.partition(".")[0] != _PACKAGE]:
            digest.update(" ".join(foreign).encode())
            digest.update(_behaviour(each, physics).tobytes())
    if not is_three_plus_one(physics):
        digest.update(physics.fingerprint.encode())
    if not physics.chosen:
        return digest.hexdigest()[:16]
    ranges = hashlib.sha256(repr(sorted(physics.chosen.items())).encode())
    return f"{digest.hexdigest()[:16]}-{ranges.hexdigest()[:6]}"


def code_names(measurement: Measurement) -> list[str]:
    """Every class and function that a measurement is made of, with its module."""
    return list(_code_names(_declared(measurement)))


def _declared(each: Measurement) -> tuple[object, ...]:
    return (
        each.observed,
        each.covariance,
        each.prediction,
        each.pulls,
        each.normalisation,
        each.varying,
        each.free_templates,
    )


def _items(value: object) -> list[object]:
    """What a container or a dataclass holds, but for fields that others decide."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, tuple | list):
        return list(value)
    if not dataclasses.is_dataclass(value):
        return []
    fields = dataclasses.fields(value)
    return [getattr(value, f.name) for f in fields if f.metadata.get("fingerprint", True)]


def _code_names(value: object) -> Iterator[str]:
    if dataclasses.is_dataclass(value) or callable(value):
        code = value if hasattr(value, "__qualname__") else type(value)
        yield f"{code.__module__}.{code.__qualname__}"
    for item in _items(value):
        yield from _code_names(item)


def _numbers(value: object) -> Iterator[bytes]:
    """Every name and number in a declaration, rounded so that all machines agree."""
    if isinstance(value, ShapeTable):
        # A few of its functions, with the model, decide the rest.
        table = np.asarray(value.coefficients)[:, ::_FUNCTION_STEP]
        yield np.rint(table.astype(float) * 2**20).astype("<i4").tobytes()
        yield from _numbers((value.first_log_dm2, value.log_step))
    elif isinstance(value, tuple | list | Mapping | set | frozenset) or dataclasses.is_dataclass(
        value
    ):
        for item in _items(value):
            yield from _numbers(item)
    elif isinstance(value, str):
        yield value.encode()
    elif value is not None and not callable(value):
        yield np.asarray(value, "<f4").tobytes()


def _behaviour(measurement: Measurement, physics: Physics) -> np.ndarray:
    """What its functions give at some points and pulls. They are compiled afresh."""
    generator = np.random.default_rng(0)
    points = named_point(**random_values(physics.ranges, generator, _PROBES))
    pulls = generator.normal(size=(_PROBES, len(measurement.prediction.pull_names)))
    traced = for_tracing(measurement)

    def one(point: Point, pulls: jax.Array) -> list[jax.Array]:
        mean = traced.prediction.pulled(point, pulls)
        found = [mean, *(pull.scale(mean) for pull in traced.pulls if pull.scale)]
        return found if traced.varying is None else [*found, matmul(traced.varying(mean), mean)]

    with jax.enable_x64(True), jax.core.eval_context():
        found = jit_for_one_run(jax.vmap(one))(points, pulls)
    return np.concatenate([np.ravel(each) for each in found]).astype("<f4")
