"""Throwing any number of trials in constant memory, on every local device.

Trials go in packets that share a point, packets in blocks that are handled together, and blocks in
calls. Every call has the same shape, so it compiles once. The points take turns packet by packet,
so a longer run begins with a shorter one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxsterile.kernel.fitter import Kernel
from jaxsterile.physics import Point
from jaxsterile.physics.points import point_from_rows
from jaxsterile.runs.compiling import jit_for_throughput
from jaxsterile.runs.random import standard_normals, stream_key

PACKET = 64
_CPU_CALL = (32, 8)  # Blocks on a device, and packets in a block: a block stays in the cache.
_ACCELERATOR_CALL = (1, 1024)
_SLOW_BLOCKS = 2

Tree = TypeVar("Tree")
Tables = TypeVar("Tables")
Outcomes = tuple[Float[Array, "trials columns"], Bool[Array, " trials"]]
"""Some numbers for each trial, and whether its fits converged."""


class Packets(NamedTuple):
    """Runs of `PACKET` trials, each at one point."""

    point: Point
    key: UInt32[np.ndarray, "*packets 2"]
    first_trial: UInt32[np.ndarray, "*packets"]

    def each(self, function: Callable[[Point, Array], Tree], random_numbers: int) -> Tree:
        """`function(point, normals)` for each packet of a block, joined along the trials."""

        def one(packet: Packets) -> Tree:
            trials = packet.first_trial + jnp.arange(PACKET, dtype=jnp.uint32)
            normals = standard_normals(jnp.asarray(packet.key), trials, random_numbers)
            return function(packet.point, normals)

        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), jax.vmap(one)(self))


def call_shape() -> tuple[int, int]:
    """The blocks on each device and the packets in a block."""
    return _CPU_CALL if jax.default_backend() == "cpu" else _ACCELERATOR_CALL


def outcome_type(columns: int, trials: int = PACKET) -> np.dtype:
    """How a packet's outcomes are passed on and stored."""
    return np.dtype([("values", "<f4", (trials, columns)), ("converged", "?", (trials,))])


def point_key(seed: int, parameters: Float[np.ndarray, " parameters"]) -> UInt32[np.ndarray, " 2"]:
    """The key of the trials at one row of `Point.rows`. A last mixing of 0 does not count."""
    return stream_key(seed, parameters if parameters[-1] else parameters[:-1])


def packets_of(
    points: Point, seed: int, numbers: Int[np.ndarray, " packets"], x64: bool
) -> Packets:
    """Some packets of a run, in which a flat batch of points take turns."""
    turn, point = np.divmod(numbers, points.size)
    rows = np.column_stack([np.asarray(values)[point] for values in points.values])
    _, firsts, which = np.unique(point, return_index=True, return_inverse=True)
    keys = np.array([point_key(seed, row) for row in rows[firsts]])[which]
    own = point_from_rows(points.names, rows.astype(np.float64 if x64 else np.float32))
    return Packets(own, keys, (turn * PACKET).astype(np.uint32))


@dataclass(frozen=True, eq=False)
class TrialsJob(Generic[Tables]):
    """`function(tables, block)` over packets, as a job for a `Runner`."""

    function: Callable[[Tables, Packets], Outcomes]
    tables: Tables
    columns: int
    points: Point
    seed: int
    size: int = 0
    """The packets of a call. By default, enough for a fraction of a second on every device."""

    def __post_init__(self) -> None:
        is_slow = any(kernel.is_slow for kernel in self._kernels)
        blocks, packets = call_shape()
        usual = (min(blocks, _SLOW_BLOCKS) if is_slow else blocks) * packets
        object.__setattr__(self, "size", self.size or usual * jax.local_device_count())

    @property
    def dtype(self) -> np.dtype:
        """That of one packet's outcomes."""
        return outcome_type(self.columns)

    def __getstate__(self) -> dict[str, object]:
        # A worker may pass the job on to another, which must compile it for itself.
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    def prepare(self) -> None:
        """Compile."""
        _ = self._compiled

    def __call__(self, start: int) -> np.ndarray:
        """The outcomes of `size` packets."""
        with jax.enable_x64(self._needs_x64):
            found = self._compiled(self._call(start))
        outcomes = np.empty(self.size, self.dtype)
        for name, values in zip(("values", "converged"), found, strict=True):
            by_packet = np.reshape(np.asarray(values), (-1, *self.dtype[name].shape))
            outcomes[name] = by_packet[: self.size]
        return outcomes

    @property
    def _kernels(self) -> list[Kernel]:
        leaves = jax.tree.leaves(self.tables, lambda node: isinstance(node, Kernel))
        return [leaf for leaf in leaves if isinstance(leaf, Kernel)]

    @property
    def _needs_x64(self) -> bool:
        return any(kernel.is_general for kernel in self._kernels)

    @cached_property
    def _flat_points(self) -> Point:
        return self.points.reshape(-1)

    @cached_property
    def _compiled(self) -> Callable[[Packets], Outcomes]:
        mesh = Mesh(np.array(jax.local_devices()), ("blocks",))
        with jax.enable_x64(self._needs_x64):
            tables = jax.device_put(self.tables, NamedSharding(mesh, PartitionSpec()))
            return partial(
                run_call.lower(self.function, mesh, tables, self._call(0)).compile(), tables
            )

    def _call(self, start: int) -> Packets:
        devices = jax.local_device_count()
        in_block = min(call_shape()[1], -(-self.size // devices))
        padded = -(-self.size // (devices * in_block)) * devices * in_block
        numbers = np.arange(start, start + padded)
        packets = packets_of(self._flat_points, self.seed, numbers, self._needs_x64)
        return jax.tree.map(lambda x: x.reshape(-1, in_block, *x.shape[1:]), packets)


@partial(jit_for_throughput, static_argnums=(0, 1))
def run_call(
    function: Callable[[Tables, Packets], Outcomes], mesh: Mesh, tables: Tables, call: Packets
) -> Outcomes:
    """Every block of a call, shared among the devices."""
    shared, split = PartitionSpec(), PartitionSpec("blocks")
    return jax.shard_map(
        lambda tables, blocks: jax.lax.map(partial(function, tables), blocks),
        mesh=mesh,
        in_specs=(shared, split),
        out_specs=split,
        check_vma=False,
    )(tables, call)
