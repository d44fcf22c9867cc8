"""Tensions beyond the reach of plain trials."""

import json

import numpy as np
import pytest
from scipy import stats

import jaxsterile as js
from jaxsterile.cli import main
from jaxsterile.frequentist.sides import Sides, side_trials
from jaxsterile.frequentist.tension_tail import weighted_side_trials
from jaxsterile.frequentist.trials import Campaign
from jaxsterile.runs.runner import Runner

pytestmark = pytest.mark.slow


def rate(name, observed, error):
    """One bin that sees only the averaged deficit."""
    beam = {"edges_mev": [2, 8], "baseline_m": 500, "resolution_constant": 0.1}
    found = js.from_arrays(name, channel="ee", **beam, observed=[observed], errors=error)
    return found.within(dm2=10.0)


def test_two_rates_disagree_as_two_normal_numbers_do(tmp_path):
    sides = rate("low", 0.72, 0.01), rate("high", 0.828, 0.015)
    result = js.tension(*sides, trials=1000, progress=False, store=tmp_path)
    sigmas = 0.108 / np.hypot(0.01, 0.015)
    assert result.chi2_pg == pytest.approx(sigmas**2, abs=0.01)
    value = result.p_value
    assert (value.method, result.trials.p_value(result.chi2_pg).k) == ("importance sampling", 0)
    error = result.tail.checks()["effective_trials"] ** -0.5
    assert error < 0.05
    assert value.p == pytest.approx(2 * stats.norm.sf(sigmas), rel=4 * error)
    assert "effective trials" in str(result)

    again = js.tension(*sides, trials=1000, progress=False, store=tmp_path)
    result.save(tmp_path / "tension.h5")
    assert again.p_value == js.load_result(tmp_path / "tension.h5").p_value == value


@pytest.mark.parametrize(
    ("name", "point", "p", "trials"),
    [
        ("danss", js.Sterile(1.34, 0.13), 1e-3, 32_768),
        ("karmen", js.Sterile(1.3, 0.3, 0.06), 1e-2, 8192),  # Counts, and three parameters.
    ],
)
def test_weighted_trials_agree_with_plain_ones_where_masses_are_searched(name, point, p, trials):
    joint = js.load(name, "gallium")
    sides = Sides.of(joint.part(name), joint.part(["sage_gallex", "best"]), joint)
    campaign = Campaign(Runner(progress=False), 0)
    plain = side_trials(campaign, sides, point, round(200 / p)).pg
    critical = float(plain.critical_values(1 - p))
    weighted = weighted_side_trials(campaign, sides, point, critical, trials)
    error = (1 / 200 + 1 / weighted.checks()["effective_trials"]) ** 0.5
    assert weighted.p_value().p == pytest.approx(p, rel=3.5 * error)


def test_the_command_measures_gallium_against_the_sun(tmp_path):
    assert main(["tension", "gallium", "solar", "--trials", "500", "--out", str(tmp_path)]) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["dof"], summary["trials"]["method"]) == (1, "importance sampling")
    assert not summary["importance_sampling"]["faults"]
    assert summary["trials"]["sigma"] == pytest.approx(summary["wilks"]["sigma"], abs=0.4)
