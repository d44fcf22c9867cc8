"""Stored posteriors, estimators and simulations give the numbers of the release that wrote them."""

from pathlib import Path

import numpy as np
import pytest

import jaxsterile as js

FIXTURES = Path(__file__).parent / "fixtures"


def stored(name):
    return js.load_result(FIXTURES / f"{name}.h5")


@pytest.mark.parametrize(
    ("name", "peak_dm2", "median_ue4", "densest", "cells"),
    [
        ("posterior_v1", 1.276889, 0.324953, 8.771213, 2083),
        ("posterior_v3", 0.2697133, 0.4181689, 2.592118, 2767),
    ],
)
def test_an_old_posterior(name, peak_dm2, median_ue4, densest, cells, tmp_path):
    stored(name).save(tmp_path / "again.h5")
    for result in (stored(name), js.load_result(tmp_path / "again.h5")):
        found = result.map.dm2, result.quantiles("ue4", 0.5), result.marginal("ue4")[1].max()
        assert found == pytest.approx((peak_dm2, median_ue4, densest), rel=1e-6)
        assert result.region(0.9).sum() == cells


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "log_prob"),
    [
        ("npe_v1", -5.737659),
        ("fmpe_v1", -3.648801),
        ("npse_v1", -3.637129),
        ("dnre_v1", -11.750088),
        ("npe_v3", -3.603070),
        ("npe_v4", -2.430665),
        ("checkpoint_v1", -6.827398),
    ],
)
def test_an_old_estimator(name, log_prob):
    estimator = stored(name).estimator if name.startswith("checkpoint") else stored(name)
    data = None if estimator.observed.size else [1, -1.5]
    assert estimator.log_prob(js.Sterile(0.5, 0.1, 0.1), data) == pytest.approx(log_prob, abs=2e-3)


@pytest.mark.parametrize(
    ("name", "sums"),
    [
        ("simulations_v1", (-14.473057, 47.408969)),
        ("simulations_v3", (-31.114806, 135.85097)),
        ("simulations_v4", (-14.473057, 4.747478e-44)),
    ],
)
def test_old_simulations(name, sums, tmp_path):
    stored(name).save(tmp_path / "again.h5")
    for file in (stored(name), js.load_result(tmp_path / "again.h5")):
        found = [each.sum(dtype=float) for each in file.read(0, 8)]
        np.testing.assert_allclose(found, sums, rtol=1e-6)


def test_format_5_opens():
    """All three are of BEST under `wave_packet`, with dm2 held at 1.3 eV^2."""
    posterior, npe, simulations = (stored(f"{k}_v5") for k in ("posterior", "npe", "simulations"))
    assert posterior.map.names == ("dm2", "ue4", "umu4", "sigma_x_fm")
    assert posterior.draws.dm2 == 1.3
    assert list(posterior.densities) == ["ee", "sigma_x_fm"]
    assert posterior.quantiles("ue4", 0.5) == pytest.approx(
        np.median(posterior.draws.ue4), rel=0.01
    )
    assert npe.provenance.parameters == simulations.provenance.parameters == ["ue4", "sigma_x_fm"]
    coordinates, data = simulations.read(0, 32)
    assert ((coordinates[:, 1] > 1) & (coordinates[:, 1] < 5)).all()
    assert data.shape == (32, 2)


@pytest.mark.slow
def test_format_5_belongs_to_its_experiment():
    experiment = js.load("best").under("wave_packet").within(dm2=1.3)
    npe = stored("npe_v5")
    assert npe.check(experiment).name == "log_uniform"
    assert npe.map().ue4 == pytest.approx(stored("posterior_v5").map.ue4, abs=0.05)
    coordinates, data = stored("simulations_v5").read(0, 32)
    points = experiment.point(ue4=10 ** coordinates[:, 0], sigma_x_fm=10 ** coordinates[:, 1])
    assert experiment.chi2(points, data).mean() == pytest.approx(2, abs=1.2)
