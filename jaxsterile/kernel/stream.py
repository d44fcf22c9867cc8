"""Throwing and fitting any number of trials in constant memory.

Trials go in packets that share a point, packets in blocks that are fitted together, and blocks in
calls. Every call has the same shape, so the kernel compiles once.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt32

from jaxsterile.kernel.fitter import Kernel
from jaxsterile.oscillation import Sterile
from jaxsterile.runs.compiling import jit_for_throughput
from jaxsterile.runs.random import standard_normals, stream_key
from jaxsterile.runs.workers import in_threads

PACKET = 64
_CPU_CALL = (32, 8)  # Blocks, and packets in a block: a block stays in the cache.
_ACCELERATOR_CALL = (1, 1024)

Chunk = tuple[Float[np.ndarray, " trials"], Bool[np.ndarray, " trials"]]


class Packets(NamedTuple):
    """Runs of `PACKET` trials, each at one point."""

    dm2: Float[np.ndarray, "*packets"]
    ue4: Float[np.ndarray, "*packets"]
    key: UInt32[np.ndarray, "*packets 2"]
    first_trial: UInt32[np.ndarray, "*packets"]


def call_shape() -> tuple[int, int]:
    """The blocks in a call and the packets in a block, for the default device."""
    return _CPU_CALL if jax.default_backend() == "cpu" else _ACCELERATOR_CALL


def throw(
    kernel: Kernel, block: Packets
) -> tuple[Float[Array, "trials rank"], Float[Array, "trials rank"]]:
    """The statistics of each trial of a block, and the signal at which it was thrown."""

    def one(packet: Packets) -> tuple[Array, Array]:
        point = Sterile(packet.dm2, packet.ue4)
        signal = kernel.signal(point)
        trials = packet.first_trial + jnp.arange(PACKET, dtype=jnp.uint32)
        normals = standard_normals(jnp.asarray(packet.key), trials, kernel.features.random_numbers)
        statistics = jax.vmap(lambda each: kernel.features.throw(point, signal, each))(normals)
        return statistics, jnp.broadcast_to(signal, statistics.shape)

    return jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), jax.vmap(one)(block))


@jit_for_throughput
def throw_and_fit(kernel: Kernel, call: Packets) -> tuple[Array, Array]:
    """The delta chi2 of every trial of a call, and whether its fit converged."""
    return jax.lax.map(lambda block: kernel.delta_chi2(*throw(kernel, block)), call)


def stream_trials(
    kernel: Kernel,
    dm2: Float[np.ndarray, " points"],
    ue4: Float[np.ndarray, " points"],
    trials: int,
    seed: int,
) -> Iterator[Chunk]:
    """Compile now, then yield delta chi2 and convergence in order: by point, then by trial."""
    shape, per_point = call_shape(), -(-trials // PACKET)
    size, total = shape[0] * shape[1], len(dm2) * per_point

    def call_from(start: int) -> tuple[Packets, Bool[np.ndarray, " trials"]]:
        number = np.arange(start, start + size)
        point, packet = np.divmod(np.minimum(number, total - 1), per_point)
        first = (packet * PACKET).astype(np.uint32)
        distinct, which = np.unique(point, return_inverse=True)
        keys = np.array([stream_key(seed, np.array([dm2[i], ue4[i]])) for i in distinct])[which]
        packets = Packets(dm2[point].astype(np.float32), ue4[point].astype(np.float32), keys, first)
        is_wanted = (number < total)[:, None] & (first[:, None] + np.arange(PACKET) < trials)
        return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), packets), is_wanted.ravel()

    with jax.enable_x64(False):
        compiled = throw_and_fit.lower(kernel, call_from(0)[0]).compile()

    def run(start: int) -> Chunk:
        call, is_wanted = call_from(start)
        delta_chi2, converged = (
            np.ravel(x)[is_wanted] for x in jax.device_get(compiled(kernel, call))
        )
        return delta_chi2, converged

    return in_threads(run, range(0, total, size))
