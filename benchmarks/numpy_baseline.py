"""The kernel's algorithm in batched NumPy: the same tables, float32, and products through BLAS.

It throws and fits the same likelihood to the same accuracy, which `kernel.py` checks.
"""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

import jaxsterile as js
from jaxsterile.kernel import Kernel, valley
from jaxsterile.numerics import queue
from jaxsterile.numerics.axis import Axis

F32 = np.float32
ORDER, POWER = np.ogrid[:3, :7]
DERIVATIVES = special.perm(POWER, ORDER).astype(F32)
FOUR = np.arange(4)
FAR = F32(1e30)


class NumpyKernel:
    """A copy of a kernel's tables on the host."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, host = kernel, jax.device_get(kernel)
        self.features, self.surface, self.scan = (
            host.terms[0].features,
            host.terms[0].surface,
            host.scan,
        )
        self.bases = np.concatenate(self.scan.templates.bases, axis=1)
        self.splits = np.cumsum([basis.shape[1] for basis in self.scan.templates.bases])[:-1]
        self.spacing = np.gradient(self.scan.nodes)

    def prepare(self, dm2: np.ndarray, ue4: np.ndarray) -> list:
        """What each point needs for throwing. It is left out of the timing, in NumPy's favour."""

        def one(dm2: jax.Array, ue4: jax.Array) -> tuple:
            point, blocks = js.Sterile(dm2, ue4), self.kernel.terms[0].features.other_blocks
            return self.kernel.terms[0].signal(point), [
                (b.whitened(b.expected(point)), b.pull_shifts(point) @ b.whiten.T) for b in blocks
            ]

        tables = jax.device_get(jax.jit(jax.vmap(one))(dm2, ue4))
        return [jax.tree.map(lambda table, i=i: table[i], tables) for i in range(len(dm2))]

    def throw(self, prepared: tuple, trials: int, generator: np.random.Generator) -> np.ndarray:
        """The statistics of pseudoexperiments at one point."""
        signal, blocks = prepared
        positions = self.features.positions
        y = generator.standard_normal((trials, positions), F32)
        y += signal[:positions]
        terms = [np.ones((trials, 1), F32)]
        for mean, pulls in blocks:
            u = mean + generator.standard_normal((trials, len(mean)), F32)
            u += generator.standard_normal((trials, len(pulls)), F32) @ pulls
            row, column = np.triu_indices(len(mean))
            terms += [u, u[:, row] * u[:, column]]
        return np.hstack([y, np.hstack(terms) @ self.features.statistic_map])

    def delta_chi2(self, statistics: np.ndarray, signal: np.ndarray, block: int) -> np.ndarray:
        """chi2 at `signal` less the global minimum. It scans `block` data sets at a time."""
        positions = self.features.positions
        residual = statistics[:, :positions] - signal[:positions]
        tested = np.vecdot(residual, residual) + statistics[:, positions:] @ signal[positions:]
        starts = [
            self._coarse_scan(statistics[i : i + block], i) for i in range(0, len(tested), block)
        ]
        lowest = self._refine(statistics, *map(np.concatenate, zip(*starts, strict=True)))
        return np.maximum(tested - lowest, 0)

    def run(self, prepared: list, trials: int, block: int, threads: int) -> None:
        """Throw and fit at every point: on one thread with threaded BLAS, or on several without."""

        def one(seed: int) -> np.ndarray:
            statistics = self.throw(prepared[seed], trials, np.random.default_rng(seed))
            return self.delta_chi2(statistics, prepared[seed][0], block)

        with threadpool_limits(1 if threads > 1 else None), ThreadPoolExecutor(threads) as pool:
            list(pool.map(one, range(len(prepared))))

    def _profile(self, projections: list, nodes: slice | np.ndarray) -> tuple:
        scan, is_dense = self.scan, isinstance(nodes, slice)
        start, end, t, scratch, lowest, best = (np.zeros_like(projections[0]) for _ in range(6))
        for chord, curvature in enumerate(scan.curvatures[:, nodes]):
            end[:] = scan.templates.offsets[chord + 1, nodes]
            for loading, projection in zip(scan.templates.loadings, projections, strict=True):
                end += np.multiply(projection, loading[chord + 1, nodes], out=scratch)
            fall = np.subtract(start, end, out=scratch)
            fall += curvature
            np.clip(np.multiply(fall, 0.5 / curvature, out=t), 0, 1, out=t)
            value = (t * curvature - fall) * t
            value += start
            if chord == 0:
                value = lowest = value + np.minimum(fall, 0) ** 2 * (0.005 / curvature)
            if not is_dense:
                low, high = scan.amplitudes[chord : chord + 2, nodes]
                best = np.where(value <= lowest, low + t * (high - low), best)
            np.minimum(lowest, value, out=lowest)
            start, end = end, start
        return lowest, best

    def _coarse_scan(self, statistics: np.ndarray, first_row: int) -> tuple:
        reduced = np.split(statistics @ self.bases, self.splits, axis=1)
        projections = list(map(np.matmul, reduced, self.scan.templates.shapes))
        profile, _ = self._profile(projections, slice(None))
        padded = np.pad(profile, ((0, 0), (1, 1)), constant_values=FAR)
        row, node = np.nonzero((profile <= padded[:, :-2]) & (profile < padded[:, 2:]))
        before, middle, after = (padded[row, node + offset] for offset in range(3))
        curvature = before - 2 * middle + after
        shift = (before - after) / (2 * curvature + 1e-6) * (curvature < FAR / 2)
        depth = middle - shift * (before - after) / 4
        best = np.minimum.reduceat(depth, row.searchsorted(np.arange(len(profile))))[row]
        effort = self.kernel.effort
        wanted = np.flatnonzero(depth <= best + effort.margin_chi2 - effort.margin_share * best)
        wanted = wanted[np.lexsort((depth[wanted], row[wanted]))]
        rank = np.arange(len(wanted)) - row[wanted].searchsorted(row[wanted])
        row, node, shift = (each[wanted[rank < effort.minima]] for each in (row, node, shift))
        _, amplitude = self._profile([each[row, node] for each in projections], node)
        scale = self.spacing[node]
        return row + first_row, self.scan.nodes[node] + shift * scale, amplitude, scale

    def _expand(self, statistics: np.ndarray, u: np.ndarray, a: np.ndarray) -> tuple:
        surface, positions = self.surface, self.surface.positions
        (row, along_t), (column, along_v) = (
            _powers(surface.log_dm2, u),
            _powers(surface.strength, a),
        )
        slope = statistics - surface.anchors[row, column]
        offset = slope[:, :positions]
        corner = np.vecdot(offset, 2 * statistics[:, :positions] - offset)
        offset *= -2
        _, columns, rank = surface.coefficients.shape
        stencil = (row * columns + column)[:, None] + np.add.outer(columns * FOUR, FOUR).ravel()
        flat, dots = surface.coefficients.reshape(-1, rank), np.empty((len(u), 16, 1), F32)
        for i in range(0, len(u), 32):  # In parts, so that the gathered rows stay in the cache.
            dots[i : i + 32] = flat.take(stencil[i : i + 32], 0) @ slope[i : i + 32, :, None]
        basis_t = along_t[..., :4] @ surface.log_dm2.basis[row]
        basis_v = along_v[..., :4] @ surface.strength.basis[column]
        total = basis_t @ dots.reshape(-1, 4, 4) @ basis_v.mT
        total += along_t @ surface.distances[row, column] @ along_v.mT
        return corner + total[:, 0, 0], *total[:, (1, 0, 2, 1, 0), (0, 1, 0, 1, 2)].T

    def _refine(
        self,
        statistics: np.ndarray,
        row: np.ndarray,
        u: np.ndarray,
        a: np.ndarray,
        scale: np.ndarray,
    ) -> np.ndarray:
        lowest, reach, last = np.full(len(statistics), np.inf, F32), scale, np.zeros_like(u)
        edges, largest = self.surface.log_dm2.edges, valley.LARGEST_AMPLITUDE_STEP
        for _ in range(queue.MOST_STEPS):
            value, f_u, f_a, f_uu, f_ua, f_aa = self._expand(statistics[row], u, a)
            f_aa = np.maximum(f_aa, 1e-6)
            low, high = np.maximum(-a, -largest), np.minimum(1 - a, largest)
            floor = np.clip(-f_a / f_aa, low, high)
            on_floor = -floor * (f_a + f_aa * floor / 2) < valley.OFF_THE_FLOOR
            turns = on_floor & ((f_u + f_ua * floor) * last > 0)
            reach = np.where(turns, np.minimum(reach / 2, abs(last)), reach)
            slopes = f_u + f_ua * np.array([-f_a / f_aa, low, high])
            curvatures = np.maximum([f_uu - f_ua**2 / f_aa, f_uu, f_uu], 1e-6, dtype=F32)
            limits = np.maximum(edges[0] - u, -reach), np.minimum(edges[-1] - u, reach)
            du = np.clip(-slopes / curvatures, *limits) * on_floor
            da = np.clip(-(f_a + f_ua * du) / f_aa, low, high)
            gain = -(du * (f_u + f_uu * du / 2 + f_ua * da) + da * (f_a + f_aa * da / 2))
            du, da, gain = (each[gain.argmax(0), np.arange(len(u))] for each in (du, da, gain))
            is_safe = (abs(du) < np.minimum(scale / 3, reach)) & (abs(da) < largest / 3)
            is_safe &= f_ua**2 < 0.8 * f_uu * f_aa
            done = gain < np.where(is_safe, valley.LAST_GAIN, valley.LAST_GAIN_IN_VALLEY)
            np.minimum.at(lowest, row, value - gain * done)
            if done.all():
                break
            state = (row, u + du, a + da, scale, reach, du)
            row, u, a, scale, reach, last = (each[~done] for each in state)
        return lowest


def _powers(axis: Axis, value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cell = np.clip(axis.edges.searchsorted(value) - 1, 0, len(axis.basis) - 1)
    width = axis.edges[cell + 1] - axis.edges[cell]
    powers = np.vander((value - axis.edges[cell]) / width, 7, increasing=True).astype(F32)
    per_width = np.vander(1 / width, 3, increasing=True).astype(F32)[..., None]
    return cell, powers[:, np.maximum(POWER - ORDER, 0)] * DERIVATIVES * per_width
