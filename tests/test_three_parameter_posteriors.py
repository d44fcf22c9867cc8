"""The posterior in dm2 and both mixings: by quadrature, by SMC and by a network."""

from dataclasses import replace

import jax
import numpy as np
import pytest
import validate_global
from scipy import special

import jaxsterile as js
from jaxsterile.bayesian.coordinates import point_at
from jaxsterile.bayesian.description import log_det_gain
from jaxsterile.bayesian.priors import checked_prior
from jaxsterile.neural.simulations import Batch

pytestmark = pytest.mark.slow

NODES = 100


@pytest.fixture(scope="module")
def experiment():
    return js.load("gallium", "karmen")


@pytest.fixture(scope="module")
def exact(experiment):
    return js.posterior(experiment)


def test_evidence_from_shrinking_errors_gets_no_verdict(load, exact):
    minos, point = load("minos"), js.Sterile(100.0, 0.0, 0.15)
    with jax.enable_x64(True):
        at_null, there = (minos.log_likelihood(at) + minos.chi2(at) / 2 for at in (js.NULL, point))
        diagnostics = log_det_gain(minos, point)
    assert diagnostics["log_det_gain"] == pytest.approx(float(there - at_null), abs=1e-3)
    weak, strong = (replace(exact, log_bayes_factor=b, diagnostics=diagnostics) for b in (6, 60))
    assert "no verdict" in str(weak)
    assert strong.summary()["jeffreys"] == "strong evidence for oscillation"
    assert "no verdict" in strong.reweighted("flat_amplitude").summary()["jeffreys"]


def lattice_probability(experiment, prior, holds):
    prior = checked_prior(prior, js.Volume())
    log_ratio, mass = validate_global.on_a_lattice(experiment, prior, NODES)
    return log_ratio, np.sum(mass * holds(prior.lattice(NODES)))


def is_heavy(point):
    return point.dm2 > 10


@pytest.mark.parametrize("prior", ["log_uniform", "flat_amplitude"])
def test_the_quadrature_agrees_with_a_lattice(experiment, exact, prior):
    log_ratio, heavy = lattice_probability(experiment, prior, is_heavy)
    result = exact.reweighted(prior)
    assert result.log_bayes_factor == pytest.approx(log_ratio, abs=0.03)
    assert result.probability(is_heavy) == pytest.approx(heavy, abs=0.015)
    edges, density = result.marginal("umu4")
    below = np.sum((density * np.diff(np.log10(edges)))[:30])
    assert below == pytest.approx(result.probability(lambda p: p.umu4 < edges[30]), abs=0.02)


def test_a_varying_covariance_agrees_with_a_lattice(load):
    miniboone = load("miniboone")
    prior = js.Prior.log_uniform(dm2_range=(0.1, 10), ue4_range=(0.003, 0.3))
    log_ratio, _ = validate_global.on_a_lattice(
        miniboone, checked_prior(prior, miniboone.space), 160
    )
    ours = js.ExactPosterior(miniboone, prior).log_bayes_factor()
    assert ours == pytest.approx(log_ratio, abs=0.02)


def test_the_result_saves_and_draws(exact, tmp_path):
    exact.save(tmp_path / "posterior.h5")
    loaded = js.load_result(tmp_path / "posterior.h5")
    assert loaded.summary() == exact.summary()
    assert set(loaded.to_xarray()) == set(loaded.summary()["map"])
    assert "mu" in js.plots.credible_regions(loaded, plane="mumu").get_xlabel()


def test_smc_agrees(experiment, exact):
    sampled = js.posterior(experiment, method="smc", samples=2000)
    assert sampled.log_bayes_factor == pytest.approx(exact.log_bayes_factor, abs=0.1)
    error = 0.5 / sampled.diagnostics["effective_samples"] ** 0.5
    for holds in (is_heavy, lambda point: point.umu4 > 0.01):
        assert sampled.probability(holds) == pytest.approx(exact.probability(holds), abs=4 * error)


def test_a_network_is_normalised_and_near_the_exact_posterior(experiment, tmp_path):
    js.simulate(experiment, tmp_path / "simulations.h5", 27_000, grid=30)
    js.train(experiment, "npe", epochs=3, width=32).save(tmp_path / "npe.h5")
    npe, exact = js.Estimator.load(tmp_path / "npe.h5"), js.ExactPosterior(experiment)
    nodes = js.Simulations.load(tmp_path / "simulations.h5").read(0, 27_000).log10
    assert len(np.unique(nodes, axis=0)) == 27_000

    tests = Batch.from_prior(experiment, exact.prior, jax.random.key(0), 48)
    truth = point_at(tests.log10, js.Volume())
    assert np.mean(exact.log_prob(truth, tests.data) - npe.log_prob(truth, tests.data)) < 0.3
    # For draws from a normalised q, the mean of p / q is 1.
    drawn = npe.sample(jax.random.key(1), 2048)
    log_weights = exact.log_prob(drawn) - npe.log_prob(drawn)
    assert special.logsumexp(log_weights) - np.log(2048) == pytest.approx(0, abs=0.1)
