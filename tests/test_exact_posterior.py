import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import validate_posterior
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import jaxsterile as js

AREA = 4 * math.log10(1000 / math.sqrt(2))


def brute_force(experiment, data, dm2_range=(0.01, 100), ue4_range=(0.001, 0.5**0.5), n=(400, 120)):
    """The midpoint rule on an even grid in float64: points, and log-mass in the default prior."""
    edges = [
        np.linspace(*np.log10(ends), k + 1)
        for ends, k in zip((dm2_range, ue4_range), n, strict=True)
    ]
    x, y = ((each[1:] + each[:-1]) / 2 for each in edges)
    with jax.enable_x64(True):
        rows = [experiment.log_likelihood(js.Sterile(10**at, 10**y), data) for at in x]
        ratio = np.array(rows) - float(experiment.log_likelihood(js.NULL, data))
    return js.Sterile(10 ** x[:, None], 10**y), ratio + np.log((x[1] - x[0]) * (y[1] - y[0]) / AREA)


@pytest.fixture(scope="module")
def exact(load):
    return js.ExactPosterior(load("seven"), progress=False)


def test_named_priors_have_their_closed_forms():
    point = js.Sterile(3.0, 0.2)
    assert js.Prior.log_uniform().log_prob(point) == pytest.approx(-math.log(AREA), abs=1e-5)
    flat = js.Prior.flat_amplitude()
    slope = 8 * 0.2**2 * (1 - 2 * 0.2**2) * math.log(10)
    assert flat.log_prob(point) == pytest.approx(math.log(slope / 4), abs=1e-4)
    assert flat.log_prob(js.Sterile(200.0, 0.2)) == -np.inf
    assert (
        stats.kstest(flat.sample(jax.random.key(0), 5000).sin2_2theta_ee, "uniform").pvalue > 1e-3
    )


@settings(max_examples=8)
@given(st.floats(-1.5, 1.5), st.floats(0.05, 2))
def test_a_users_prior_is_normalised_and_sampled(centre, width):
    prior = js.Prior(lambda point: -(((jnp.log10(point.dm2) - centre) / width) ** 2) / 2)
    truth = stats.truncnorm((-2 - centre) / width, (2 - centre) / width, centre, width)
    expected = truth.logpdf(centre) - math.log(AREA / 4)
    assert prior.log_prob(js.Sterile(10**centre, 0.1)) == pytest.approx(expected, abs=1e-3)
    drawn = np.log10(prior.sample(jax.random.key(1), 2000).dm2)
    assert stats.kstest(drawn, truth.cdf).pvalue > 1e-4


def test_priors_are_equal_by_their_values():
    def falling(point):
        return -point.dm2 / scale

    priors = []
    for scale in (1, 30, 1):  # noqa: B007 - `falling` reads it.
        priors.append(js.Prior(falling))
    assert priors[0] == priors[2] != priors[1]


@pytest.mark.slow
def test_real_data_agree_with_brute_force(exact):
    points, log_mass = brute_force(exact.experiment, None)
    assert exact.log_bayes_factor() == pytest.approx(special.logsumexp(log_mass), abs=0.01)
    result = js.posterior(exact.experiment)
    above = special.softmax(log_mass)[points.dm2[:, 0] > 10].sum()
    assert result.probability(lambda point: point.dm2 > 10) == pytest.approx(above, abs=0.002)
    # An independent calculation found about 8, and 98%.
    assert result.log_bayes_factor == pytest.approx(8, abs=1)
    assert above == pytest.approx(0.98, abs=0.01)


@pytest.mark.slow
def test_a_peak_a_thousandth_of_the_prior_wide_is_resolved(exact):
    data = exact.experiment.simulate(jax.random.key(0), js.Sterile(1.3, 0.55))
    drawn = exact.sample(jax.random.key(1), 4000, data)
    assert np.log10(drawn.dm2).std() < 4e-3
    points, log_mass = brute_force(exact.experiment, data, (1.25, 1.35), (0.5, 0.6), (200, 200))
    assert exact.log_bayes_factor(data) == pytest.approx(special.logsumexp(log_mass), abs=0.01)
    marginal = np.cumsum(special.softmax(log_mass).sum(axis=1))
    median = np.interp(0.5, (marginal + np.r_[0, marginal[:-1]]) / 2, points.dm2[:, 0])
    assert np.mean(drawn.dm2 < median) == pytest.approx(0.5, abs=4 * 0.5 / math.sqrt(4000))
    row, column = np.unravel_index(log_mass.argmax(), log_mass.shape)
    node = js.Sterile(points.dm2[row, 0], points.ue4[column])
    assert exact.log_prob(exact.map(data), data) > exact.log_prob(node, data) - 0.005


@pytest.mark.slow
def test_doubling_the_resolution_changes_little(exact):
    assert validate_posterior.change_on_doubling(exact.experiment, 60).mean() < 0.01


@pytest.mark.slow
def test_ranks_of_the_truth_are_uniform(exact):
    assert min(validate_posterior.rank_p_values(exact, 400, draws=39).values()) > 1e-3


def test_a_data_set_does_not_depend_on_its_batch(exact):
    _, data = validate_posterior.prior_simulations(exact.experiment, exact.prior, 6)
    together = exact.log_evidence(data.reshape(2, 3, -1))
    assert together[1, 1] == pytest.approx(exact.log_evidence(data[4]), abs=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: js.posterior(e, method="mcmc"), "unknown method"),
        (lambda e: js.posterior(e, prior="flat"), "unknown prior"),
        (lambda e: js.posterior(e, model=lambda: None), "needs the method 'nuts'"),
        (lambda e: js.posterior(e, np.ones((2, 6))), "one array"),
        (lambda e: js.Prior.log_uniform(dm2_range=(1, 2000)), "dm2_range must rise"),
        (
            lambda e: js.posterior(e, prior=js.Prior.log_uniform((1, 1000))),
            "wider range with within",
        ),
        (lambda e: js.Prior.log_uniform(dm2_range=(1, 1)), r"within\(dm2=1\)"),
        (lambda e: js.Prior.log_uniform(sigma_x_fm=(10, 20)), "sigma_x_fm_range"),
        (lambda e: js.Prior(lambda p: -p.sigma_x_fm).sample(0, 1), "chart=experiment.space"),
        (lambda e: js.posterior(e.within(dm2=1, ue4=0.3)), "needs a free parameter"),
        (lambda e: js.posterior(e, prior=js.Prior(lambda p: jnp.log(p.dm2 - 1))), "never NaN"),
        (
            lambda e: js.ExactPosterior(e).log_prob(js.Sterile(np.ones(3), 0.1), np.ones((2, 6))),
            "match",
        ),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(js.InputError, match=message):
        call(js.load("gallium"))
