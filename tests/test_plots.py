import dataclasses

import matplotlib.pyplot as plt
import numpy as np
import pytest
from test_covariances import ERRORS, beam

import jaxsterile as js
from jaxsterile.experiments.limits import load_limit


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_regions_fill_what_is_allowed_and_name_the_experiments(small_fit):
    given = plt.subplots()[1]
    ax = js.plots.regions(small_fit, given, levels=[0.9])
    assert ax is given
    (filled,) = ax.collections[0].get_paths()
    assert filled.contains_point((0.4, 30.0))
    assert not filled.contains_point((0.05, 30.0))
    assert "BEST (official" in ax.get_title("left").replace("\n", " ")
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["90%, Feldman-Cousins", "90%, Wilks", "Best fit"]


def test_critical_value_map_shows_the_grid(small_fit):
    mesh = js.plots.critical_values(small_fit, level=0.9).collections[0]
    np.testing.assert_array_equal(mesh.get_array(), small_fit.feldman_cousins.critical_values(0.9))


def test_spectrum_draws_the_data(small_fit):
    ax = js.plots.spectrum(js.load("gallium"), small_fit, "best")
    np.testing.assert_allclose(ax.containers[0][0].get_ydata(), [54.9 / 69.41, 55.6 / 72.59])
    with pytest.raises(js.InputError, match="other experiments"):
        js.plots.spectrum(js.load("best"), small_fit, "best")


def test_spectrum_refuses_another_experiment_of_the_same_name():
    result = js.best_fit(beam(errors=ERRORS))
    assert js.plots.spectrum(beam(errors=ERRORS), result, "BEAM").containers
    for other in (beam(errors=2 * ERRORS), beam(errors=ERRORS, baseline_m=400)):
        with pytest.raises(js.InputError, match="another version of beam"):
            js.plots.spectrum(other, result, "beam")


def test_a_partial_scan_is_drawn_from_the_global_minimum():
    gallium = js.load("gallium")
    partial = js.scan(gallium, dm2=[5, 10, 20], mixing=np.geomspace(0.01, 0.4, 60))
    weak = js.scan(gallium, dm2=[5, 10, 20], mixing=np.geomspace(0.01, 0.1, 5))
    assert weak.delta_chi2.min() > 20
    assert not js.plots.scan(weak, levels=0.9).collections[0].get_paths()[0].vertices.size
    (region,) = js.plots.scan(partial, levels=0.9).collections[0].get_paths()
    edge = js.Sterile.from_amplitude(*region.vertices[region.vertices[:, 0].argmin()][::-1])
    assert gallium.chi2(edge) - js.best_fit(gallium).best.chi2 == pytest.approx(4.605, abs=0.05)
    with pytest.raises(js.InputError, match="stored without the global minimum"):
        js.plots.scan(dataclasses.replace(weak, global_minimum=None))


def test_a_planned_experiment_is_drawn_with_the_data_that_were_fitted(small_fit):
    planned, thrown = beam(observed=None, errors=ERRORS), np.linspace(0.9, 1.1, 6)
    provenance = dataclasses.replace(
        small_fit.provenance, sources=planned.sources, fingerprint=planned.fingerprint
    )
    minima = dataclasses.replace(small_fit.best_fit, data=thrown, provenance=provenance)
    (points,) = js.plots.spectrum(planned, minima, "beam").containers
    np.testing.assert_allclose(points.lines[0].get_ydata().astype(float), thrown)


def test_stereos_stand_in_is_never_drawn_as_data(small_fit):
    stereo = js.load("stereo")
    provenance = dataclasses.replace(
        small_fit.provenance, sources=stereo.sources, fingerprint=stereo.fingerprint
    )
    data = np.asarray(stereo.observed)
    minima = dataclasses.replace(small_fit.best_fit, data=data, provenance=provenance)
    figure = js.plots.spectra_figure(stereo, minima, "stereo")
    assert len(figure.axes) == 6
    for ax in figure.axes:
        assert not ax.containers
        assert "derived from the official map" in ax.get_title("left")
    assert "9.75" in figure.get_supxlabel()


@pytest.mark.parametrize(
    ("name", "release", "at_13_7"),
    [("katrin", "katrin_2025", 0.046), ("katrin_2022", "katrin_2022", 0.28)],
)
def test_katrin_overlay(need_release, name, release, at_13_7):
    need_release(release)
    (line,) = js.plots.overlay_limit(name).lines
    assert np.interp(13.7, line.get_ydata(), line.get_xdata()) == pytest.approx(at_13_7, rel=0.03)
    assert line.get_label() == load_limit(name).label
