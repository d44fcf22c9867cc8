import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

import jaxsterile as js
from jaxsterile.cli import main
from jaxsterile.cosmology import Cosmology, MassLikelihood, data_sets, marginal
from jaxsterile.cosmology.catalogue.planck import plik_lite
from jaxsterile.cosmology.emulator import heaviest_ev
from jaxsterile.cosmology.theory import AT_EVERY_MULTIPOLE, MULTIPOLES
from jaxsterile.experiments.files import Release

pytestmark = pytest.mark.usefixtures("float64")
PLANCK_BEST_FIT = Cosmology(0.02237737, 0.1201035, 1.04092, 0.05430138, 3.044726, 0.9658923)


@pytest.fixture(scope="module")
def data(need_release):
    def load(*names, **options):
        for entry in data_sets.resolve(*names):
            if entry.release:
                need_release(entry.release)
        return data_sets.load(*names, **options)

    return load


@pytest.fixture(scope="module")
def spectra(need_release):
    def read(release, names):
        need_release(release)
        (file,) = Release.named(release).sha256
        _, *columns = np.loadtxt(Release.named(release).directory / file)[: len(MULTIPOLES)].T
        return {n: np.resize(c, len(MULTIPOLES)) for n, c in zip(names, columns, strict=True)}

    return read


def test_plik_lite_and_the_gaussian_bins_give_their_authors_values(data, spectra):
    theory = spectra("test_spectra_high_ell", ("tt", "te", "ee"))
    data("plik_2018"), data("plik_2015_tt")
    for year, count, log_likelihood in (
        (2018, 3, -291.33481235),
        (2015, 3, -280.93881256),
        (2015, 1, -102.34403873),
    ):
        plik = plik_lite(year, count, AT_EVERY_MULTIPOLE, calibration_error=0.0)
        assert plik.chi2(theory, None) == pytest.approx(-2 * log_likelihood, abs=1e-6)
    for year, log_likelihood in ((2018, -2.62105), (2015, -2.25176)):
        bins = data(f"low_ell_{year}_tt", sampling=AT_EVERY_MULTIPOLE)
        assert bins.chi2(theory, None) == pytest.approx(-2 * log_likelihood, abs=1e-4)


def test_the_log_normal_bins_give_their_authors_values(data, spectra):
    theory = spectra("test_spectra_low_ell", ("tt", "ee"))
    theory = {name: c * MULTIPOLES * (MULTIPOLES + 1) / (2 * np.pi) for name, c in theory.items()}
    (bins,) = data("low_ell_2018", sampling=AT_EVERY_MULTIPOLE).parts
    log_peak = bins.sigma**2 / 2 - bins.mu - np.log(bins.sigma * np.sqrt(2 * np.pi))
    terms = log_peak - np.asarray(bins.residuals(theory, None)) ** 2 / 2
    assert (terms[:2].sum(), terms[2:].sum()) == pytest.approx(
        (-11.6608015153, 9.6562351516), abs=1e-7
    )


def test_the_emulator_gives_plancks_own_best_fit(data, spectra):
    published = spectra("planck_best_fit", ("tt", "te", "ee", "bb", "pp"))
    assert data("lensing_2018", sampling=AT_EVERY_MULTIPOLE).chi2(published, None) == pytest.approx(
        9.07, abs=0.01
    )
    theory = js.cosmology.emulate(PLANCK_BEST_FIT)
    # Planck ran an older CAMB, with another model of nonlinear lensing.
    np.testing.assert_allclose(theory["tt"], published["tt"], rtol=5e-3)
    assert (theory["hubble"][0], theory["r_drag_mpc"]) == pytest.approx((67.322, 147.055), abs=0.03)
    for name, chi2 in {
        "plik_2018": 584.2,
        "boss_dr12": 5.76,
        "desi_dr2": 31.06,
        "boss_dr11": 1.37 + 2.54,
    }.items():
        data(name)
        assert js.cosmology.load(name).chi2(PLANCK_BEST_FIT) == pytest.approx(chi2, abs=0.4)


def test_bicep2_finds_its_published_r(data):
    data("bicep2")
    r = np.linspace(0, 0.4, 81)
    chi2 = jax.vmap(lambda r: js.cosmology.load("bicep2").chi2(PLANCK_BEST_FIT._replace(r=r)))(r)
    assert r[chi2.argmin()] == pytest.approx(0.20, abs=0.01)
    assert (chi2.min(), chi2[0] - chi2.min()) == pytest.approx((7.30, 46.7), abs=0.1)


def test_the_emulator_against_held_out_runs_of_camb(data):
    runs = np.load(Path(__file__).parent / "fixtures" / "camb_held_out.npy")
    data("set3"), data("current")
    points, (set3, current) = Cosmology(*runs[:, :9].T), runs[:, 9:].T
    for name, chi2 in (("set3", set3), ("current", current)):
        assert np.quantile(abs(jax.vmap(js.cosmology.load(name).chi2)(points) - chi2), 0.95) < 0.5


