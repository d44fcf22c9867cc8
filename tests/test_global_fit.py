"""All experiments together, and the analyses of three parameters beyond `fit`."""

import json

import numpy as np
import pytest
import validate_global
from scipy import optimize, stats

import jaxsterile as js
from jaxsterile.cli import main
from jaxsterile.physics import Plane

BEAM = {"edges_mev": np.linspace(300, 1500, 7), "baseline_m": 600, "resolution_constant": 0.1}


def electrons():
    ratios = [0.97, 0.93, 0.96, 0.99, 0.98, 1.0]
    return js.from_arrays("e", channel="ee", **BEAM, observed=ratios, errors=0.02)


def muons(**more):
    ratios = [1.01, 0.99, 1.0, 1.02, 0.98, 1.0]
    return js.from_arrays("mu", channel="mumu", **BEAM, observed=ratios, errors=0.02, **more)


def appearance(**more):
    given = {"events": 6e4, "background": 100, "observed": [160, 190, 170, 140, 135, 115]}
    return js.from_arrays("mue", channel="mue", **BEAM, **given | more, errors=12)


def lattice():
    """Fine enough for these smooth experiments."""
    mixings = np.r_[0, np.geomspace(0.01, 0.5**0.5, 95)]
    return js.Sterile(*map(np.ravel, np.meshgrid(np.geomspace(0.01, 100, 120), mixings, mixings)))


@pytest.mark.usefixtures("float64")
def test_all_is_the_sum_of_its_independent_groups(load):
    everything, groups = load("all"), [load(name) for name in ("nue", "appearance", "numu")]
    assert sorted(everything.names) == sorted({name for each in groups for name in each.names})
    assert (everything.n_bins, everything.space.parameters) == (1067, ["dm2", "ue4", "umu4"])
    points = js.Sterile(*np.transpose([(1.0, 0, 0), validate_global.BEST_FIT]))
    chi2 = np.asarray(everything.chi2(points))
    np.testing.assert_allclose(chi2, sum(each.chi2(points) for each in groups), atol=1e-6)
    assert chi2[0] - chi2[1] == pytest.approx(17.5, abs=0.1)


@pytest.mark.slow
def test_the_fit_of_all_against_brute_force(load):
    everything = load("all")
    found = js.best_fit(everything)
    assert (found.best.dm2, found.best.ue4, found.best.umu4) == pytest.approx(
        validate_global.BEST_FIT, rel=0.02
    )
    assert found.stand_ins == ["stereo", "katrin", "solar"]
    data = found.data[None]
    brute = validate_global.brute_force_3d.lowest_chi2(everything, data)
    assert found.best.chi2 == pytest.approx(brute[0], abs=0.02)
    assert abs(validate_global.kernel_errors(everything, validate_global.truths(3))).max() < 0.1


@pytest.mark.slow
def test_a_tension_in_three_parameters_against_a_lattice():
    sides = appearance(), js.combine(electrons(), muons())
    joint, points = js.combine(*sides), lattice()
    result = js.tension(*sides, trials=4000, progress=False)
    means = np.asarray(joint.expected(points), float)
    errors = np.sqrt(np.concatenate([np.diag(each.covariance) for each in joint.measurements]))

    def pg(data):
        squares = ((data - means) / errors) ** 2
        left, right = squares[:, :6].sum(axis=1), squares[:, 6:].sum(axis=1)
        return (left + right).min() - left.min() - right.min()

    assert result.degrees_of_freedom == 2 + 3 - 3
    assert result.chi2_pg == pytest.approx(pg(np.asarray(joint.observed)), abs=0.3)
    thrown = [pg(np.asarray(joint.simulate(i, result.joint.point))) for i in range(100)]
    assert stats.ks_2samp(thrown, result.trials.delta_chi2[...]).pvalue > 1e-3
    assert result.trials.failed_fits <= 4
    assert [each.scan.plane.channel for each in result.regions] == ["mue", "mue"]
    assert js.plots.tension_regions(result).collections


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_a_sensitivity_in_three_parameters_against_a_direct_profile():
    joint = js.combine(appearance(), electrons(), muons())
    result = js.sensitivity(joint, level=0.9, trials=256, grid=4, plane="mue", progress=False)
    asimov, row = joint.expected(js.NULL), result.dm2.searchsorted(1.0)

    def profiled(amplitude):
        ue4_squared = np.geomspace(amplitude / 2, 0.5, 400)
        points = js.Sterile(result.dm2[row], ue4_squared**0.5, (amplitude / 4 / ue4_squared) ** 0.5)
        return float(joint.chi2(points, asimov).min())

    # For normal data the median 90% CLs limit is where the Asimov chi2 is 1.645^2.
    limit = optimize.brentq(lambda amplitude: profiled(amplitude) - 1.645**2, 1e-5, 0.1)
    for method, tolerance in (("cls_gaussian", 0.03), ("cls", 0.15)):
        assert result.exclusion(method).upper_limit[row] == pytest.approx(limit, rel=tolerance)
    assert result.exclusion("feldman_cousins").upper_limit[row] > limit
    assert result.exclusion("cls", "observed").upper_limit[row] > 2 * limit
    # The data have a strong signal, which no trials of the points just above it reach.
    assert result.gaussian_cls_factor < 1.15
    assert result.plane == Plane("mue")


@pytest.mark.slow
def test_wilks_takes_sides_that_share_a_pull():
    pulls = {"flux": 0.05}
    joint = js.combine(appearance(pulls=pulls), muons(pulls=pulls))
    study = js.wilks(joint, trials=2000, progress=False)
    assert [each.name for each in study.distributions] == ["global", "appearance", "disappearance"]
    assert "share a pull" in str(study)
    # Each side is thrown and fitted with the pull, as it would be alone.
    alone = js.run_trials(muons(pulls=pulls), trials=2000, seed=1, progress=False)
    assert stats.ks_2samp(study["disappearance"].values, alone.delta_chi2[...]).pvalue > 1e-3


@pytest.mark.slow
def test_the_commands_take_three_parameters(tmp_path):
    effort = ["--trials", "128", "--out"]
    assert main(["tension", "karmen", "danss", *effort, str(tmp_path / "tension")]) == 0
    limits = ["sensitivity", "danss", "karmen", "--plane", "ee", "--grid", "3"]
    assert main([*limits, *effort, str(tmp_path / "limits")]) == 0
    tension, limits = (
        json.loads((tmp_path / name / "summary.json").read_text()) for name in ("tension", "limits")
    )
    assert (tension["dof"], limits["amplitude"]) == (2 + 2 - 3, "sin2_2theta_ee")
