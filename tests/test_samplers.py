import jax
import numpy as np
import numpyro
import pytest
from numpyro.distributions import Normal
from scipy import signal
from validate_posterior import island_edges, island_probabilities

import jaxsterile as js
from jaxsterile.bayesian.chains import Chains, checks_after, faults


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nuts", "smc"])
def test_sampler_weighs_the_islands_as_the_quadrature_does(method, small_posterior):
    result = js.posterior(js.load("gallium"), method=method, progress=False)
    edges = island_edges(small_posterior)
    assert len(edges) > 3
    exact = island_probabilities(small_posterior, edges)
    np.testing.assert_allclose(island_probabilities(result, edges), exact, atol=0.03)
    assert result.diagnostics["effective_samples"] >= 4000
    assert result.diagnostics["effective_samples_tail"] >= 400
    if method == "smc":
        assert result.log_bayes_factor == pytest.approx(small_posterior.log_bayes_factor, abs=0.2)
        return

    # Given the point, the one pull has a normal posterior in closed form.
    (pull,) = result.nuisances
    gallium, draws = js.load("gallium"), small_posterior.draws
    expected = np.asarray(gallium.expected(draws.point))
    mean = (np.asarray(gallium.fitted(draws.point))[..., 0] / expected[..., 0] - 1).mean() / 0.028
    assert pull.values.mean() == pytest.approx(mean, abs=4 * pull.values.std() / np.sqrt(1000))
    assert result.log_bayes_factor is None
    assert js.plots.nuisances(result).get_yticklabels()[0].get_text() == pull.name


@pytest.mark.slow
def test_a_users_model_adds_data_and_parameters():
    gallium = js.load("gallium")

    def with_a_mass_measurement():
        point = js.bayesian.model(gallium)
        offset = numpyro.sample("offset", Normal(0, 3))
        numpyro.sample("measured", Normal(point.dm2 + offset, 4), obs=30.0)

    for other in ({"data": np.ones(6)}, {"prior": "flat_amplitude"}):
        with pytest.raises(js.InputError, match="the same"):
            js.posterior(gallium, method="nuts", model=with_a_mass_measurement, **other)
    result = js.posterior(gallium, method="nuts", model=with_a_mass_measurement, progress=False)
    equivalent = js.posterior(gallium, prior=js.Prior(lambda p: -((p.dm2 - 30) ** 2) / 50))
    median = equivalent.quantiles("dm2", 0.5)
    assert result.probability(lambda point: point.dm2 < median) == pytest.approx(0.5, abs=0.035)
    assert "offset" in result.to_xarray()


def autoregressive(correlation, seed):
    """Four stationary chains of 2,000 draws."""
    noise = np.random.default_rng(seed).normal(size=(4, 3000))
    return signal.lfilter([1], [1, -correlation], noise)[:, 1000:]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_diagnostics_are_arvizs():
    import arviz

    draws = {
        "narrow": 1 + 1e-9 * autoregressive(0.5, 0),  # In float32 these are all equal.
        "skewed": np.exp(autoregressive(0.2, 1)),
        "slow": autoregressive(0.9, 2) + np.array([[0], [0], [0], [0.3]]),
    }
    with jax.enable_x64(False):
        ours = Chains(draws, 0, 8000).diagnostics()
    bulk = [arviz.ess(each, method="bulk") for each in draws.values()]
    tail = [arviz.ess(each, method="tail") for each in draws.values()]
    assert ours["r_hat"] == pytest.approx(max(map(arviz.rhat, draws.values())), abs=1e-9)
    assert ours["effective_samples"] == pytest.approx(min(bulk[:2]), rel=0.01)
    assert ours["effective_samples"] == pytest.approx(8000 * (1 - 0.5) / (1 + 0.5), rel=0.15)
    assert ours["effective_samples_all_parameters"] == pytest.approx(min(bulk), rel=0.01)
    assert ours["effective_samples_tail"] == pytest.approx(min(tail), rel=0.01)


def test_chains_that_stick_in_a_tail_fall_short_there_alone():
    draws = autoregressive(0, 0)
    draws[:, 500:545] += 10
    draws[:, 1500:1545] += 10
    (fault,) = faults(Chains({"sticky": draws}, 0, 8000).diagnostics(), 400)
    assert "slowest tail" in fault


@pytest.mark.parametrize("value", [0.0, np.nan])
def test_a_parameter_that_is_stuck_or_undefined_falls_short(value):
    draws = {"good": autoregressive(0, 0), "bad": np.full((4, 2000), value)}
    assert "R-hat is nan" in faults(Chains(draws, 0, 8000).diagnostics(), 400)[0]


def test_a_long_run_compiles_its_diagnostics_few_times():
    rounds = list(checks_after(200_000, 4_000_000, 800))
    assert (rounds[0], rounds[-1]) == (250, 5000)
    assert len(rounds) <= 15

    compiled = []

    def listen(event, *_, **__):
        compiled.append(event.endswith("backend_compile_duration"))

    Chains({"first": autoregressive(0, 0)}, 0, 8000).diagnostics()
    jax.monitoring.register_event_duration_secs_listener(listen)
    Chains({name: autoregressive(0.1, 1) for name in "abcde"}, 0, 8000).diagnostics()
    jax.monitoring.unregister_event_duration_listener(listen)
    assert not any(compiled)


def test_chains_that_disagree_are_no_result(monkeypatch):
    noise = np.random.default_rng(0).normal(size=(2, 4, 2000))
    mixed = Chains({"log10_dm2": noise[0], "log10_ue4": noise[1]}, 0, 8000)
    assert not faults(mixed.diagnostics(), 4000)
    assert "diverged" in faults(mixed._replace(divergences=200).diagnostics(), 4000)[0]
    noise[0, 0] += 1
    monkeypatch.setattr("jaxsterile.bayesian.nuts.run_nuts", lambda *_: mixed)
    with pytest.raises(js.ConvergenceError, match="R-hat"):
        js.posterior(js.load("gallium"), method="nuts")
