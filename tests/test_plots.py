import dataclasses

import matplotlib.pyplot as plt
import numpy as np
import pytest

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


def test_stereos_stand_in_is_never_drawn_as_data(small_fit):
    stereo = js.load("stereo")
    provenance = dataclasses.replace(small_fit.provenance, sources=stereo.sources)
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
