"""KATRIN, the Sun and PROSPECT's stand-in: what they reproduce, and that they stay labelled."""

import derive_katrin
import derive_prospect
import jax
import numpy as np
import pytest
from matplotlib import pyplot as plt
from scipy import linalg

import jaxsterile as js
from jaxsterile.experiments.catalogue import katrin
from jaxsterile.frequentist.goodness import names_with_absolute_chi2

STAND_INS = ("stereo", "prospect_derived", "katrin", "solar")


def test_katrins_residuals_are_those_of_the_published_limit(need_release):
    need_release("katrin_2025")
    residuals, ours_over_published = derive_katrin.derive()
    assert ours_over_published == pytest.approx(1, abs=0.05)
    (measurement,) = js.load("katrin").measurements
    null = np.diag(measurement.covariance)
    np.testing.assert_allclose((measurement.observed - null) / null**0.5, residuals, atol=2e-3)


def test_katrins_model_gives_figures_that_it_was_not_fitted_to():
    # The collaboration's own values, at the second campaign's column density.
    chances = katrin.scattering_chances(4.2526e17)[:4]
    assert chances == pytest.approx([0.4465, 0.2956, 0.1553, 0.0668], abs=5e-4)
    massless, heavy = katrin.signal_per_s(np.array([0.0, 13.7]))[:, [0, 10, 17]]
    assert massless == pytest.approx([53.42, 4.382, 0.1641], rel=0.01)
    assert heavy / massless == pytest.approx([0.98031, 0.92132, 0.42944], rel=0.003)


@pytest.mark.usefixtures("float64")
def test_katrins_table_is_the_spectrum_at_every_mass():
    (measurement,) = js.load("katrin").measurements
    seconds = measurement.free_templates[-1]
    masses = np.array([0.013, 0.77, 13.7, 99.0, 640.0, 1000.0])
    massless, *heavy = seconds * katrin.signal_per_s(np.r_[0, masses])
    direct = 0.91 * massless + 0.09 * np.array(heavy) + 0.17 * seconds
    ours = jax.vmap(measurement.prediction)(js.Sterile(masses, 0.3).broadcast())
    assert abs((ours - direct) / direct**0.5).max() < 0.01


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", ["katrin", "dayabay"])
def test_free_templates_are_fitted_as_by_least_squares(name):
    experiment, point = js.load(name), js.Sterile(0.05 if name == "dayabay" else 30.0, 0.1)
    (measurement,) = experiment.measurements
    sigmas = np.sqrt(np.diag(measurement.covariance))
    shifts = np.array([pull.shift for pull in measurement.pulls])
    columns = np.vstack([measurement.free_templates, shifts]).T
    penalties = np.eye(columns.shape[1])[len(measurement.free_templates) :]
    design = np.vstack([columns / sigmas[:, None], penalties])
    raw = np.asarray(measurement.prediction(point))
    wanted = np.r_[(measurement.observed - raw) / sigmas, np.zeros(len(shifts))]
    amounts = linalg.lstsq(design, wanted)[0]
    assert experiment.chi2(point) == pytest.approx(np.sum((design @ amounts - wanted) ** 2))
    assert abs((experiment.fitted(point) - raw - columns @ amounts) / sigmas).max() < 1e-5
    moved = measurement.observed + 0.02 * measurement.free_templates[0]
    assert experiment.chi2(point, moved) == pytest.approx(float(experiment.chi2(point)))


def test_the_sun_has_the_published_limit_at_every_mass():
    solar = js.load("solar")
    assert solar.space.parameters == ["ue4"]
    # Giunti et al. find amplitudes above 0.1 excluded at 2 sigma.
    above_null = solar.chi2(js.Sterile.from_amplitude([0.01, 100], 0.112)) - solar.chi2(js.NULL)
    assert np.asarray(above_null) == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize("name", ["solar", "dayabay"])
def test_what_holds_only_for_heavy_states_refuses_light_ones(name):
    with pytest.raises(js.InputError, match=f"{name} cannot follow .* only from 0.01 eV"):
        js.load(name, "best").within(dm2=(0.001, 10))


