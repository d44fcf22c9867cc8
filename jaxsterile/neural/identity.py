"""What simulations and estimators remember of their model and prior, to refuse any other."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float

from jaxsterile.bayesian.priors import NAMED_PRIORS, Prior, checked_prior
from jaxsterile.bayesian.result import lattice_nodes, prior_settings, stored_ranges
from jaxsterile.errors import InputError
from jaxsterile.experiments.units import Units
from jaxsterile.neural.simulator import Model, Simulator, checked_model, model_space, thrown
from jaxsterile.physics.points import MIXINGS

_PRIOR_NODES = 48
_PROBES = 16
_PROBED_LOG10_DM2 = (-2, 2)
_PROBED_LOG10_MIXINGS = ((-2, -0.2), (-0.2, -2))


@dataclass(frozen=True, eq=False)
class Identity:
    """A user's functions have no hash, so they are known by their values at fixed points."""

    names: list[str]
    fingerprint: str
    simulated: Float[np.ndarray, "probes bins"]
    """It has no rows for an experiment, whose fingerprint is enough."""
    prior: dict[str, Any]
    log_prior: Float[np.ndarray, "..."]
    units: Units
    """What the network takes each bin to be a multiple of."""

    @classmethod
    def of(cls, model: Model, prior: Prior) -> Self:
        """The identity of a model with a prior."""
        names = [source.name for source in checked_model(model).sources]
        return cls(
            names,
            model.fingerprint,
            _probe(model),
            prior_settings(prior),
            _table(prior),
            model.units,
        )

    @property
    def n_bins(self) -> int:
        """The length of a data set."""
        return self.simulated.shape[1]

    def checked(self, model: Model, prior: Prior | str | None, owner: str) -> Prior:
        """Refuse another model or prior, and return the prior. A named one can be left out.

        `owner` names what was made from these.
        """
        names = [source.name for source in checked_model(model).sources]
        if names != self.names:
            raise InputError(f"{owner} is for {', '.join(self.names)}, not {', '.join(names)}")
        if model.fingerprint != self.fingerprint or not _agree(_probe(model), self.simulated):
            raise InputError(
                f"{owner} is for another version of {', '.join(names)}: the data, a setting such "
                "as the gallium model, the physics, the ranges or the simulator differ"
            )
        name = self.prior["name"]
        ranges = stored_ranges(self.prior)
        space = model_space(model)
        if prior is None and name not in NAMED_PRIORS:
            raise InputError(f"{owner} has the user's prior {name!r}: pass it as prior=")
        prior = checked_prior(prior or NAMED_PRIORS[name](chart=space, **ranges), space)
        is_same = list(prior.ranges) == list(ranges) and np.allclose(
            list(prior.ranges.values()), list(ranges.values()), rtol=1e-9, atol=0
        )
        if not is_same or not np.allclose(_table(prior), self.log_prior, rtol=0, atol=1e-4):
            other = "another of that name" if prior.name == name else repr(prior.name)
            raise InputError(f"{owner} is for the prior {name!r}, not {other}")
        return prior


def _probe(model: Model) -> Float[np.ndarray, "probes bins"]:
    if not isinstance(model, Simulator):
        return np.zeros((0, model.n_bins), np.float32)
    space = model.space
    mixings = [name for name in space.free_names if name in MIXINGS]
    ends = {"dm2": _PROBED_LOG10_DM2, **dict(zip(mixings, _PROBED_LOG10_MIXINGS, strict=False))}
    if space.in_words:
        bounds = checked_prior("log_uniform", space).bounds.T
        ends = dict(zip(space.free_names, bounds, strict=True))
        if len(mixings) == 2:  # Against each other, so that they stay within unitarity.
            ends[mixings[1]] = ends[mixings[1]][::-1]
    at = np.column_stack([np.linspace(*ends[name], _PROBES) for name in space.free_names])
    return thrown(model, jax.random.key(0), at)


def _agree(new: np.ndarray, stored: np.ndarray) -> bool:
    room = 1e-3 * np.ptp(stored, axis=0) + 1e-6 * abs(stored) if stored.size else 0
    return new.shape == stored.shape and bool(np.all(abs(new - stored) <= room))


def _table(prior: Prior) -> Float[np.ndarray, "..."]:
    return prior.tabulated(prior.lattice(lattice_nodes(prior.chart, _PRIOR_NODES)))
