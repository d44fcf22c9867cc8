"""The point of highest density, from a cloud of points that lies around it."""

import numpy as np
from jaxtyping import Float
from scipy import spatial

from jaxsterile.bayesian.coordinates import Coordinates
from jaxsterile.bayesian.priors import Prior
from jaxsterile.bayesian.quadrature import Bins, Place, log_posteriors
from jaxsterile.experiments import Experiment

_TRIES = 256
_LEADERS = 24
_ROUNDS = 12
_MOST_CANDIDATES = 4096


def refined_peak(
    experiment: Experiment,
    data: Bins,
    prior: Prior,
    cloud: Float[np.ndarray, "points parameters"],
    log_posterior: Float[np.ndarray, " points"],
) -> tuple[Place, float]:
    """The peak and its unnormalised log-density. It needs no slopes, and may end on an edge.

    Each round tries steps from the best point, along the differences between the leading ones.
    """
    generator = np.random.default_rng(0)
    for _ in range(_ROUNDS):
        leading = np.argsort(-log_posterior)[:_LEADERS]
        cloud, log_posterior = cloud[leading], log_posterior[leading]
        first, second = generator.choice(cloud, (2, _TRIES))
        lengths = 10 ** generator.uniform(-1.5, 0.7, (_TRIES, 1))
        tried = np.clip(cloud[0] + lengths * (first - second), *prior.bounds)
        tried = np.unique(tried[(tried != cloud[0]).any(axis=1)], axis=0)
        if len(tried):
            cloud = np.r_[cloud, tried]
            log_posterior = np.r_[log_posterior, log_posteriors(experiment, data, prior, tried)]
    return cloud[log_posterior.argmax()], float(log_posterior.max())


def densest(cloud: Coordinates, weights: Float[np.ndarray, "*batch"]) -> Place:
    """The point with the most weight per volume among its neighbours."""
    weights = weights.ravel()
    cloud = cloud.reshape(len(weights), -1)
    mean = np.average(cloud, axis=0, weights=weights)
    scaled = cloud / np.sqrt(np.average((cloud - mean) ** 2, axis=0, weights=weights))
    tried = np.flatnonzero(weights)
    tried = tried[:: len(tried) // _MOST_CANDIDATES + 1]
    distances, nearest = spatial.KDTree(scaled).query(scaled[tried], k=len(cloud) // 400 + 10)
    volumes = (distances[:, -1] + 1e-9) ** cloud.shape[1]
    return cloud[tried[np.argmax(weights[nearest].sum(axis=1) / volumes)]]
