"""A user's function as it is now, whatever later happens to the variables that it reads."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxsterile.errors import InputError
from jaxsterile.physics.channels import TRANSITIONS
from jaxsterile.physics.points import named_point


class _Trace(NamedTuple):
    jaxpr: core.Jaxpr
    constants: list[np.ndarray]
    returned: Any
    """The structure of the function's result."""


class Frozen:
    """`function([transition,] point, *numbers)` for one point, traced once in each precision.

    Where the function raised an error, every call raises it again. Equal ones compute the same.
    """

    def __init__(
        self, function: Callable[..., Any], names: Sequence[str], has_transition: bool, numbers: int
    ) -> None:
        self._arguments = function, tuple(names), has_transition, numbers
        self._traces: dict[tuple[tuple[str, ...], bool], _Trace | Exception] = {}
        digest = hashlib.sha256(repr(self._arguments[1:]).encode())
        for leading in [(each,) for each in TRANSITIONS] if has_transition else [()]:
            for is_double in (True, False):
                self._traces[leading, is_double] = self._traced(leading, is_double)
            for part in _contents(self._traces[leading, True]):
                digest.update(part)
        self.digest = digest.hexdigest()
        """A hash of its operations and constants. It depends on the release of JAX."""

    def __call__(self, *arguments: Any) -> Any:
        _, names, has_transition, _ = self._arguments
        leading = arguments[:1] if has_transition else ()
        point, *numbers = arguments[len(leading) :]
        trace = self._traces[leading, jax.dtypes.canonicalize_dtype(float) == np.float64]
        if isinstance(trace, Exception):
            raise trace
        values = [jnp.asarray(each, float) for each in (*(point[n] for n in names), *numbers)]
        leaves = jax.core.eval_jaxpr(trace.jaxpr, trace.constants, *values)
        return jax.tree.unflatten(trace.returned, leaves)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frozen) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __reduce__(self) -> tuple[Callable[..., "Frozen"], tuple[Any, ...]]:
        return _traced_again, (self.digest, *self._arguments)

    def _traced(self, leading: tuple[str, ...], is_double: bool) -> _Trace | Exception:
        function, names, _, numbers = self._arguments

        def flat(*values: jax.Array) -> Any:
            point = named_point(**dict(zip(names, values[: len(names)], strict=True)))
            return function(*leading, point, *values[len(names) :])

        number = jax.ShapeDtypeStruct((), np.float64 if is_double else np.float32)
        try:
            with jax.enable_x64(is_double), jax.core.eval_context():
                trace = jax.make_jaxpr(flat, return_shape=True)
                closed, returned = trace(*[number] * (len(names) + numbers))
        except Exception as error:  # A user's function may lack a channel in any way.
            return error
        pairs = zip(closed.consts, closed.jaxpr.constvars, strict=True)
        constants = [np.array(value, variable.aval.dtype) for value, variable in pairs]
        return _Trace(closed.jaxpr, constants, jax.tree.structure(returned))


def is_of_the_package(code: object) -> bool:
    """Whether a function or a class is jaxsterile's own."""
    module = getattr(code, "__module__", None) or ""
    return module.partition(".")[0] == __name__.partition(".")[0]


def frozen(
    function: Callable[..., Any],
    names: Sequence[str],
    *,
    has_transition: bool = False,
    numbers: int = 0,
) -> Callable[..., Any]:
    """A function of a point with these parameters, which cannot change. Ours never do."""
    if is_of_the_package(function):
        return function
    return Frozen(function, names, has_transition, numbers)


def _traced_again(digest: str, *arguments: Any) -> Frozen:
    again = Frozen(*arguments)
    if again.digest != digest:
        raise InputError("the model's function has changed since it was used: call under again")
    return again


def _contents(trace: _Trace | Exception) -> Iterator[bytes]:
    if isinstance(trace, Exception):
        yield type(trace).__name__.encode()
        return
    yield re.sub(r" at 0x[0-9a-f]+", "", str(trace.jaxpr)).encode()
    for value in (*trace.constants, *_numbers_in(trace.jaxpr)):
        yield np.asarray(value).tobytes()


def _numbers_in(jaxpr: core.Jaxpr) -> Iterator[Any]:
    """Those that its text may round or leave out."""
    for equation in jaxpr.eqns:
        yield from (each.val for each in equation.invars if isinstance(each, core.Literal))
        for parameter in equation.params.values():
            yield from getattr(parameter, "consts", ())
        for inner in core.jaxprs_in_params(equation.params):
            yield from _numbers_in(inner)
