import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxsterile as js
from jaxsterile.cli import main

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("level", [0.68, 0.9, 0.95, 0.99])
def test_a_region_holds_its_share_of_the_draws(small_posterior, level):
    density, draws = small_posterior.density, small_posterior.draws
    cell = (
        density.dm2_edges.searchsorted(draws.dm2) - 1,
        density.mixing_edges.searchsorted(draws.ue4) - 1,
    )
    error = np.sqrt(level * (1 - level) / draws.dm2.size)
    assert small_posterior.region(level)[cell].mean() == pytest.approx(level, abs=4 * error)


@pytest.mark.parametrize("parameter", ["dm2", "ue4", "sin2_2theta_ee"])
def test_marginals_and_quantiles_agree(small_posterior, parameter):
    edges, density = small_posterior.marginal(parameter)
    below = np.r_[0, np.cumsum(density * np.diff(np.log10(edges)))]
    shares = [0.05, 0.5, 0.95]
    quantiles = small_posterior.quantiles(parameter, shares)
    np.testing.assert_allclose(np.interp(quantiles, edges, below), shares, atol=0.004)


@pytest.mark.slow
def test_reweighting_equals_computing_afresh(small_posterior):
    afresh = js.posterior(js.load("gallium"), prior="flat_amplitude")
    reweighted = small_posterior.reweighted("flat_amplitude")
    assert reweighted.log_bayes_factor == pytest.approx(afresh.log_bayes_factor, abs=0.005)
    np.testing.assert_allclose(reweighted.quantiles("ue4"), afresh.quantiles("ue4"), rtol=0.003)
    assert "flat_amplitude" in str(reweighted)
    with pytest.raises(js.InputError, match="effective samples remain"):
        small_posterior.reweighted(js.Prior.log_uniform(dm2_range=(0.01, 0.02)))
    with pytest.raises(js.InputError, match="allows points"):
        small_posterior.reweighted(js.Prior.log_uniform(ue4_range=(1e-5, 0.7)))


def test_predictive_p_value_is_that_of_thrown_replicas(small_posterior):
    best, points = js.load("best"), small_posterior.draws.point
    replicas = best.simulate(jax.random.key(0), points)
    thrown = np.mean(best.chi2(points, replicas) > best.chi2(points))
    error = 0.5 / np.sqrt(points.dm2.size)
    assert small_posterior.predictive_p_values["best"] == pytest.approx(thrown, abs=4 * error)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_command_writes_a_result_that_arviz_opens(small_posterior, tmp_path, capsys):
    import arviz

    command = ["posterior", "gallium", "--out", str(tmp_path)]
    assert main(command) == 0
    assert "strong evidence for oscillation" in capsys.readouterr().out
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert small_posterior.summary()["map"] == summary["map"]
    assert list(summary["dm2_quantiles"]) == ["0.05", "0.25", "0.5", "0.75", "0.95"]
    assert js.load_result(tmp_path / "result.h5").summary() == small_posterior.summary()
    samples = arviz.from_netcdf(tmp_path / "samples.nc")
    np.testing.assert_array_equal(samples.posterior["dm2"], small_posterior.draws.dm2)
    assert main([*command, "--prior", "flat_amplitude"]) == 2


def test_format_1_opens():
    result = js.Posterior.load(FIXTURES / "posterior_v1.h5")
    assert result.provenance.names == ["sage_gallex", "best"]
    assert result.summary()["map"]["sin2_2theta_ee"] == pytest.approx(0.34, abs=0.05)
    assert result.density.mass[result.region(0.9)].sum() == pytest.approx(0.9, abs=0.02)
    assert result.nuisances[0].values.shape == result.draws.dm2.shape
