"""A simulator whose likelihood is not Gaussian: DANSS with a heavy-tailed distortion.

python scripts/heavy_tails.py

The distortion is invented for this example. The Gaussian posterior takes it for an oscillation.
"""

import argparse

import jax
import jax.numpy as jnp

import jaxsterile as js
from jaxsterile.runs.precision import matmul


def distorted_danss() -> js.Simulator:
    """Six smooth modes, each 0.3% times a Student's t with two degrees of freedom."""
    danss = js.load("danss")
    modes = jnp.cos(jnp.arange(1, 7)[:, None] * jnp.linspace(0, jnp.pi, danss.n_bins))

    def function(key: jax.Array, point: js.Sterile) -> jax.Array:
        noise, systematic = jax.random.split(key)
        distortion = matmul(0.003 * jax.random.t(systematic, 2, (len(modes),)), modes)
        return danss.simulate(noise, point) * jnp.exp(0.3 * jnp.tanh(distortion / 0.3))

    return js.Simulator(function, name="distorted DANSS", templates=danss)


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, help="of the training")
    parser.add_argument("--width", type=int, default=128, help="of the network")
    parser.add_argument("--test-size", type=int, default=2000, help="of the comparison")
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Train a flow, and score it beside the Gaussian posterior."""
    simulator = distorted_danss()
    estimator = js.train(simulator, "npe", epochs=options.epochs, width=options.width)
    print(js.compare(simulator, [estimator], test_size=options.test_size))


if __name__ == "__main__":
    main(parse_options())
