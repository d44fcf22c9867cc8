"""The experiments as a NumPyro model, with every pull a parameter."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxsterile.bayesian.priors import Prior, checked_prior, point_at
from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.maps import MapBlock
from jaxsterile.experiments.poisson import PoissonBlock
from jaxsterile.experiments.provenance import chart_for
from jaxsterile.experiments.varying import VaryingBlock
from jaxsterile.oscillation import Sterile
from jaxsterile.runs.precision import for_tracing, matmul


def parameter_sites(prior: Prior) -> list[str]:
    """The names of the oscillation parameters' sites."""
    return [f"log10_{name}" for name in ("dm2", *prior.chart.mixing_names)]


def model(
    experiment: Experiment, prior: Prior | str = "log_uniform", data: ArrayLike | None = None
) -> Sterile:
    """Sample `log10_dm2`, `log10_ue4` and each pull by name, observe `data`, and return the point.

    For muon disappearance the mixing is `log10_umu4`, and several channels have both.
    Call it inside a model of your own to add parameters or data. Free normalisations have no site:
    the shapes that are observed do not depend on them.
    """
    import numpyro
    from numpyro.distributions import Normal, Poisson, Uniform

    prior, x = (
        checked_prior(prior, chart_for(experiment, "a posterior")),
        experiment.rescaled_data(data),
    )
    ranges = zip(parameter_sites(prior), *prior.log10_bounds, strict=True)
    point = point_at(
        jnp.array([numpyro.sample(name, Uniform(*ends)) for name, *ends in ranges]), prior.chart
    )
    numpyro.factor("prior", prior.log_prob(point))

    for number, block in enumerate(for_tracing(experiment.blocks)):
        if isinstance(block, VaryingBlock | MapBlock):  # They have no pulls.
            numpyro.deterministic(f"data_{number}", x[block.bins])
            numpyro.factor(f"likelihood_{number}", block.log_likelihood(point, x[block.bins]))
            continue
        pulls = jnp.array([numpyro.sample(name, Normal()) for name in block.pull_names])
        if isinstance(block, PoissonBlock):
            counts = Poisson(block.pulled(point, pulls), validate_args=False).to_event(1)
            numpyro.sample(f"counts_{number}", counts, obs=x[block.bins])
            continue
        prediction = block.expected(point) + matmul(pulls, block.shifts(point))
        mean, observed = (
            matmul(block.whiten_noise, shape - block.null_shape)
            for shape in (prediction, block.shape(x[block.bins]))
        )
        numpyro.sample(f"whitened_data_{number}", Normal(mean).to_event(1), obs=observed)
    return point


def check_extends(own: Callable[[], Any], built_in: Callable[[], Any], prior: Prior) -> None:
    """Refuse a user's model that observes other data than `built_in`, or has another prior."""
    from numpyro import handlers

    def signature(function: Callable[[], Any], log10: Array) -> list[Array]:
        fixed = handlers.substitute(function, dict(zip(parameter_sites(prior), log10, strict=True)))
        trace = handlers.trace(handlers.seed(fixed, 0)).get_trace()
        if "prior" not in trace:
            raise InputError("the model must call jaxsterile.bayesian.model")
        data = [
            site["value"]
            for name, site in trace.items()
            if name.startswith(("whitened_data_", "counts_", "data_"))
        ]
        return [jnp.concatenate(data), trace["prior"]["fn"].log_factor]

    low, high = prior.log10_bounds
    at = (
        low
        + (high - low)
        * np.array([[0.1, 0.7, 0.6], [0.5, 0.3, 0.9], [0.9, 0.95, 0.2]])[:, : len(low)]
    )
    theirs, ours = (jax.jit(jax.vmap(partial(signature, each)))(at) for each in (own, built_in))
    for what, left, right in zip(("experiment and data", "prior"), theirs, ours, strict=True):
        if left.shape != right.shape or not np.allclose(left, right, atol=1e-3):
            raise InputError(f"pass jaxsterile.bayesian.model the same {what} as posterior")
