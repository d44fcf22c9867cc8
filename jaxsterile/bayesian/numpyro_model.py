"""The experiments as a NumPyro model, with every pull a parameter."""

import jax.numpy as jnp
from jaxtyping import ArrayLike

from jaxsterile.bayesian.priors import Prior, checked_prior, point_at
from jaxsterile.experiments import Experiment
from jaxsterile.oscillation import Sterile
from jaxsterile.runs.precision import for_tracing, matmul

PARAMETER_SITES = ("log10_dm2", "log10_ue4")


def model(
    experiment: Experiment, prior: Prior | str = "log_uniform", data: ArrayLike | None = None
) -> Sterile:
    """Sample `log10_dm2`, `log10_ue4` and each pull by name, observe `data`, and return the point.

    Call it inside a model of your own to add parameters or data. Free normalisations have no site:
    the shapes that are observed do not depend on them.
    """
    import numpyro
    from numpyro.distributions import Normal, Uniform

    prior, x = checked_prior(prior), experiment.checked_data(data)
    ranges = zip(PARAMETER_SITES, *prior.log10_bounds, strict=True)
    point = point_at(jnp.array([numpyro.sample(name, Uniform(*ends)) for name, *ends in ranges]))
    numpyro.factor("prior", prior.log_prob(point))

    for number, block in enumerate(for_tracing(experiment.blocks)):
        pulls = jnp.array([numpyro.sample(name, Normal()) for name in block.pull_names])
        prediction = block.expected(point) + matmul(pulls, block.shifts(point))
        mean, observed = (
            matmul(block.whiten_noise, shape - block.null_shape)
            for shape in (prediction, block.shape(x[block.bins]))
        )
        numpyro.sample(f"whitened_data_{number}", Normal(mean).to_event(1), obs=observed)
    return point
