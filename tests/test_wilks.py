import json

import jax
import numpy as np
import pytest
import toy_brute_force
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxsterile as js
from jaxsterile.cli import main
from jaxsterile.frequentist import WilksPValue
from jaxsterile.kernel import compile_kernel
from jaxsterile.kernel.chart import Chart
from jaxsterile.kernel.searching import fit_each

TRIALS = 4000
KS_LIMIT = 1.95 / TRIALS**0.5  # Exceeded once in a thousand.


@pytest.mark.slow
def test_the_linear_toy_follows_wilks(tmp_path):
    assert main(["wilks", "--toy", "Linear", "--trials", str(TRIALS), "--out", str(tmp_path)]) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    for name, dof in {"global": 2, "appearance": 1, "disappearance": 2, "pg": 1}.items():
        assert summary[name]["wilks_critical_90"] == pytest.approx(stats.chi2.ppf(0.9, dof))
        assert summary[name]["ks_distance"] < KS_LIMIT
        assert (tmp_path / f"distribution_{name}.png").exists()
    assert summary["failed_fits"] == 0


@pytest.mark.slow
def test_the_oscillatory_toy_does_not_and_its_minima_are_the_global_ones():
    toy, generator = js.toy("oscillatory"), np.random.default_rng(0)
    mixings = np.exp(generator.uniform(np.log(0.003), 0, (2, TRIALS)))
    mixings *= (np.arange(TRIALS) < 8) / np.maximum(mixings.sum(axis=0), 1)
    points = js.Sterile(np.exp(generator.uniform(-2, 4.6, TRIALS)), *mixings**0.5)
    data = np.asarray(toy.simulate(jax.random.key(0), points), float)
    fits, tested = fit_each(compile_kernel(toy), data, points)
    delta_chi2, best, converged = tested.objective - fits.objective, fits.point, fits.converged
    assert converged.all()
    # The paper reads "approximately 9.5" off a plot. The Monte Carlo error here is 0.12.
    assert np.quantile(delta_chi2[8:], 0.9) == pytest.approx(9.5, abs=0.6)
    assert stats.kstest(delta_chi2[8:], stats.chi2(3).cdf).statistic > 5 * KS_LIMIT
    for i in range(12):
        tested = toy_brute_force.chi2(data[i], points.dm2[i], *mixings[:, i])
        reached = toy_brute_force.chi2(data[i], best.dm2[i], best.ue4[i] ** 2, best.umu4[i] ** 2)
        assert delta_chi2[i] == pytest.approx(tested - reached, abs=0.03)
        assert reached < toy_brute_force.lowest_chi2(data[i]) + 0.03


@given(st.floats(0, 1), st.floats(0, 1), st.sampled_from([(0, 1), (0.05, 0.9), (0, 0.3)]))
def test_a_fits_coordinates_cover_what_unitarity_leaves_and_no_more(p, q, ends):
    chart = Chart(js.toy("oscillatory").within(ue4=ends, umu4=ends).space, (0.0, 0.01, 0.01))
    low, high = chart.bounds
    point = chart.point(low + np.array([0.5, p, q]) * (high - low))
    assert point.ue4**2 + point.umu4**2 <= 1 + 1e-9
    assert (
        ends[0] - 1e-9 <= min(point.ue4, point.umu4) <= max(point.ue4, point.umu4) <= ends[1] + 1e-9
    )
    if q == 1:
        assert point.umu4 == pytest.approx(min(ends[1], abs(1 - point.ue4**2) ** 0.5), abs=1e-5)


def test_toys_have_no_data_and_a_model_of_their_own():
    with pytest.raises(js.InputError, match="no observed data for linear_ee"):
        js.best_fit(js.toy("linear"))
    with pytest.raises(js.InputError, match="different models"):
        js.combine(js.toy("linear"), js.load("best"))


def test_wilks_coverage_is_the_share_of_trials_within_its_value():
    study = js.wilks(js.load("gallium"), trials=TRIALS, grid=4)
    assert [each.name for each in study.distributions] == ["global"]
    trials = np.asarray(study.across_plane.trials.delta_chi2)
    np.testing.assert_allclose(study.coverage(0.9), np.mean(trials <= 4.60517, axis=-1))
    figures = study.summary()["global"]
    assert stats.chi2.ppf(0.9, figures["effective_dof"]) == pytest.approx(figures["critical_90"])
    assert js.plots.wilks_coverage(study).collections


@given(st.floats(0, 5000), st.integers(1, 3))
def test_wilks_sigma_is_right_even_where_p_underflows(delta_chi2, dof):
    sigma = WilksPValue.of(delta_chi2, dof).sigma
    assert sigma <= delta_chi2**0.5 + 1e-3
    if dof == 1:
        assert sigma == pytest.approx(delta_chi2**0.5, abs=1e-3)
