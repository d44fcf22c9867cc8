"""Random streams for trials: each depends on the seed, the point and the trial's index alone."""

import hashlib
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32
from scipy import special

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_SINE_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(6))]
_SUMMED_BELOW = 20.0
_MOST_SUMMED = 63  # A Poisson count of that mean passes it once in 10^14.


def stream_key(seed: int, parameters: Float[np.ndarray, " parameters"]) -> UInt32[np.ndarray, " 2"]:
    """The key of one point's trials. Rounding to float32 makes it the same on every machine."""
    message = str(seed).encode() + np.asarray(parameters, "<f4").tobytes()
    return np.frombuffer(hashlib.blake2b(message, digest_size=8).digest(), "<u4")


def threefry(
    key: UInt32[Array, " 2"], left: UInt32[Array, "..."], right: UInt32[Array, "..."]
) -> tuple[UInt32[Array, "..."], UInt32[Array, "..."]]:
    """Threefry-2x32, as in Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".

    It is JAX's own generator, written out: on a CPU, JAX runs it as a loop that does not fuse.
    """
    schedule = (key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    left, right = left + schedule[0], right + schedule[1]
    for group in range(5):
        for rotation in _ROTATIONS[group % 2]:
            left += right
            right = (right << rotation | right >> 32 - rotation) ^ left
        left += schedule[(group + 1) % 3]
        right += schedule[(group + 2) % 3] + np.uint32(group + 1)
    return left, right


def standard_normals(
    key: UInt32[Array, " 2"], trials: UInt32[Array, " trials"], count: int
) -> Float[Array, "trials count"]:
    """`count` float32 normal numbers for each trial, by the Box-Muller transform."""
    words = threefry(key, trials[:, None], jnp.arange(count, dtype=jnp.uint32))
    radial, angular = (word.view(jnp.int32) for word in words)
    uniform = ((radial & 0x7FFFFFFF).astype(jnp.float32) + 0.5) * 2.0**-31
    # The transform's second number is left unused: XLA would draw the bits again to get it.
    return jnp.sqrt(-2 * jnp.log(uniform)) * _sine(angular.astype(jnp.float32) * math.pi * 2.0**-32)


def poisson_counts(
    mean: Float[Array, " bins"], normals: Float[Array, " bins"]
) -> Float[Array, " bins"]:
    """The Poisson counts at the same quantiles as these standard normal numbers.

    Small means are summed from the nearer tail, which keeps both tails right in float32. Large ones
    use the series of Giles, "Algorithm 955: approximation of the inverse Poisson cumulative
    distribution function". JAX's own sampler is too wide above a mean of 10^5.
    """
    z = normals
    large = jnp.maximum(mean, _SUMMED_BELOW)
    root = jnp.sqrt(large)
    offset = root * z + (2 + z**2) / 6 - z * (2 + z**2) / 72 / root
    offset += (-16 + 7 * z**2 + 3 * z**4) / 810 / large
    by_series = jnp.floor(large) + jnp.floor(large - jnp.floor(large) + offset)

    small = jax.lax.stop_gradient(jnp.minimum(mean, _SUMMED_BELOW))
    log_mean = jnp.log(small)
    tail = jax.scipy.special.ndtr(-abs(z))
    is_low = z < 0
    log_factorials = jnp.asarray(special.gammaln(np.arange(_MOST_SUMMED + 1) + 1), z.dtype)

    def add(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        total, passed = state
        count = jnp.where(is_low, step, _MOST_SUMMED - step).astype(z.dtype)
        log_factorial = jnp.where(is_low, log_factorials[step], log_factorials[_MOST_SUMMED - step])
        total += jnp.exp(count * log_mean - small - log_factorial)
        return total, passed + (total < tail).astype(passed.dtype)

    zeros = 0 * tail * small  # In the shape and the precision of both.
    _, passed = jax.lax.fori_loop(0, _MOST_SUMMED, add, (zeros, zeros), unroll=7)
    by_sum = jnp.where(is_low, passed, _MOST_SUMMED - passed)
    return jnp.where(mean < _SUMMED_BELOW, by_sum, jnp.maximum(by_series, 0))


def _sine(angle: Float[Array, "..."]) -> Float[Array, "..."]:
    """The sine within a quarter turn, to float32 precision. XLA's own does not vectorise."""
    total = jnp.zeros_like(angle)
    for coefficient in _SINE_SERIES:
        total = total * angle**2 + coefficient
    return total * angle
