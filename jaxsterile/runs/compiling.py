"""`jax.jit`, tuned for the two extremes: code that runs once, and code that runs for hours."""

from functools import partial
from pathlib import Path

import jax

_QUICK: dict[str, int | bool] = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):  # An unknown option is an error, so only where it was tried.
    _QUICK["xla_cpu_use_fusion_emitters"] = False

jit_for_one_run = partial(jax.jit, compiler_options=_QUICK)
"""Skips the optimisations that take longer than a small job does."""

jit_for_throughput = partial(jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512})
"""Lets a CPU use its widest vectors. By default XLA stops at 256 bits."""

_MAPPINGS, _MOST_MAPPINGS = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_USABLE_SHARE = 0.5


def make_room_for_code() -> None:
    """Forget compiled functions before they use up the memory mappings that Linux allows.

    Each experiment's kernel takes a thousand or more, and the process crashes when none is left.
    """
    if not _MOST_MAPPINGS.exists():
        return
    if _MAPPINGS.read_bytes().count(b"\n") > _USABLE_SHARE * int(_MOST_MAPPINGS.read_text()):
        jax.clear_caches()
