"""Every method is trained briefly on a posterior with two modes that is known in closed form."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxsterile as js
from jaxsterile.bayesian.priors import log10_of, point_at
from jaxsterile.neural.methods import METHODS

FIXTURES = Path(__file__).parent / "fixtures"
SIGMA = np.array([0.15, 0.25])
DATA = np.array([1.0, -1.5])


def two_modes(key, point):
    """The sign of log10 dm2 cannot be seen."""
    mean = jnp.array([jnp.abs(jnp.log10(point.dm2)), jnp.log10(point.ue4)])
    return mean + SIGMA * jax.random.normal(key, (2,))


TOY = js.Simulator(two_modes, name="two modes")


def true_log_prob(log10):
    modes = [stats.norm(DATA * [sign, 1], SIGMA).logpdf(log10).sum(axis=-1) for sign in (1, -1)]
    return special.logsumexp(modes, axis=0) - np.log(2)


@pytest.fixture(scope="module", params=METHODS)
def estimator(request):
    return js.train(TOY, request.param, epochs=10, width=48, progress=False)


@pytest.fixture(scope="module")
def grid(estimator):
    """Cell centres over the prior, the estimator's log-density there, and a cell's area."""
    edges = np.linspace(*js.Prior.log_uniform().log10_bounds, 65).T
    centres = np.stack(np.meshgrid(*(edges[:, 1:] + edges[:, :-1]) / 2, indexing="ij"), -1)
    return centres, estimator.log_prob(point_at(centres), DATA), np.diff(edges)[:, 0].prod()


def test_density_is_normalised_and_near_the_truth(estimator, grid):
    centres, log_prob, area = grid
    assert np.exp(log_prob).sum() * area == pytest.approx(1, abs=0.02)
    truth = true_log_prob(centres)
    assert np.sum(np.exp(truth) * (truth - log_prob)) * area < 0.1
    assert estimator.validation_loss[-1] < estimator.validation_loss[0]


def test_draws_follow_the_density(estimator, grid):
    centres, log_prob, _ = grid
    drawn, mass = (
        log10_of(estimator.sample(jax.random.key(0), 4096, DATA)),
        special.softmax(log_prob),
    )
    for moment in (
        lambda p: p[..., 0] > 0,
        lambda p: (abs(p[..., 0]) - 1) ** 2,
        lambda p: p[..., 1],
    ):
        error = moment(drawn).std() / np.sqrt(len(drawn))
        assert moment(drawn).mean() == pytest.approx(np.sum(mass * moment(centres)), abs=4 * error)
    assert np.mean(drawn[:, 0] > 0) == pytest.approx(0.5, abs=0.08)


def test_map_is_at_a_mode(estimator):
    peak = log10_of(estimator.map(DATA))
    assert np.all(abs(abs(peak) - abs(DATA)) < SIGMA)


def test_a_density_is_its_own_whatever_the_batch_precision_or_file(estimator, grid, tmp_path):
    centres, log_prob, _ = grid
    estimator.save(tmp_path / "estimator.h5")
    loaded, batch = js.Estimator.load(tmp_path / "estimator.h5"), np.array([DATA / 2, DATA])
    with jax.enable_x64(True):
        again = loaded.log_prob(point_at(centres[:, :, None]), batch)
    np.testing.assert_allclose(again[..., 1], log_prob, atol=1e-4)
    outside = js.Sterile(np.full(1024, 200.0), 0.1)
    assert np.all(estimator.log_prob(outside, DATA) == -np.inf)


def test_format_1_opens(estimator, grid):
    stored = js.Estimator.load(FIXTURES / f"{estimator.method}_v1.h5")
    stored.check(TOY)
    centres, _, area = grid
    truth = true_log_prob(centres)
    assert np.sum(np.exp(truth) * (truth - stored.log_prob(point_at(centres), DATA))) * area < 0.5
