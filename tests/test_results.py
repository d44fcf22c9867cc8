import resource
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_inputs import in_unit

import jaxsterile as js
from jaxsterile.bayesian.coordinates import point_at
from jaxsterile.runs.disk_array import DiskArray
from jaxsterile.runs.files import written_whole

FIXTURES = Path(__file__).parent / "fixtures"


def test_every_result_saves_and_loads(small_fit, tmp_path):
    path = tmp_path / "result.h5"
    for name in ("best_fit", "scan", "null_trials", "feldman_cousins", None):
        result = getattr(small_fit, name) if name else small_fit
        result.save(path)
        loaded = js.load_result(path)
        assert (type(loaded), repr(loaded)) == (type(result), repr(result))
    assert loaded.summary() == small_fit.summary()
    np.testing.assert_array_equal(loaded.allowed(0.8), small_fit.allowed(0.8))
    trials = loaded.feldman_cousins.trials, small_fit.feldman_cousins.trials
    np.testing.assert_array_equal(*(each.delta_chi2 for each in trials))


def test_format_1_opens():
    result = js.Fit.load(FIXTURES / "fit_v1.h5")
    assert result.provenance.names == ["sage_gallex", "best"]
    assert result.best_fit.delta_chi2_null == pytest.approx(28.7, abs=0.05)
    assert result.feldman_cousins.trials.delta_chi2.shape == (2, 2, 50)
    assert result.allowed(0.9).shape == result.scan.chi2.shape
    assert result.p_value.is_bound
    assert result.provenance.fingerprint == js.load("gallium").fingerprint


def test_format_2_opens():
    fit, tension, wilks, limits, cosmology = (
        js.load_result(FIXTURES / f"{kind}_v2.h5")
        for kind in ("fit", "tension", "wilks", "sensitivity", "cosmology")
    )
    assert fit.p_value.sigma == pytest.approx(5.2, abs=0.05)
    assert tension.chi2_pg == pytest.approx(6.04, abs=0.01)
    assert js.plots.tension_regions(tension).collections
    assert wilks.summary()["global"]["critical_90"] == pytest.approx(9.3, abs=1.5)
    assert limits.exclusion("cls").summary()["strongest_limit"] == pytest.approx(0.021, rel=0.1)
    assert cosmology.summary()["limits_95"]["n_eff"] == pytest.approx(3.45, abs=0.01)


def test_format_4_opens():
    best, scan, npe, simulations = (
        js.load_result(FIXTURES / f"{kind}_v4.h5")
        for kind in ("best_fit", "scan", "npe", "simulations")
    )
    assert (best.goodness_of_fit.dof, best.stand_ins) == (4, ["stereo"])
    assert best.provenance.device == "cpu"
    assert scan.delta_chi2.min() == pytest.approx(scan.chi2.min() - best.best.chi2)
    tiny = in_unit(1e-45)
    npe.check(tiny)
    assert npe.is_familiar(tiny.observed)
    log10, data = simulations.read(0, 32)
    assert tiny.chi2(point_at(log10, tiny.space), data).mean() == pytest.approx(6, abs=2.5)


def test_format_5_opens():
    fit, limits = (js.load_result(FIXTURES / f"{kind}_v5.h5") for kind in ("fit", "sensitivity"))
    space = fit.provenance.space
    assert (space.physics, space.chosen) == ("wave_packet", {"dm2": [2.0, 2.0]})
    assert list(fit.planes) == ["ee", "sigma_x_fm"]
    assert fit.planes["sigma_x_fm"].allowed(0.9).shape == fit.planes["sigma_x_fm"].scan.chi2.shape
    packet = js.load("best").under("wave_packet")
    assert packet.chi2(fit.best_fit.point) == pytest.approx(fit.best_fit.best.chi2, abs=0.01)
    assert limits.exclusion("cls").upper_limit.shape == (1,)


def test_tensions_of_formats_5_and_6_open():
    before, now = (js.load_result(FIXTURES / f"tension_v{version}.h5") for version in (5, 6))
    assert before.chi2_pg == pytest.approx(now.chi2_pg, abs=0.01)
    assert before.tail is None
    assert before.p_value.is_bound
    assert now.p_value.sigma == pytest.approx(6.0, abs=0.05)
    assert len(js.plots.tension_distribution(now).lines) == 4


def test_format_7_opens():
    fit = js.load_result(FIXTURES / "fit_v7.h5")
    assert [each.level for each in fit.contours] == pytest.approx([0.9, 0.95, 0.99, 0.999937])
    # Far from no oscillation, one amplitude follows Wilks' theorem.
    assert fit.contours[1].critical == pytest.approx(3.84, abs=0.4)
    assert fit.allowed(0.95).sum() < fit.allowed("4sigma").sum() < fit.scan.chi2.size
    assert fit.summary()["pools"]["ee"][0]["members"] == 16


def test_format_3_opens():
    fit, posterior, npe, simulations = (
        js.load_result(FIXTURES / f"{kind}_v3.h5")
        for kind in ("fit", "posterior", "npe", "simulations")
    )
    assert sorted(fit.planes) == sorted(posterior.densities) == ["ee", "mue", "mumu"]
    for regions in fit.planes.values():
        assert regions.allowed(0.9).shape == regions.scan.points.umu4.shape
    assert fit.best_fit.delta_chi2_null == pytest.approx(29.48, abs=0.01)
    assert posterior.quantiles("ue4", 0.5) == pytest.approx(
        np.median(posterior.draws.ue4), rel=0.01
    )
    assert len(npe.check(js.load("best", "karmen")).ranges) == 3
    assert npe.engine.summary.log10_bounds.shape == (2, 3)
    assert simulations.read(0, 8).log10.shape == (8, 3)


def test_other_files_are_refused(small_fit, tmp_path, monkeypatch):
    path = tmp_path / "result.h5"
    with pytest.raises(js.InputError, match="no file"):
        js.load_result(path)
    small_fit.best_fit.save(path)
    with pytest.raises(js.InputError, match="holds a BestFit, not a Fit"):
        js.Fit.load(path)
    with monkeypatch.context() as patch:
        patch.setattr("jaxsterile.runs.results.FORMAT_VERSION", 99)
        small_fit.best_fit.save(path)
    with pytest.raises(js.InputError, match="newer jaxsterile"):
        js.load_result(path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(js.InputError, match="not a whole"):
        js.load_result(path)


def test_a_full_disk_is_an_ordinary_error(small_fit, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            small_fit.save(tmp_path / "result.h5")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "summary.json"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), written_whole(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


@given(st.lists(st.integers(1, 6), min_size=1, max_size=3), st.integers(1, 9))
def test_disk_array_is_an_array(shape, pieces):
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    stored = DiskArray(tuple(shape))
    runs = [run for run in np.array_split(values.ravel(), pieces)[::-1] if run.size]
    stored.write([run[0] for run in runs], runs)
    np.testing.assert_array_equal(stored, values)
    np.testing.assert_array_equal(stored[-1], values[-1])
    np.testing.assert_array_equal(
        np.concatenate(list(stored.rows())), values.reshape(-1, shape[-1])
    )
