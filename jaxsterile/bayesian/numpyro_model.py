"""The experiments as a NumPyro model, with every pull a parameter."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxsterile.bayesian.coordinates import point_from, site_names
from jaxsterile.bayesian.priors import Prior, checked_prior
from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.experiment import checked_experiment
from jaxsterile.physics import Point
from jaxsterile.runs.precision import for_tracing

Model = Callable[[], object]

_MOST_NAMED_PULLS = 24  # In one block. Each site is traced and compiled on its own.
_PROBES = 3


def model(
    experiment: Experiment, prior: Prior | str = "log_uniform", data: ArrayLike | None = None
) -> Point:
    """Sample the free parameters and the pulls, observe `data`, and return the point.

    Call it inside a NumPyro model of your own, to add parameters or data. A parameter with a
    logarithmic range has the site `log10_NAME`, such as `log10_dm2`, and any other the site `NAME`.
    Each pull has its name, but where more than 24 belong to one block they are the vector
    `pulls_N`. Free normalisations have no site: the shapes that are observed do not depend on them.

    Args:
        experiment: its model and ranges say which parameters are free.
        prior: a `Prior`, or the name of one.
        data: in the unit and the order of `experiment.observed`, which is the default.

    >>> import jaxsterile as js
    >>> from numpyro import handlers
    >>> seeded = handlers.seed(js.bayesian.model, 0)
    >>> list(handlers.trace(seeded).get_trace(js.load("best")))[:2]  # doctest: +SKIP
    ['log10_dm2', 'log10_ue4']
    """
    import numpyro
    from numpyro.distributions import Normal, Uniform

    prior = checked_prior(prior, checked_experiment(experiment).space)
    x = experiment.rescaled_data(data)
    coordinates: list[Array] = []
    log_volume = jnp.zeros(())
    for name in site_names(prior.chart):
        low, high = prior.ends_after(coordinates)
        coordinates.append(numpyro.sample(name, Uniform(low, high)))
        log_volume += jnp.log(high - low)
    point = point_from(coordinates, prior.chart)
    numpyro.factor("prior", prior.log_prob(point) + log_volume)

    vectors = pulls_in_vectors(experiment)
    for number, block in enumerate(for_tracing(experiment.blocks)):
        if (site := f"pulls_{number}") in vectors:
            pulls = numpyro.sample(site, Normal().expand([len(block.pull_names)]).to_event(1))
        else:
            pulls = jnp.array([numpyro.sample(name, Normal()) for name in block.pull_names])
        own = numpyro.deterministic(f"data_{number}", x[block.bins])
        numpyro.factor(f"likelihood_{number}", block.log_likelihood_given(point, pulls, own))
    return point


def pulls_in_vectors(experiment: Experiment) -> dict[str, tuple[str, ...]]:
    """The sites that hold many pulls, with the name of each."""
    return {
        f"pulls_{number}": block.pull_names
        for number, block in enumerate(experiment.blocks)
        if len(block.pull_names) > _MOST_NAMED_PULLS
    }


def check_extends(own: Model, built_in: Model, prior: Prior) -> None:
    """Refuse a user's model that observes other data than `built_in`, or has another prior."""
    from numpyro import handlers

    sites = site_names(prior.chart)

    def signature(function: Model, at: Array) -> list[Array]:
        fixed = handlers.substitute(function, dict(zip(sites, at, strict=True)))
        trace = handlers.trace(handlers.seed(fixed, 0)).get_trace()
        if "prior" not in trace:
            raise InputError("the model must call jaxsterile.bayesian.model")
        if not set(sites) <= trace.keys():
            raise InputError("pass jaxsterile.bayesian.model the same experiment as posterior")
        numbers = [name.removeprefix("likelihood_") for name in trace if "likelihood_" in name]
        data = [trace[f"data_{n}"]["value"] for n in numbers if f"data_{n}" in trace]
        return [jnp.concatenate(data), trace["prior"]["fn"].log_factor]

    shares = np.random.default_rng(0).uniform(size=(_PROBES, len(sites)))
    at, _ = prior.from_unit(jnp.asarray(shares))
    theirs, ours = (jax.jit(jax.vmap(partial(signature, each)))(at) for each in (own, built_in))
    for what, left, right in zip(("experiment and data", "prior"), theirs, ours, strict=True):
        if left.shape != right.shape or not np.allclose(left, right, atol=1e-3):
            raise InputError(f"pass jaxsterile.bayesian.model the same {what} as posterior")
