"""An experiment's kernel. It takes some seconds to build, so it is kept in memory and on disk."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import jax

from jaxsterile.experiments import Experiment
from jaxsterile.kernel.direct import DirectKernel
from jaxsterile.kernel.fitter import Kernel
from jaxsterile.kernel.storing import from_arrays, to_arrays
from jaxsterile.kernel.surrogate import needing_surrogates, surrogate_of
from jaxsterile.kernel.tables import assemble, tabulate_channel
from jaxsterile.runs.cache import Arrays, cached

_KEPT = 12
_recent: OrderedDict[tuple[str, str], Any] = OrderedDict()


def compile_kernel(experiment: Experiment) -> Kernel:
    """The experiment's kernel."""
    return _kept(_kernel, experiment)


def _kernel(experiment: Experiment) -> Kernel:
    if needing_surrogates(experiment):
        surrogate, is_root = surrogate_of(experiment)
        rough = _tabulated(surrogate)
        kernel: Kernel = DirectKernel(
            rough.space, rough.parts, rough.bins, rough.screen, experiment, is_root
        )
    else:
        kernel = _tabulated(experiment)
    with jax.enable_x64(False):
        return jax.device_put(kernel)


def _tabulated(experiment: Experiment) -> Kernel:
    channels = [experiment.part(experiment.names_in(each)) for each in experiment.space.channels]

    def build() -> Arrays:
        return to_arrays(assemble(experiment, [_kept(tabulate_channel, each) for each in channels]))

    arrays = cached([b"kernel", experiment.fingerprint.encode()], build)
    return from_arrays(arrays, experiment.space, channels)


def _kept(build: Callable[[Experiment], Any], experiment: Experiment) -> Any:
    key = build.__name__, experiment.fingerprint
    _recent[key] = found = _recent.pop(key) if key in _recent else build(experiment)
    if len(_recent) > _KEPT:
        _recent.popitem(last=False)
    return found
