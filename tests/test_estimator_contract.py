"""Every method is trained briefly on a posterior with two modes that is known in closed form."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxsterile as js
from jaxsterile.bayesian.coordinates import coordinates_of, point_at
from jaxsterile.neural.methods import METHODS
from jaxsterile.neural.methods.npse import ScoreModel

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
    return js.train(TOY, request.param, epochs=24, width=48, progress=False)


def cells():
    """Cell centres over the prior, and a cell's area."""
    edges = np.linspace(*js.Prior.log_uniform().bounds, 65).T
    centres = np.stack(np.meshgrid(*(edges[:, 1:] + edges[:, :-1]) / 2, indexing="ij"), -1)
    return centres, np.diff(edges)[:, 0].prod()


@pytest.fixture(scope="module")
def grid(estimator):
    """`cells`, with the estimator's log-density between the two."""
    centres, area = cells()
    return centres, estimator.log_prob(point_at(centres), DATA), area


@pytest.mark.slow
def test_density_is_normalised_and_near_the_truth(estimator, grid):
    centres, log_prob, area = grid
    assert np.exp(log_prob).sum() * area == pytest.approx(1, abs=0.02)
    truth = true_log_prob(centres)
    assert np.sum(np.exp(truth) * (truth - log_prob)) * area < 0.1
    assert estimator.validation_loss[-1] < estimator.validation_loss[0]


@pytest.mark.slow
def test_draws_follow_the_density(estimator, grid):
    centres, log_prob, _ = grid
    # A score model's SDE and ODE agree only for a perfect score, which has its own test.
    slack = 0.01 if estimator.method == "npse" else 0
    drawn, mass = (
        coordinates_of(estimator.sample(jax.random.key(0), 4096, DATA)),
        special.softmax(log_prob),
    )
    for moment in (
        lambda p: p[..., 0] > 0,
        lambda p: (abs(p[..., 0]) - 1) ** 2,
        lambda p: p[..., 1],
    ):
        error = moment(drawn).std() / np.sqrt(len(drawn))
        expected = np.sum(mass * moment(centres))
        assert moment(drawn).mean() == pytest.approx(expected, abs=4 * error + slack)
    assert np.mean(drawn[:, 0] > 0) == pytest.approx(0.5, abs=0.08)


def test_a_perfect_score_gives_the_right_draws_and_density():
    mean, sigma = np.array([0.5, -1.0]), np.array([0.2, 0.6])

    class Perfect(ScoreModel):
        def __init__(self):
            self.parameters = 2

        def departure(self, condition, blurred, signal, noise):
            variance = (signal * sigma) ** 2 + noise**2
            return mean + signal * (sigma**2 - 1) * (blurred - signal * mean) / variance

    z = special.ndtri(np.asarray(Perfect().sample(jax.random.key(0), None, 10_000), float))
    assert stats.kstest(((z - mean) / sigma).ravel(), "norm").pvalue > 1e-3
    expected = np.sum(stats.norm(mean, sigma).logpdf(z[0]) - stats.norm.logpdf(z[0]))
    assert float(Perfect().log_density(None, special.ndtr(z[0]))) == pytest.approx(
        expected, abs=0.05
    )


@pytest.mark.slow
def test_map_is_at_a_mode(estimator):
    peak = coordinates_of(estimator.map(DATA))
    assert np.all(abs(abs(peak) - abs(DATA)) < SIGMA)


@pytest.mark.slow
def test_a_density_is_its_own_whatever_the_batch_precision_or_file(estimator, grid, tmp_path):
    centres, log_prob, _ = grid
    estimator.save(tmp_path / "estimator.h5")
    loaded, batch = js.Estimator.load(tmp_path / "estimator.h5"), np.array([DATA / 2, DATA])
    with jax.enable_x64(True):
        again = loaded.log_prob(point_at(centres[:, :, None]), batch)
    np.testing.assert_allclose(again[..., 1], log_prob, atol=1e-4)
    outside = js.Sterile(np.full(1024, 200.0), 0.1)
    assert np.all(estimator.log_prob(outside, DATA) == -np.inf)


@pytest.mark.parametrize("method", METHODS)
def test_format_1_opens(method):
    stored = js.Estimator.load(FIXTURES / f"{method}_v1.h5")
    stored.check(TOY)
    centres, area = cells()
    truth = true_log_prob(centres)
    assert np.sum(np.exp(truth) * (truth - stored.log_prob(point_at(centres), DATA))) * area < 0.5
