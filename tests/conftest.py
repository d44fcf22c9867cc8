"""Shared fixtures. No test may download anything."""

import os
import socket
import tempfile

import jax
import matplotlib
import pytest
from hypothesis import settings

import jaxsterile as js
from jaxsterile.experiments.files import Release
from jaxsterile.experiments.registry import entries, resolve
from jaxsterile.runs.compiling import make_room_for_code

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-data", action="store_true", help="fail where files are missing")
    parser.addoption("--slow", action="store_true", help="add the tests that are marked slow")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_configure(config):
    """Most of the tests' time goes to compiling. Workers and notebooks inherit these settings."""
    if hasattr(config, "workerinput"):
        return
    cache = tempfile.TemporaryDirectory()
    config.add_cleanup(cache.cleanup)
    flags = ["--xla_backend_optimization_level=1", "--xla_llvm_disable_expensive_passes=true"]
    # The workers fill the cores. An unknown flag is fatal, so these go only where they were tried.
    if jax.__version_info__ < (0, 11):
        flags += ["--xla_cpu_use_fusion_emitters=false", "--xla_cpu_multi_thread_eigen=false"]
    os.environ.update(
        JAXSTERILE_CACHE=cache.name,
        JAX_COMPILATION_CACHE_DIR=f"{cache.name}/code",
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.05",
        XLA_FLAGS=" ".join(flags),
        TF_CPP_MIN_LOG_LEVEL="3",
        OPENBLAS_NUM_THREADS="1",
    )


@pytest.fixture(autouse=True, scope="session")
def loopback_only():
    look_up = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        assert host in ("127.0.0.1", "localhost"), f"a test tried to reach {host}"
        return look_up(host, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", guarded)
        yield


@pytest.fixture(autouse=True)
def room_for_code():
    make_room_for_code()


@pytest.fixture(scope="session")
def need_release(request):
    def need(name):
        if Release.named(name).missing():
            stop = pytest.fail if request.config.getoption("--require-data") else pytest.skip
            stop(f"needs published files: jaxsterile data {name}")

    return need


@pytest.fixture(scope="session")
def load(need_release):
    """`js.load`, skipping the test where it would download."""

    def checked(*names, **options):
        for name in resolve(*names):
            for release in entries()[name].releases:
                need_release(release)
        return js.load(*names, **options)

    return checked


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def small_fit():
    return js.fit(js.load("gallium"), trials=200, grid=6, null_trials=500, progress=False)


@pytest.fixture(scope="session")
def small_posterior():
    return js.posterior(js.load("gallium"))
