import numpy as np
import numpyro
import pytest
from numpyro.distributions import Normal
from validate_posterior import island_edges, island_probabilities

import jaxsterile as js
from jaxsterile.bayesian.chains import Chains, faults


@pytest.mark.parametrize("method", ["nuts", "smc"])
def test_sampler_weighs_the_islands_as_the_quadrature_does(method, small_posterior):
    result = js.posterior(js.load("gallium"), method=method, progress=False)
    edges = island_edges(small_posterior)
    assert len(edges) > 3
    exact = island_probabilities(small_posterior, edges)
    np.testing.assert_allclose(island_probabilities(result, edges), exact, atol=0.03)
    assert result.diagnostics["effective_samples"] >= 4000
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


def test_chains_that_disagree_are_no_result(monkeypatch):
    noise = np.random.default_rng(0).normal(size=(2, 4, 2000))
    mixed = Chains({"log10_dm2": noise[0], "log10_ue4": noise[1]}, 0, 8000)
    assert not faults(mixed.diagnostics(), 4000)
    assert "diverged" in faults(mixed._replace(divergences=200).diagnostics(), 4000)[0]
    noise[0, 0] += 1
    monkeypatch.setattr("jaxsterile.bayesian.nuts.run_nuts", lambda *_: mixed)
    with pytest.raises(js.ConvergenceError, match="R-hat"):
        js.posterior(js.load("gallium"), method="nuts")
