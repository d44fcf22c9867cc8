"""Fits of a few data sets, outside any stream of trials. They all share one compiled function."""

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsterile.kernel.fitter import Fits, Kernel, Tested
from jaxsterile.physics import Point
from jaxsterile.runs.compiling import jit_for_one_run
from jaxsterile.runs.workers import in_chunks

_DATA_SETS_A_CALL = 32
_WINDOWS = 127


def fit_each(
    kernel: Kernel,
    data: Float[np.ndarray, "count bins"],
    tested: Point,
    windows: Int[np.ndarray, "count 2"] | None = None,
) -> tuple[Fits, Tested]:
    """Fit rescaled data sets just as trials are fitted, each against its own tested point."""
    count = len(data)
    if windows is None:
        windows = np.tile([0, len(kernel.scan.nodes)], (count, 1))
    # The last call is filled up with empty windows, in which nothing is searched.
    rows = np.minimum(np.arange(count + -count % _DATA_SETS_A_CALL), count - 1)
    windows = np.pad(windows, ((0, len(rows) - count), (0, 0)))
    points = jax.tree.map(lambda value: np.broadcast_to(value, count)[rows], tested.broadcast())
    found = in_chunks(
        lambda chunk: _fitted(kernel, *chunk),
        (data[rows], points, windows),
        _DATA_SETS_A_CALL,
        x64=kernel.is_general,
    )
    return jax.tree.map(lambda values: values[:count], found)


def searches_of(kernel: Kernel, data: Float[np.ndarray, " bins"]) -> Fits:
    """One data set's fit as a trial gets it, and then one fit from each short run of nodes.

    Those find the other local minima, and any that the first has missed.
    """
    nodes = len(kernel.scan.nodes)
    edges = np.unique(np.linspace(0, nodes, _WINDOWS + 1).astype(int))
    windows = np.vstack([[0, nodes], np.c_[edges[:-1], edges[1:]]])
    copies = np.tile(data, (len(windows), 1))
    return fit_each(kernel, copies, kernel.chart.space.null, windows)[0]


@jit_for_one_run
def _fitted(kernel: Kernel, data: Array, tested: Point, windows: Array) -> tuple[Fits, Tested]:
    statistics = kernel.statistics(data)
    return kernel.fit(statistics, tested, windows), kernel.tested(statistics, tested)
