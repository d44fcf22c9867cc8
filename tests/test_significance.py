"""The far tail, and tension."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import stats

import jaxsterile as js
from jaxsterile.cli import main


@pytest.mark.slow
def test_weighted_trials_agree_with_plain_ones_at_3_and_4_sigma():
    gallium = js.load("gallium")
    plain = js.run_trials(gallium, trials=1_500_000)
    for sigma in (3, 4):
        critical = float(plain.critical_values(1 - 2 * stats.norm.sf(sigma)))
        counted = plain.p_value(critical)
        weighted = js.tail_trials(gallium, critical, trials=16_384, seed=1).p_value()
        assert weighted.p_high / weighted.p_low < 1.15
        assert weighted.p == pytest.approx(counted.p, rel=3.5 / counted.k**0.5 + 0.03)


def test_fit_measures_gallium_at_five_sigma(small_fit):
    value = small_fit.p_value
    assert (value.method, value.is_bound) == ("importance sampling", False)
    assert value.p == pytest.approx(2.1e-7, rel=0.15)
    checks = small_fit.tail.checks()
    assert checks["mean_weight"] == pytest.approx(1, abs=4 * checks["mean_weight_error"])


def test_weights_that_fail_their_checks_give_no_p_value(small_fit):
    tail = small_fit.tail
    with pytest.raises(js.InputError, match="effective trials"):
        tail.p_value(3 * tail.target)
    broken = replace(small_fit, tail=replace(tail, log_weights=tail.log_weights + 1))
    assert broken.p_value.is_bound
    assert "not used: the mean weight" in str(broken)


@pytest.mark.slow
def test_tension_against_separate_fits_of_whole_pseudoexperiments(tmp_path):
    assert main(["tension", "danss", "gallium", "--trials", "3000", "--out", str(tmp_path)]) == 0
    summary, result = json.loads((tmp_path / "summary.json").read_text()), js.load_result(tmp_path)
    assert (tmp_path / "regions.png").exists()
    sides = js.load("danss"), js.load("gallium")
    joint = js.combine(*sides)

    # On a grid the joint chi2 is the sum of the sides', so no fit of the kernel's is needed.
    dm2, amplitude = np.meshgrid(np.geomspace(0.01, 100, 500), np.linspace(0, 1, 120) ** 2)
    grid = js.Sterile.from_amplitude(dm2.ravel(), amplitude.ravel())

    def pg(data):
        left, right = (
            np.asarray(side.chi2(grid, data[joint.bins_of(side.names)])) for side in sides
        )
        return (left + right).min() - left.min() - right.min()

    assert summary["chi2_pg"] == pytest.approx(pg(joint.observed), abs=0.15)
    assert summary["dof"] == 2
    assert summary["wilks"]["p"] == pytest.approx(np.exp(-summary["chi2_pg"] / 2))
    thrown = [pg(joint.simulate(jax.random.key(i), result.joint.point)) for i in range(120)]
    assert stats.ks_2samp(thrown, result.trials.delta_chi2[...]).pvalue > 1e-3
    assert summary["trials"]["k"] == np.sum(result.trials.delta_chi2[...] >= summary["chi2_pg"])
