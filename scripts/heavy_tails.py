"""A simulator whose likelihood is not Gaussian: DANSS with a heavy-tailed distortion.

python scripts/heavy_tails.py

The distortion is invented for this example. The Gaussian posterior takes it for an oscillation.
"""

import jax
import jax.numpy as jnp

import jaxsterile as js


def distorted_danss() -> js.Simulator:
    """Six smooth modes, each 0.3% times a Student's t with two degrees of freedom."""
    danss = js.load("danss")
    modes = jnp.cos(jnp.arange(1, 7)[:, None] * jnp.linspace(0, jnp.pi, danss.n_bins))

    def function(key: jax.Array, point: js.Sterile) -> jax.Array:
        noise, systematic = jax.random.split(key)
        distortion = 0.003 * jax.random.t(systematic, 2, (len(modes),)) @ modes
        return danss.simulate(noise, point) * jnp.exp(0.3 * jnp.tanh(distortion / 0.3))

    return js.Simulator(function, name="distorted DANSS", templates=danss)


if __name__ == "__main__":
    simulator = distorted_danss()
    print(js.compare(simulator, [js.train(simulator, "npe")]))
