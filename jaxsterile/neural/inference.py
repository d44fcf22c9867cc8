"""A summary and a network together: the posterior of one data set, in the prior's coordinates."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsterile.neural.methods import network_class
from jaxsterile.neural.summary import Frame, Place, Scalar, Summary

if TYPE_CHECKING:
    from flax import nnx

    from jaxsterile.neural.network import Condition, Network

_SEARCHES = {1: (192,), 2: (48, 8), 3: (40, 5, 5), 4: (32, 5, 5, 5)}
_SEARCH_BEYOND = 24, 3  # For more parameters: along the first, and along each other.
_ZOOMS = 3

Data = Float[Array, " bins"]


class Conditioned(NamedTuple):
    """The estimated posterior of one data set."""

    summary: Summary
    network: "Network"
    frame: Frame
    condition: "Condition"

    def unnormalised(self, coordinates: Place) -> Scalar:
        """The log-density, up to a constant."""
        unit, log_jacobian = self.summary.to_unit(self.frame, coordinates)
        return self.network.log_density(self.condition, unit) + log_jacobian

    def log_prob(self, coordinates: Float[Array, "points parameters"]) -> Float[Array, " points"]:
        """The normalised log-density."""
        return jax.vmap(self.unnormalised)(coordinates) - self.network.log_normaliser(
            self.condition
        )

    def sample(self, key: PRNGKeyArray, count: int) -> Float[Array, "count parameters"]:
        """Independent draws."""
        return jax.vmap(self._from_unit)(self.network.sample(key, self.condition, count))

    def peak(self) -> Place:
        """The point of highest density: the best of a lattice on the unit cube, then zooms."""
        count = self.network.parameters
        first, other = _SEARCH_BEYOND
        search = _SEARCHES.get(count, (first, *[other] * (count - 1)))
        zoom_nodes = 5 if count in _SEARCHES else 3

        def log_density(*axes: Scalar) -> Scalar:
            log_jacobian = self.summary.from_unit(self.frame, unit := jnp.array(axes))[1]
            return self.network.log_density(self.condition, unit) + log_jacobian

        def best(*axes: Array) -> Place:
            grid = jnp.meshgrid(*axes, indexing="ij", sparse=True)
            values = jnp.vectorize(log_density)(*grid)
            index = jnp.unravel_index(values.argmax(), values.shape)
            found = jnp.array([axis[i] for axis, i in zip(axes, index, strict=True)])
            return jnp.where(jnp.isnan(values).any(), jnp.nan, found)

        def zoom(step: Array, centre: Place) -> Place:
            reach = 2 / np.array(search, np.float32) / 3.0 ** (step + 1)
            offsets = jnp.linspace(-1, 1, zoom_nodes)[:, None] * reach
            return best(*jnp.clip(centre + offsets, 1e-3, 1 - 1e-3).T)

        start = best(*((jnp.arange(steps) + 0.5) / steps for steps in search))
        return self._from_unit(jax.lax.fori_loop(0, _ZOOMS, zoom, start))

    def _from_unit(self, unit: Place) -> Place:
        coordinates = self.summary.from_unit(self.frame, unit)[0]
        return jnp.clip(coordinates, *self.summary.log10_bounds)


class Engine(eqx.Module):
    """A pytree of everything that inference needs. Use it with x64 off."""

    summary: Summary
    weights: "nnx.State"
    graph: "nnx.GraphDef[Network]" = eqx.field(static=True)

    @classmethod
    def untrained(
        cls, method: str, summary: Summary, n_bins: int, width: int, key: PRNGKeyArray
    ) -> Self:
        """A network of random weights that fits the summary."""
        from flax import nnx

        from jaxsterile.neural.network import Sizes

        summary = jax.device_put(summary)
        context = jax.eval_shape(lambda x: summary.read(x).context, jnp.zeros(n_bins))
        sizes = Sizes(
            len(context.features), context.knots.shape[1], width, summary.log10_bounds.shape[1]
        )
        graph, weights = nnx.split(network_class(method)(sizes, nnx.Rngs(key)))
        return cls(summary, weights, graph)

    @property
    def network(self) -> "Network":
        """The network with these weights."""
        from flax import nnx

        return nnx.merge(self.graph, self.weights)

    def with_weights(self, weights: "nnx.State") -> Self:
        """The same network with other weights."""
        return type(self)(self.summary, weights, self.graph)

    def given(self, data: Data) -> Conditioned:
        """The posterior of one data set."""
        reading = self.summary.read(data)
        network = self.network
        return Conditioned(self.summary, network, reading.frame, network.condition(reading.context))


@jax.jit
def log_probs(engine: Engine, data: Array, coordinates: Array) -> Float[Array, "data_sets points"]:
    """The log-density of each data set at its own points."""
    return jax.vmap(lambda x, at: engine.given(x).log_prob(at))(data, coordinates)


@partial(jax.jit, static_argnums=3)
def draws(
    engine: Engine, data: Array, keys: Array, count: int
) -> Float[Array, "data_sets count parameters"]:
    """Draws for each data set."""
    return jax.vmap(lambda x, key: engine.given(x).sample(key, count))(data, keys)


@jax.jit
def peaks(engine: Engine, data: Array) -> Float[Array, "data_sets parameters"]:
    """The MAP of each data set."""
    return jax.vmap(lambda x: engine.given(x).peak())(data)


@jax.jit
def misfits(summary: Summary, data: Array) -> Float[Array, " data_sets"]:
    """The misfit of each data set."""
    return jax.vmap(lambda x: summary.read(x).misfit)(data)
