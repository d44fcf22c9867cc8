"""The planes of an analysis. Whatever a plane leaves free is profiled, in data and trials alike."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.experiment import checked_experiment
from jaxsterile.experiments.units import rescaled
from jaxsterile.frequentist.trials import Campaign, Trials, thrown, trials_provenance
from jaxsterile.kernel import Kernel, compile_kernel
from jaxsterile.kernel.fitter import above
from jaxsterile.kernel.profiling import Place, Section, profile
from jaxsterile.kernel.stream import Outcomes, Packets, TrialsJob
from jaxsterile.physics import Plane, Point, Range
from jaxsterile.physics.planes import named_plane
from jaxsterile.physics.points import point_from_rows
from jaxsterile.runs.compiling import jit_for_one_run, jit_for_throughput
from jaxsterile.runs.runner import Runner
from jaxsterile.runs.workers import in_chunks

Axes = tuple[Float[np.ndarray, " dm2"], Float[np.ndarray, " mixing"]]

_PLACES_A_CALL = 256
_LADDER = np.geomspace(0.01, 1, 7)  # Steps, as shares of a range. Each loses little on the next.


def chosen_plane(experiment: Experiment, name: str | None) -> Plane:
    """The plane of that name, or else the default one."""
    space = checked_experiment(experiment).space
    space.check_has_freedom("this analysis")
    return named_plane(space.planes, name)


def is_profiled(experiment: Experiment, plane: Plane) -> bool:
    """Whether a plane leaves a parameter free."""
    return bool(experiment.space.profiled_in(plane))


def check_axes_in_range(experiment: Experiment, plane: Plane, axes: Axes) -> None:
    """Refuse places where a fit would not search."""
    dm2, mixing = axes
    folded = np.asarray(plane.mixing_of(plane.amplitude_of(mixing)))
    _check_holds(experiment.space.dm2, dm2, "dm2")
    _check_holds(experiment.space.axis(plane), folded, f"the mixing of the plane {plane.name!r}")


def _check_holds(allowed: Range, values: ArrayLike, what: str) -> None:
    if not (is_held := allowed.holds(values)).all():
        raise InputError(
            f"a fit needs {what} from {allowed.lowest:g} to {allowed.high:g}, "
            f"not {np.asarray(values)[~is_held][0]:g}: widen its range by `within`"
        )


def profiled_points(
    experiment: Experiment,
    data: Float[np.ndarray, " bins"],
    plane: Plane,
    axes: Axes,
    *,
    progress: bool = False,
) -> Point:
    """At each place of a grid, the point that fits `data` best."""
    if not is_profiled(experiment, plane):
        return experiment.space.on_plane(plane, axes[0][:, None], axes[1])
    check_axes_in_range(experiment, plane, axes)
    kernel, data = compile_kernel(experiment), rescaled(data, experiment.units)
    folded = plane.mixing_of(plane.amplitude_of(axes[1]))
    dm2, mixing = np.meshgrid(axes[0], folded, indexing="ij")
    at, is_large = in_chunks(
        lambda place: _profiled(kernel, data, place, plane),
        (dm2.ravel(), mixing.ravel()),
        _PLACES_A_CALL,
        x64=kernel.is_general,
        progress=f"Profiling the plane of {plane.amplitude_name}" if progress else None,
    )
    place = Place(dm2.ravel(), mixing.ravel(), is_large)
    with jax.enable_x64(True):  # So that each point has the very amplitude of its place.
        points = _points(Section(kernel.chart, plane), place, at.T.astype(float))
    return points.reshape(*dm2.shape)


def stored_profiled_points(
    runner: Runner,
    name: str,
    experiment: Experiment,
    data: Float[np.ndarray, " bins"],
    plane: Plane,
    axes: Axes,
) -> Point:
    """`profiled_points`. Trials depend on their point, so a resumed run gets the very same ones."""
    if not is_profiled(experiment, plane):
        return profiled_points(experiment, data, plane, axes)
    rows = runner.once(
        f"{name}_points", lambda: profiled_points(experiment, data, plane, axes).rows()
    )
    return point_from_rows(experiment.space.names, rows).reshape(*map(len, axes))


def points_around(experiment: Experiment, plane: Plane, axes: Axes, points: Point) -> Point | None:
    """For each place of a grid, its point with each profiled parameter moved by growing steps.

    The lowest chi2 among them profiles a whole ensemble that lies about those points.
    """
    if not is_profiled(experiment, plane):
        return None
    section = Section(compile_kernel(experiment).chart, plane)
    with jax.enable_x64(True):
        return _around(section, Place(axes[0][:, None], axes[1]), points.broadcast()).broadcast()


def plane_trials(
    campaign: Campaign, name: str, experiment: Experiment, plane: Plane, point: Point, trials: int
) -> Trials:
    """Trials of a plane's statistic: the lowest chi2 at the true place, less the global one."""
    if not is_profiled(experiment, plane):
        return campaign.delta_chi2(name, experiment, point, trials)
    job = TrialsJob(_ThrowAndProfile(plane), compile_kernel(experiment), 1, point, campaign.seed)
    subject = trials_provenance(experiment, trials, campaign.seed)
    return campaign.run(f"{name}_{plane.name}", job, point, trials, [subject])[0]


@partial(jit_for_throughput, static_argnums=3)
def _profiled(
    kernel: Kernel, data: Array, place: tuple[Array, Array], plane: Plane
) -> tuple[Array, Array]:
    statistics = kernel.statistics(data[None])
    copies = jax.tree.map(lambda own: jnp.tile(own, (len(place[0]), 1)), statistics)
    found = profile(kernel, copies, Place(*place), plane=plane)
    return found.at, found.is_large


@partial(jit_for_one_run, static_argnums=0)
def _points(section: Section, place: Place, at: Array) -> Point:
    return section.point(place, at)


@partial(jit_for_one_run, static_argnums=0)
def _around(section: Section, place: Place, points: Point) -> Point:
    low, high = section.bounds
    at = jnp.moveaxis(section.coordinates_of(place, points), 0, -1)
    shares = np.r_[-_LADDER, _LADDER][:, None, None] * np.eye(len(low))
    steps = np.vstack([np.zeros((1, len(low))), shares.reshape(len(shares) * len(low), len(low))])
    moved = jnp.moveaxis(jnp.clip(at[..., None, :] + steps * (high - low), low, high), -1, 0)
    mixing = jnp.expand_dims(place.mixing, -1) + jnp.zeros(len(steps))
    place = Place(jnp.expand_dims(place.dm2, -1), mixing)
    small = section.point(place, moved)
    if not section.has_large_branch:
        return small
    large = section.point(
        place._replace(is_large=section.holds(place._replace(is_large=True))), moved
    )

    def joined(*values: Array) -> Array:
        return jnp.concatenate(
            [jnp.broadcast_to(each, moved.shape[1:]) for each in values], axis=-1
        )

    return jax.tree.map(joined, small, large)


@dataclass(frozen=True)
class _ThrowAndProfile:
    """Equal for equal planes, so that compiled code is found again."""

    plane: Plane

    def __call__(self, kernel: Kernel, block: Packets) -> Outcomes:
        statistics, tested = thrown(kernel, block)
        fits = kernel.fit(statistics, tested.point)
        place = Place(tested.point.get("dm2", 1.0), self.plane.mixing(tested.point))
        found = profile(kernel, statistics, place, plane=self.plane)
        lowest = jnp.minimum(found.objective, tested.objective)
        converged = fits.converged & found.converged & tested.is_solved
        return above(lowest, fits.objective)[:, None], converged
