"""The planes of an analysis. Where it has three parameters, the third is profiled in each."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import check_has_dm2
from jaxsterile.experiments.units import rescaled
from jaxsterile.frequentist.trials import (
    Campaign,
    Trials,
    check_in_range,
    thrown,
    trials_provenance,
)
from jaxsterile.kernel import Kernel, compile_kernel
from jaxsterile.kernel.profiling import profile
from jaxsterile.kernel.stream import Outcomes, Packets, TrialsJob
from jaxsterile.oscillation import CHANNELS, Plane, Sterile
from jaxsterile.oscillation.parameters import flat_points
from jaxsterile.oscillation.space import named_plane
from jaxsterile.runs.compiling import jit_for_throughput
from jaxsterile.runs.runner import Runner
from jaxsterile.runs.workers import in_threaded_chunks


def is_profiled(experiment: Experiment) -> bool:
    """Whether a plane leaves a parameter free."""
    return len(experiment.space.channels) > 1


def planes_of(experiment: Experiment, what: str) -> list[Plane]:
    """The planes that the experiments can be drawn in, with the default one first."""
    check_has_dm2(experiment, what)
    channels = experiment.space.channels
    others = CHANNELS if is_profiled(experiment) else ()
    return [Plane(channel) for channel in dict.fromkeys([channels[-1], *others])]


def chosen_plane(experiment: Experiment, name: str | None, what: str) -> Plane:
    """The plane `ee`, `mumu` or `mue`, or else the default one."""
    return named_plane(planes_of(experiment, what), name)


def profiled_points(
    experiment: Experiment,
    data: Float[np.ndarray, " bins"],
    plane: Plane,
    points: Sterile,
    *,
    progress: bool = False,
) -> Sterile:
    """For each point of a plane, that of the same dm2 and amplitude which fits `data` best."""
    if not is_profiled(experiment):
        return points
    check_in_range(experiment, points)
    dm2, amplitude = np.broadcast_arrays(points.dm2, plane.amplitude(points))
    kernel, channel = compile_kernel(experiment), CHANNELS.index(plane.channel)
    data = rescaled(data, experiment.units)
    found = in_threaded_chunks(
        lambda chunk: _profiled(kernel, data, *chunk, channel),
        (dm2.ravel(), amplitude.ravel()),
        x64=False,
        progress=f"Profiling the plane of {plane.amplitude_name}" if progress else None,
    )
    return _with_amplitude(plane, dm2, amplitude, *(np.reshape(x, dm2.shape) for x in found))


def stored_profiled_points(
    runner: Runner,
    name: str,
    experiment: Experiment,
    data: Float[np.ndarray, " bins"],
    plane: Plane,
    points: Sterile,
) -> Sterile:
    """`profiled_points`. Trials depend on their point, so a resumed run gets the very same ones."""
    if not is_profiled(experiment):
        return points
    rows = runner.once(
        f"{name}_points", lambda: flat_points(profiled_points(experiment, data, plane, points))[0]
    )
    return Sterile(*rows.T.reshape(3, *flat_points(points)[1]))


def _with_amplitude(
    plane: Plane, dm2: np.ndarray, amplitude: np.ndarray, ue4: np.ndarray, umu4: np.ndarray
) -> Sterile:
    """Points from float32, moved to have the very amplitude."""
    small = np.asarray(Sterile.from_amplitude(dm2, np.minimum(amplitude, 1)).ue4) ** 2
    e, mu = np.square([ue4, umu4], dtype=float)
    if plane.channel == "mue":
        e = np.clip(e, np.maximum(small, 1e-300), 1 - small)
        return Sterile(dm2, e**0.5, np.minimum(amplitude / 4 / e, 1 - e) ** 0.5)
    own, other = (e, mu) if plane.channel == "ee" else (mu, e)
    own = np.where(own > 0.5, 1 - small, small)
    mixings = own**0.5, np.minimum(other, 1 - own) ** 0.5
    return Sterile(dm2, *(mixings if plane.channel == "ee" else mixings[::-1]))


def plane_trials(
    campaign: Campaign, name: str, experiment: Experiment, plane: Plane, point: Sterile, trials: int
) -> Trials:
    """Trials of the statistic of a plane: chi2 at the true dm2 and amplitude, less its minimum."""
    if not is_profiled(experiment):
        return campaign.delta_chi2(name, experiment, point, trials)
    tables = compile_kernel(experiment), np.int32(CHANNELS.index(plane.channel))
    job = TrialsJob(_throw_and_profile, tables, 1, flat_points(point)[0], campaign.seed)
    subject = trials_provenance(experiment, trials, campaign.seed)
    return campaign.run(f"{name}_{plane.channel}", job, point, trials, [subject])[0]


@jit_for_throughput
def _profiled(
    kernel: Kernel, data: Array, dm2: Array, amplitude: Array, channel: Array
) -> tuple[Array, Array]:
    statistics = jnp.tile(kernel.statistics(data[None]), (len(dm2), 1))
    _, points = profile(kernel, statistics, dm2, amplitude, channel, is_thorough=True)
    return jnp.asarray(points.ue4), jnp.asarray(points.umu4)


def _throw_and_profile(tables: tuple[Kernel, Array], block: Packets) -> Outcomes:
    kernel, channel = tables

    def tested(point: Sterile, normals: Array) -> Array:
        amplitude = jnp.array([Plane(each).amplitude(point) for each in CHANNELS])[channel]
        return jnp.tile(jnp.array([point.dm2, amplitude]), (len(normals), 1))

    statistics, signals = thrown(kernel, block)
    fits, (dm2, amplitude) = kernel.fit(statistics, signals), block.each(tested, 0).T
    lowest, points = profile(kernel, statistics, dm2, amplitude, channel)
    is_solved = kernel.are_solved(statistics, jax.vmap(kernel.signal)(points))
    is_solved &= kernel.are_solved(statistics, signals)
    lowest = jnp.minimum(lowest, jax.vmap(kernel.objective)(statistics, signals))
    return jnp.maximum(lowest - fits.objective, 0)[:, None], fits.converged & is_solved
