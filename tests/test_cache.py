"""The cache rebuilds what is damaged, and trims only its own entries."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

import jaxsterile as js
from jaxsterile.runs import cache, compiling


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXSTERILE_CACHE", str(tmp_path))


@pytest.fixture
def compiled_code_kept(monkeypatch):
    names = (
        "jax_compilation_cache_dir",
        "jax_persistent_cache_min_compile_time_secs",
        "jax_logging_level",
    )
    before = {name: jax.config.values[name] for name in names}
    monkeypatch.setattr(cache, "_SHORTEST_COMPILATION_S", 0.0)
    jax.config.update("jax_compilation_cache_dir", None)
    reset_cache()
    js.cache_compiled_code()
    yield
    for name, value in before.items():
        jax.config.update(name, value)
    reset_cache()


def was_computed():
    calls = []
    arrays = cache.cached([b"input"], lambda: calls.append(1) or {"table": np.arange(5.0)})
    np.testing.assert_equal(arrays, {"table": np.arange(5.0)})
    return bool(calls)


def test_a_table_with_a_flipped_bit_is_rebuilt_once(tmp_path):
    assert was_computed()
    (entry,) = (tmp_path / "tables").iterdir()
    for byte in range(0, entry.stat().st_size, 7):
        content = bytearray(entry.read_bytes())
        content[byte] ^= 1 << byte % 8
        entry.write_bytes(content)
        assert was_computed()
        assert not was_computed()


def test_a_folder_in_an_entrys_place_is_passed_over(tmp_path):
    was_computed()
    (entry,) = (tmp_path / "tables").iterdir()
    entry.unlink()
    entry.mkdir()
    assert was_computed()


@pytest.mark.filterwarnings("error")
def test_damaged_compiled_code_is_rebuilt_without_a_warning(tmp_path, compiled_code_kept):
    def call():
        assert jax.jit(lambda x: 3 * x + 1)(np.float32(2)) == 7

    call()
    (entry,) = (tmp_path / "code").glob("*lambda*.entry")
    entry.write_bytes(entry.read_bytes()[:-20])
    damaged = entry.stat().st_ino
    call()
    rebuilt = entry.stat().st_ino
    call()
    assert damaged != rebuilt == entry.stat().st_ino


@pytest.mark.slow
def test_a_process_that_reads_compiled_code_says_nothing(tmp_path):
    code = (
        "import jax, jaxsterile.runs.cache as cache; cache._SHORTEST_COMPILATION_S = 0;"
        "cache.cache_compiled_code(); jax.jit(lambda x: 3 * x)(2.0)"
    )
    own = ("JAX_COMPILATION_CACHE_DIR", "TF_CPP_MIN_LOG_LEVEL")
    environment = {name: value for name, value in os.environ.items() if name not in own}
    for _ in range(2):
        done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
    assert list((tmp_path / "code").glob("*lambda*.entry"))


def test_trimming_keeps_the_latest_and_copes_with_folders_and_vanishing_files(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(cache, "_MOST_BYTES", 250)
    names = ["notes.txt", "oldest-cache", "gone.entry", "old.entry", "new.entry", "newest.entry"]
    (tmp_path / "autotune-cache").mkdir()
    (tmp_path / "dangling.entry").symlink_to(tmp_path / "nothing")
    for age, name in enumerate(names):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (age, age))
    unlink = Path.unlink

    def unlink_beside_another_process(path):
        unlink(tmp_path / "gone.entry", missing_ok=True)
        unlink(path)

    monkeypatch.setattr(Path, "unlink", unlink_beside_another_process)
    cache.Entries(tmp_path).trim()
    left = {path.name for path in tmp_path.iterdir() if path.exists()}
    assert left == {"notes.txt", "autotune-cache", "new.entry", "newest.entry"}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the limit is that of Linux")
def test_compiled_code_is_dropped_before_the_memory_mappings_run_out(tmp_path, monkeypatch):
    def mappings():
        return len(Path("/proc/self/maps").read_text().splitlines())

    kept = jax.jit(lambda x: np.pi * x.sum())
    for size in range(1, 50):
        kept(np.ones(size))
    before = mappings()
    (tmp_path / "limit").write_text(str(before))
    monkeypatch.setattr(compiling, "_MOST_MAPPINGS", tmp_path / "limit")
    compiling.make_room_for_code()
    assert mappings() < before - 100
