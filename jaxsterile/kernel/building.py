"""An experiment's kernel. It takes some seconds to build, so it is kept in memory and on disk."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxsterile.experiments import Experiment
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.kernel.composite import CompositeKernel
from jaxsterile.kernel.composite_screen import composite_screen
from jaxsterile.kernel.direct import DirectKernel
from jaxsterile.kernel.fitter import Kernel
from jaxsterile.kernel.reduced import Reduced
from jaxsterile.kernel.storing import from_arrays, tabulated_fields, to_arrays
from jaxsterile.kernel.surrogate import needing_surrogates, surrogate_of
from jaxsterile.kernel.tables import assemble, tabulate_channel
from jaxsterile.kernel.tabulated import TabulatedKernel
from jaxsterile.runs.cache import cached

_FAR_CHI2 = 100.0
_KEPT = 16
_recent: OrderedDict[tuple[str, str], Any] = OrderedDict()


def compile_kernel(experiment: Experiment) -> Kernel:
    """The experiment's kernel."""
    return _kept(_kernel, experiment)


def tables_of(experiment: Experiment, *, with_screen: bool) -> TabulatedKernel:
    """The kernel of an experiment without varying covariances or maps."""
    rough, is_root = (
        surrogate_of(experiment) if needing_surrogates(experiment) else (experiment, None)
    )
    channels = [rough.part(rough.names_in(each)) for each in rough.space.channels]
    # One channel's screen costs little, and then every use shares one set of tables.
    with_screen |= len(channels) == 1
    tables = _stored(
        f"kernel {with_screen}",
        rough,
        lambda: assemble(rough, [_kept(tabulate_channel, each) for each in channels], with_screen),
        tabulated_fields(rough.space, channels),
    )
    if is_root is None:
        return tables
    return DirectKernel(tables.space, tables.parts, tables.bins, tables.screen, experiment, is_root)


def reduced_of(measurement: Measurement) -> Reduced:
    """The tables of a measurement with a varying covariance."""

    def build() -> Reduced:
        with jax.enable_x64(True):
            return Reduced.of(measurement)

    given = {Reduced: iter([[measurement.varying]])}
    return _stored("reduced", Experiment([measurement]), build, given)


def _kernel(experiment: Experiment) -> Kernel:
    is_simple = experiment.tabulable_names == experiment.names
    kernel = tables_of(experiment, with_screen=True) if is_simple else _composite(experiment)
    with jax.enable_x64(False):
        return jax.device_put(kernel)


def _composite(experiment: Experiment) -> CompositeKernel:
    names = experiment.tabulable_names
    varying = [each for each in experiment.measurements if each.varying is not None]
    kernel = CompositeKernel(
        experiment.space,
        replace(tables_of(experiment.part(names), with_screen=False), screen=None)
        if names
        else None,
        experiment.bins_of(names) if names else np.zeros(0, int),
        tuple(map(reduced_of, varying)),
        tuple(experiment.bins_of([each.source.name]) for each in varying),
        tuple(experiment.maps),
        None,
    )
    screen = _stored("screen", experiment, lambda: composite_screen(kernel), {})
    is_near = screen.loadings[..., -1].min(axis=(1, 2)) < _FAR_CHI2
    return replace(
        kernel, screen=screen, usual_sheets=int(np.flatnonzero(is_near).max(initial=0)) + 1
    )


def _stored(kind: str, experiment: Experiment, build: Callable[[], Any], given: Any) -> Any:
    inputs = [kind.encode(), experiment.fingerprint.encode()]
    return from_arrays(cached(inputs, lambda: to_arrays(build())), given)


def _kept(build: Callable[[Experiment], Any], experiment: Experiment) -> Any:
    key = build.__name__, experiment.fingerprint
    _recent[key] = found = _recent.pop(key) if key in _recent else build(experiment)
    if len(_recent) > _KEPT:
        _recent.popitem(last=False)
    return found