def test_no_sterile_state_is_nested_and_the_region_is_guarded():
    tt = js.cosmology.emulate(Cosmology())["tt"]
    faint = js.cosmology.emulate(Cosmology(delta_n_eff=1e-9, m_eff_ev=1e-9))["tt"]
    np.testing.assert_allclose(faint, tt, rtol=1e-8)
    for fields, message in (
        ({"delta_n_eff": 2.5}, "delta_n_eff from 0 to 2"),
        ({"delta_n_eff": 0.01, "m_eff_ev": 1.0}, "thermal mass"),
        ({"omega_c": 0.2}, "six standard parameters"),
    ):
        with pytest.raises(js.InputError, match=message):
            js.cosmology.emulate(Cosmology(**fields))
    chi2 = jax.jit(
        jax.value_and_grad(lambda x: js.cosmology.load("hst").chi2(Cosmology(omega_c=x)))
    )
    assert np.isnan(chi2(0.2)[0])
    assert chi2(0.12)[1] == pytest.approx(float(chi2(0.1201)[0] - chi2(0.1199)[0]) / 2e-4, rel=1e-3)


def test_the_shipped_table_is_what_the_data_give_far_into_the_tail(data):
    data("planck2018")
    table, uniform = (
        js.cosmology.marginal_likelihood("planck2018"),
        np.random.default_rng(0).uniform(size=(2000, 7)),
    )
    masses, likelihood = np.array([0.3, 1.4]), js.cosmology.load("planck2018")
    null, tail = (
        marginal._integrals(likelihood, masses * x, 0.83 * x, uniform)[0] for x in (0.0, 1.0)
    )
    assert tail[1] - null[1] < -30
    np.testing.assert_allclose(table.at_effective_mass(masses, 0.83), tail - null, atol=0.1)
    limits = table.limits()
    assert 3.25 < limits["n_eff"] < 3.37
    assert 0.50 < limits["m_eff"] < 0.75


def test_nuts_agrees_with_the_table(data):
    data("set3")
    sampled, table = (
        js.cosmology.posterior("set3", samples=400),
        js.cosmology.marginal_likelihood("set3"),
    )
    error = np.sqrt(0.25 / sampled.diagnostics["effective_samples"])
    for level in (0.16, 0.5, 0.84):
        limits = table.limits(level)
        assert np.mean(sampled.draws["m_eff_ev"] < limits["m_eff"]) == pytest.approx(
            level, abs=4 * error
        )
        assert np.mean(sampled.draws["delta_n_eff"] + 3.046 < limits["n_eff"]) == pytest.approx(
            level, abs=4 * error
        )


@pytest.mark.parametrize("name", ["set1", "set2"])
def test_the_papers_sets_disfavour_a_thermal_state_most(name):
    table = js.cosmology.marginal_likelihood(name)
    thermal, dw = (
        js.cosmology.compare(table, scenario=s).log_bayes_factor for s in ("thermal", "dw")
    )
    assert (np.diff(thermal[30:]) < 0).all()
    assert (dw[20:-1] > thermal[20:-1]).all()
    assert thermal[-1] == pytest.approx(dw[-1])
    assert thermal[-1] < -5


@given(st.floats(0.3, 20), st.sampled_from([10, 50, 100]))
def test_both_tests_have_their_closed_forms(slope, index):
    shipped = js.cosmology.marginal_likelihood()
    m_eff = shipped.shares * heaviest_ev(shipped.delta_n_eff)[:, None]
    test = js.cosmology.compare(replace(shipped, log_likelihood=-slope * m_eff), scenario="dw")
    rate = slope * test.delta_n_eff[index]
    mean = integrate.quad(lambda m: np.exp(-rate * (m - 0.86)), 0.86, 1.57)[0] / 0.71
    assert test.log_bayes_factor[index] == pytest.approx(np.log(mean) - 0.86 * rate, abs=0.01)
    assert test.consistency_delta_chi2[index] == pytest.approx(2 * 0.86 * rate, abs=0.02)


def test_a_users_table_and_what_lies_outside_the_emulator(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("JAXSTERILE_DATA", str(tmp_path / "empty"))
    (table := tmp_path / "mine.csv").write_text("Flat\nM_S [eV];Likelihood\n1;0,5\n5;0,5\n")
    assert main(["cosmology", "--data", "set2", "--sbl", str(table), "--out", str(tmp_path)]) == 0
    printed, summary = capsys.readouterr().out, json.loads((tmp_path / "summary.json").read_text())
    assert "attributed to Galactic dust" in printed
    assert "50.0% of the short-baseline posterior lies outside" in printed
    assert summary["outside_share"][-1] == pytest.approx(0.5, abs=1e-3)
    assert js.load_result(tmp_path).summary()["log_bayes_factor"] == summary["log_bayes_factor"]
    table.write_text("mass,value\n1,2\n")
    with pytest.raises(js.InputError, match="one column named m_s or dm2"):
        MassLikelihood.read(table)


def test_a_fit_of_ours_gives_its_likelihood_in_the_mass(small_posterior):
    own = MassLikelihood.of(js.load("gallium"))
    heavy = np.exp(own.log_posterior)[own.m_s_ev > 3].sum()
    nodes = small_posterior.nodes  # Log-uniform in dm2, so a flat prior in the mass weighs by it.
    assert heavy == pytest.approx(
        np.average(nodes.dm2 > 9, weights=nodes.weight * nodes.dm2**0.5), abs=0.01
    )


def test_data_that_overlap_are_refused():
    with pytest.raises(js.InputError, match="both measure BAO"):
        js.cosmology.marginal_likelihood("current+boss_dr12")
