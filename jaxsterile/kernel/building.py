"""An experiment's kernel. It takes some seconds to build, so the last few are kept."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import jax

from jaxsterile.experiments import Experiment
from jaxsterile.kernel.fitter import Kernel
from jaxsterile.kernel.tables import assemble, tabulate_channel

_KEPT = 16
_recent: OrderedDict[tuple[str, str], Any] = OrderedDict()


def compile_kernel(experiment: Experiment) -> Kernel:
    """The experiment's kernel."""
    return _kept(_kernel, experiment)


def _kernel(experiment: Experiment) -> Kernel:
    parts = [experiment.part(experiment.names_in(each)) for each in experiment.space.channels]
    kernel = assemble(experiment, [_kept(tabulate_channel, part) for part in parts])
    with jax.enable_x64(False):
        return jax.device_put(kernel)


def _kept(build: Callable[[Experiment], Any], experiment: Experiment) -> Any:
    key = build.__name__, experiment.fingerprint
    _recent[key] = _recent.pop(key) if key in _recent else build(experiment)
    if len(_recent) > _KEPT:
        _recent.popitem(last=False)
    return _recent[key]
