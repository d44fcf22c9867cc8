import json
import re
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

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


@pytest.mark.slow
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


@pytest.mark.slow
def test_bicep2_finds_its_published_r(data):
    data("bicep2")
    r = np.linspace(0, 0.4, 81)
    chi2 = jax.vmap(lambda r: js.cosmology.load("bicep2").chi2(PLANCK_BEST_FIT._replace(r=r)))(r)
    assert r[chi2.argmin()] == pytest.approx(0.20, abs=0.01)
    assert (chi2.min(), chi2[0] - chi2.min()) == pytest.approx((7.30, 46.7), abs=0.1)


@pytest.mark.parametrize(
    ("name", "column"), [("current", 10), pytest.param("set3", 9, marks=pytest.mark.slow)]
)
def test_the_emulator_against_held_out_runs_of_camb_in_both_precisions(data, name, column):
    runs = np.load(Path(__file__).parent / "fixtures" / "camb_held_out.npy")
    data(name)
    points = Cosmology(*runs[:, :9].T)
    chi2 = jax.vmap(js.cosmology.load(name).chi2)
    double = np.asarray(chi2(points))
    assert np.quantile(abs(double - runs[:, column]), 0.95) < 0.5
    with jax.enable_x64(False):
        single = np.asarray(chi2(points))
    assert single.dtype == np.float32
    np.testing.assert_allclose(single, double, atol=0.05, rtol=0)