def test_a_users_model_has_one_heavy_state_unless_it_names_more():
    def model(**more):
        parameters = {"dm2": (0.01, 100), "ue4": (0.001, 0.7), **more}
        return js.Physics(
            "mine", parameters=parameters, null={"ue4": 0}, probability=js.probability
        )

    usual = js.load("katrin", "solar")
    mine = usual.under(model(damping=(0, 1)))
    assert mine.space.parameters == ["dm2", "ue4"]
    chi2 = mine.chi2(mine.point(dm2=30, ue4=0.2, damping=0.5))
    assert chi2 == pytest.approx(float(usual.chi2(js.Sterile(30.0, 0.2))))
    with pytest.raises(js.InputError, match=r"katrin cannot follow .* no heavy_states"):
        usual.under(model(dm2_51=(1, 10)))


def test_a_second_heavy_state_is_noticed_whatever_its_names():
    def survival(channel, point, baseline_m, energy_mev):
        states = js.Sterile(point.dm2, point.ue4), js.Sterile(point.heavier, point.share)
        first, second = (js.probability(channel, each, baseline_m, energy_mev) for each in states)
        return first * second

    parameters = {"dm2": (0.01, 100), "ue4": (0.001, 0.7), "heavier": (1, 99), "share": (0.01, 0.5)}
    two = js.Physics(
        "two", parameters=parameters, null={"ue4": 0, "share": 0}, probability=survival
    )
    with pytest.raises(js.InputError, match=r"katrin cannot follow .* no heavy_states"):
        js.load("katrin").under(two)


def test_prospects_stand_in_is_derived_from_the_release(load):
    load("prospect")
    ratios, rms = derive_prospect.derive()
    assert rms < 0.35
    np.testing.assert_allclose(ratios, js.load("prospect_derived").observed, atol=1e-5)


@pytest.mark.parametrize("spread_m", [0.0, 0.15, 0.25])
def test_prospects_stand_in_follows_the_release_at_any_spread(load, spread_m):
    points = js.Sterile.from_amplitude(np.geomspace(0.011, 97, 311)[:, None], [0.03, 0.1, 0.2])
    official, derived = (
        np.asarray(each.chi2(points) - each.chi2(js.NULL))
        for name in ("prospect", "prospect_derived")
        for each in [load(name, prospect_baseline_spread_m=spread_m)]
    )
    assert np.sqrt(np.mean((derived - official)[official < 10] ** 2)) < 0.25


@pytest.mark.slow
def test_builtin_and_nue_agree_at_every_listed_minimum(load):
    builtin, nue = (js.best_fit(load(name)) for name in ("builtin", "nue"))
    assert builtin.delta_chi2_null == pytest.approx(nue.delta_chi2_null, abs=0.5)
    pairs = (sorted([fit.best, *fit.rivals], key=lambda each: each.dm2) for fit in (builtin, nue))
    for ours, official in zip(*pairs, strict=True):
        assert ours.dm2 == pytest.approx(official.dm2, rel=0.01)
        above = ours.chi2 - builtin.best.chi2, official.chi2 - nue.best.chi2
        assert above[0] == pytest.approx(above[1], abs=0.5)


def test_stand_ins_have_no_absolute_chi2():
    assert names_with_absolute_chi2(js.load(*STAND_INS, "best")) == ["best"]


def test_stand_ins_are_not_drawn_beside_a_users_data_for_another_part():
    both = js.load("danss", "solar")
    data = np.array(both.observed)
    data[both.slices["danss"]] *= 1.01
    found = js.best_fit(both, data)
    assert js.plots.spectrum(both, found, "danss").containers
    assert not js.plots.spectrum(both, found, "solar").containers
    assert found.summary()["stand_ins"] == ["solar"]


@pytest.mark.slow
def test_stand_ins_are_never_drawn_as_data():
    experiment = js.load("builtin")
    found = js.best_fit(experiment)
    assert found.stand_ins == list(STAND_INS)
    for name in experiment.names:
        figure = js.plots.spectra_figure(experiment, found, name)
        assert bool(figure.axes[0].containers) == (name not in STAND_INS)
        assert ("derived from" in figure.axes[0].get_title("left")) == (name in STAND_INS)
        plt.close(figure)
