"""The data with which a model reproduces a table of delta chi2, for the reactors' stand-ins."""

import jax
import numpy as np

import jaxsterile as js
from jaxsterile.experiments.measurement import Measurement


def data_for(
    model: Measurement, points: js.Sterile, above_null: np.ndarray, penalty: float
) -> tuple[np.ndarray, float]:
    """The data, and the rms by which they miss.

    chi2(point) - chi2(null) is linear in the whitened data, so this is a ridge regression.
    """
    experiment = js.Experiment([model])
    (block,) = experiment.blocks
    with jax.enable_x64(True):
        signals = np.asarray(jax.vmap(block.whitened)(experiment.expected(points)))

    design = -2 * signals
    target = above_null - (signals**2).sum(axis=1)
    normal_matrix = design.T @ design + penalty * np.eye(design.shape[1])
    residuals = np.linalg.solve(normal_matrix, design.T @ target)
    rms = np.sqrt(np.mean((design @ residuals - target) ** 2))
    return block.null_shape + block.colour @ residuals, float(rms)