def hst_chi2(omega_c):
    return js.cosmology.load("hst").chi2(Cosmology(omega_c=omega_c))


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(hst_chi2, id="chi2"),
        *(
            pytest.param(call, id=name, marks=pytest.mark.slow)
            for name, call in {
                "emulate": lambda omega_c: js.cosmology.emulate(Cosmology(omega_c=omega_c))["tt"],
                "jit": jax.jit(hst_chi2),
                "grad": jax.grad(hst_chi2),
                "vmap": lambda omega_c: jax.vmap(hst_chi2)(np.full(2, omega_c)),
            }.items()
        ),
    ],
)
@pytest.mark.parametrize("starts_in_x64", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_precision_may_be_switched(call, starts_in_x64):
    if starts_in_x64:
        jax.clear_caches()  # The other order has been traced already.
    values = {}
    for x64 in (starts_in_x64, not starts_in_x64, starts_in_x64):
        with jax.enable_x64(x64):
            values[x64] = np.asarray(call(0.12))
    assert values[False].dtype == np.float32
    assert values[True].dtype == np.float64
    np.testing.assert_allclose(values[False], values[True], rtol=1e-3)


def test_a_fixed_point_is_checked_within_a_callers_jit():
    assert jax.jit(lambda scale: scale * hst_chi2(0.12))(2.0) == pytest.approx(2 * hst_chi2(0.12))
    with pytest.raises(js.InputError, match="six standard parameters"):
        jax.jit(lambda scale: scale * hst_chi2(0.2))(2.0)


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


@pytest.mark.slow
def test_a_traced_point_has_a_gradient_or_is_nan():
    chi2 = jax.jit(jax.value_and_grad(hst_chi2))
    assert np.isnan(chi2(0.2)[0])
    assert chi2(0.12)[1] == pytest.approx(float(chi2(0.1201)[0] - chi2(0.1199)[0]) / 2e-4, rel=1e-3)


@pytest.mark.slow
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


@pytest.mark.slow
def test_nuts_agrees_with_the_table(data):
    data("set3")
    sampled, table = (
        js.cosmology.posterior(["set3"], samples=4e2),
        js.cosmology.marginal_likelihood("set3"),
    )
    assert sampled.diagnostics["effective_samples_tail"] >= 400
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


@settings(max_examples=10)
@given(st.floats(0.3, 20), st.sampled_from([10, 50, 100]))
def test_both_tests_have_their_closed_forms(slope, index):
    shipped = js.cosmology.marginal_likelihood()
    m_eff = shipped.shares * heaviest_ev(shipped.delta_n_eff)[:, None]
    test = js.cosmology.compare(replace(shipped, log_likelihood=-slope * m_eff), scenario="dw")
    rate = slope * test.delta_n_eff[index]
    mean = integrate.quad(lambda m: np.exp(-rate * (m - 0.86)), 0.86, 1.57)[0] / 0.71
    assert test.log_bayes_factor[index] == pytest.approx(np.log(mean) - 0.86 * rate, abs=0.01)
    assert test.consistency_delta_chi2[index] == pytest.approx(2 * 0.86 * rate, abs=0.02)
    masses = test.carrying_masses
    np.testing.assert_allclose(
        [masses.low_ev[index], masses.median_ev[index], masses.high_ev[index]],
        stats.truncexpon(0.71 * rate, 0.86, 1 / rate).ppf([0.05, 0.5, 0.95]),
        atol=1e-3,
    )
    assert masses.shared_mass_ev[index] == pytest.approx(0.86, abs=1e-3)
    assert not test.no_signal_ranges


def test_light_masses_without_a_signal_take_over_as_delta_n_eff_grows():
    """Cosmology falls as exp(-20 m Delta N_eff). A signal gains 20 in chi2 from 1 to 2 eV."""
    shipped = js.cosmology.marginal_likelihood()
    m_eff = shipped.shares * heaviest_ev(shipped.delta_n_eff)[:, None]
    step = MassLikelihood(np.linspace(0, 2, 2001), np.repeat([-10, 0], 1000), ())
    test = js.cosmology.compare(replace(shipped, log_likelihood=-20 * m_eff), step, "dw")
    # The signal's part of the integral is exp(10 - 20 Delta N_eff) times that of the light masses.
    light_share = 1 / (1 + np.exp(10 - 20 * test.delta_n_eff))
    masses = test.carrying_masses
    np.testing.assert_allclose(masses.no_signal_share, light_share, atol=2e-3)
    np.testing.assert_allclose(masses.short_baseline_delta_chi2, 20 * light_share, atol=0.04)
    np.testing.assert_allclose(masses.shared_mass_ev[[40, 60]], [1, 0], atol=1e-3)
    np.testing.assert_allclose(masses.short_baseline_delta_chi2_at_shared_mass[[40, 60]], [0, 20])
    assert test.summary()["no_signal_ranges"] == [{"from": pytest.approx(0.5, abs=0.011), "to": 1}]
    printed = " ".join(str(test).split())
    assert "1.0 0.00 to 0.15 20.0 0.00 20.0" in printed
    assert "to 1.00, the answer comes mostly from masses at which the short-baseline" in printed

    ax = js.plots.mass_likelihoods(test)
    assert ax.get_ylabel() == "Cosmology: ln L, less that of no sterile state"
    assert ax.child_axes[0].get_ylabel() == "Short baselines: ln L, less its maximum"
    bars = [list(line.get_xdata()) for line in ax.lines]
    assert [masses.low_ev[-1], masses.high_ev[-1]] in bars


def test_an_older_result_shows_its_masses():
    old = js.load_result(Path(__file__).parent / "fixtures" / "cosmology_v2.h5")
    new = js.cosmology.compare(js.cosmology.marginal_likelihood())
    np.testing.assert_allclose(
        old.summary()["carrying_masses"]["median_ev"], new.carrying_masses.median_ev, atol=0.01
    )
    assert "The masses that carry the tests" in str(old)


def test_masses_beyond_the_emulator_carry_nothing():
    test = js.cosmology.compare(
        js.cosmology.marginal_likelihood(), MassLikelihood([6e3, 8e3], [0], ())
    )
    assert test.summary()["carrying_masses"]["median_ev"][:2] == [pytest.approx(7e3), None]
    assert "1.0   all are outside the emulator's region" in str(test)


def test_a_users_table_and_what_lies_outside_the_emulator(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("JAXSTERILE_DATA", str(tmp_path / "empty"))
    (table := tmp_path / "mine.csv").write_text("Flat\nM_S [eV];Likelihood\n1;0,5\n5;0,5\n")
    assert main(["cosmology", "--sbl", str(table), "--flux-model", "ef"]) != 0
    assert main(["cosmology", "--data", "set2", "--sbl", str(table), "--out", str(tmp_path)]) == 0
    printed, summary = capsys.readouterr().out, json.loads((tmp_path / "summary.json").read_text())
    assert "attributed to Galactic dust" in printed
    assert "50.0% of the short-baseline posterior lies outside" in printed
    assert summary["outside_share"][-1] == pytest.approx(0.5, abs=1e-3)
    assert js.load_result(tmp_path).summary()["log_bayes_factor"] == summary["log_bayes_factor"]
    assert 1 < summary["carrying_masses"]["high_ev"][-1] < 1.5
    table.write_text("mass,value\n1,2\n")
    with pytest.raises(js.InputError, match="one column named m_s or dm2"):
        MassLikelihood.read(table)


def table_headed(heading, folder):
    (table := folder / "masses.csv").write_text(f"{heading},delta_chi2\n1,0\n4,2\n", "utf-8")
    return MassLikelihood.read(table)


@pytest.mark.parametrize(
    ("headings", "range_ev"),
    [
        (["m_s", "m_s [eV]", "m_s (ev)", "M_S [EV]", "m_s [eV/c^2]"], [1, 4]),
        (["m_s [meV]"], [0.001, 0.004]),
        (["m_s [keV]", "m_s [KEV]"], [1000, 4000]),
        (["dm2", "dm2 [eV^2]", "dm2 (eV2)", "dm2 [eV²]", "DM2 [EV**2]", "dm2 [eV$^{2}$]"], [1, 2]),
        (["dm2 [eV^2/c^4]", "dm2 [(eV/c^2)^2]", r"dm2 [$\mathrm{eV}^2$]"], [1, 2]),
        (["dm2 [meV^2]"], [0.001, 0.002]),
    ],
)
def test_a_tables_masses_are_converted_to_ev(tmp_path, headings, range_ev):
    for heading in headings:
        assert table_headed(heading, tmp_path).edges_ev[[0, -1]] == pytest.approx(range_ev)


@pytest.mark.parametrize(
    ("name", "units"),
    [
        ("m_s", ["eV^2", "eV²", "eV2", "MeV", "mev", "kg"]),
        ("dm2", ["eV", "meV", "eV/c^2", "eV^-2", "eV^22", "10^-3 eV^2"]),
    ],
)
def test_a_unit_of_another_kind_is_refused_by_name(tmp_path, name, units):
    for unit in units:
        with pytest.raises(js.InputError, match=re.escape(f"is in {unit!r}, but {name} must be")):
            table_headed(f"{name} [{unit}]", tmp_path)


@pytest.mark.slow
def test_a_fit_of_ours_gives_its_likelihood_in_the_mass(small_posterior):
    own = MassLikelihood.of(js.load("gallium"))
    heavy = np.exp(own.log_posterior)[own.m_s_ev > 3].sum()
    nodes = small_posterior.nodes  # Log-uniform in dm2, so a flat prior in the mass weighs by it.
    assert heavy == pytest.approx(
        np.average(nodes.dm2 > 9, weights=nodes.weight * nodes.dm2**0.5), abs=0.01
    )
    # Cosmology prefers no mass, so sharing one costs gallium its whole signal and no more.
    null = js.load("gallium").log_likelihood(js.NULL)
    ue4 = np.geomspace(1e-3, 0.5**0.5, 2001)
    best = js.load("gallium").log_likelihood(
        js.Sterile(own.m_s_ev[own.delta_chi2.argmin()] ** 2, ue4)
    )
    signal_delta_chi2 = 2 * np.log(np.mean(np.exp(best - null)))
    test = js.cosmology.compare(js.cosmology.marginal_likelihood(), own)
    np.testing.assert_allclose(test.consistency_delta_chi2[30:], signal_delta_chi2, atol=0.1)
    assert (test.carrying_masses.high_ev[30:] < 0.4).all()
    assert test.no_signal_ranges == [{"from": pytest.approx(0.23, abs=0.02), "to": 1}]


def test_data_that_overlap_are_refused():
    with pytest.raises(js.InputError, match="both measure BAO"):
        js.cosmology.marginal_likelihood("current+boss_dr12")


def test_names_may_come_in_a_list():
    assert repr(js.cosmology.load(["hst", "tau_prior"])) == repr(js.cosmology.load("hst+tau_prior"))
    assert js.cosmology.marginal_likelihood(["set1", "bicep2"]).limits() == pytest.approx(
        {"n_eff": 3.87, "m_eff": 0.38}, abs=0.01
    )


def test_slips_are_named():
    table = js.cosmology.marginal_likelihood()
    gallium = js.load("gallium")
    slips = {
        "omega_c is masked": lambda: hst_chi2(np.ma.masked_array(0.12, True)),
        "omega_c must be one finite number": lambda: hst_chi2(np.nan),
        "omega_c must be real": lambda: hst_chi2(None),
        "use jax.vmap": lambda: hst_chi2([0.11, 0.12]),
        "as a Cosmology": lambda: js.cosmology.emulate({"omega_c": 0.12}),
        r"m_s_ev\[1\] is masked": lambda: table.at_mass(np.ma.masked_equal([1, 2], 2), 0.1),
        "do not broadcast": lambda: table.at_effective_mass([1, 2], [0.1, 0.2, 0.3]),
        "from marginal_likelihood": lambda: js.cosmology.compare("current"),
        "not Experiment": lambda: js.cosmology.compare(table, gallium),
        "not 'mine.csv'": lambda: js.cosmology.compare(table, "mine.csv"),
        "expected an experiment": lambda: MassLikelihood.of("gallium"),
        "path of a table": lambda: MassLikelihood.read(gallium),
        "one value for each cell": lambda: MassLikelihood([1, 2], [0, 0], ()),
        "masses that rise": lambda: MassLikelihood([2, 1], [0], ()),
        "log_likelihood must be finite": lambda: MassLikelihood([1, 2, 3], [0, np.nan], ()),
        "whole number": lambda: js.cosmology.posterior(samples=1000.5),
        "name at least one": lambda: js.cosmology.load([]),
        "needs a CosmologyTest": lambda: js.plots.mass_likelihoods(table),
    }
    for message, slip in slips.items():
        with pytest.raises(js.InputError, match=message):
            slip()
