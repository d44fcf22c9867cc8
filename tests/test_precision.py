"""Every float32 product asks for the highest precision. Otherwise a GPU rounds it to TF32."""

import importlib
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from lowering import ROOT, rounded_products, watching
from numpyro import handlers
from numpyro.infer.util import log_density

import jaxsterile as js
from jaxsterile.cosmology import Cosmology, data_sets
from jaxsterile.kernel import compile_kernel, plan
from jaxsterile.neural import descent, inference
from jaxsterile.neural.examples import Examples, make_summary
from jaxsterile.neural.methods import METHODS
from jaxsterile.neural.summary import Plain
from jaxsterile.runs.precision import matmul

pytest_plugins = ["lowering", "pytester"]

slow = pytest.mark.slow
POINT = js.Sterile(1.7, 0.25, 0.15)
BLOCKS = {
    "GaussianBlock": "gallium",
    "PoissonBlock": "pulled_counts",
    "VaryingBlock": "miniboone",
    "MapBlock": "icecube",
}


def fading(channel, point, baseline_m, energy_mev):
    phase = 1.267 * point.dm2 * baseline_m / energy_mev
    return 1 - point.ue4**2 * jnp.sin(phase) ** 2 / (1 + energy_mev)


FADING = {
    "parameters": {"dm2": (0.1, 1), "ue4": (0.01, 0.7)},
    "null": {"ue4": 0},
    "probability": fading,
}


@pytest.fixture(scope="module")
def experiment_of(load):
    """Experiments of the catalogue, and `pulled_counts`."""
    counts = js.from_arrays(
        "counts",
        channel="mumu",
        edges_mev=[300, 700, 1100, 1500],
        baseline_m=600,
        statistics="poisson",
        prediction=[900, 1000, 800],
        observed=[880, 1010, 790],
        pulls={"flux": 0.1},
    )
    return lambda *names: js.combine(*(counts if n == "pulled_counts" else load(n) for n in names))


@pytest.fixture
def without_host_callbacks(monkeypatch):
    """Diffrax reports its errors by callbacks, which only a real GPU's backend can lower."""

    def zeros(callback, shapes, *_, **__):
        return jax.tree.map(lambda each: jnp.zeros(each.shape, each.dtype), shapes)

    monkeypatch.setattr(jax, "pure_callback", zeros)
    yield
    jax.clear_caches()  # No later test may reuse these traces.


def rounded_on_cuda(function, *arguments):
    """The source lines of the products that a GPU would round. Nothing is compiled."""
    with jax.enable_x64(False):
        lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",))
    return rounded_products(lowered.compiler_ir())


def with_gradient(function):
    """A function and its reverse derivative, which has products of its own."""

    def both(*arguments):
        values, pull_back = jax.vjp(function, *arguments)
        return values, pull_back(values)

    return both


@pytest.mark.parametrize(
    "product",
    [
        lambda x: x @ x,
        lambda x: x[0] @ x[1],
        lambda x: jnp.einsum("ij,jk", x, x, precision="high"),
        lambda x: jnp.matmul(x, x, precision=("highest", "default")),
        lambda x: jax.lax.map(lambda row: row @ x, x),
    ],
)
def test_a_rounded_product_is_found_at_its_line(product):
    line = f"tests/test_precision.py:{product.__code__.co_firstlineno}"
    assert rounded_on_cuda(product, np.eye(3)) == [line]


def test_a_rounded_convolution_is_found():
    with watching():  # It would fail this test otherwise.
        (found,) = rounded_on_cuda(lambda x: jnp.convolve(x, x), np.ones(3))
    assert "convolution" in found


def test_the_installed_jax_adds_sums_of_sums_rightly_in_a_large_batch():
    generator = np.random.default_rng(0)
    matrix, vectors = generator.normal(size=(11, 3)), generator.normal(size=(4000, 3))
    found = jax.jit(jax.vmap(lambda v: jnp.sum((1 - jnp.sum(matrix * v, axis=-1)) ** 2)))(vectors)
    np.testing.assert_allclose(found, np.sum((1 - vectors @ matrix.T) ** 2, axis=1), rtol=1e-4)


def test_full_precision_and_float64_pass():
    assert rounded_on_cuda(with_gradient(matmul), np.eye(3), np.eye(3)) == []
    with jax.enable_x64(True), watching(for_cuda=True) as watch:
        jax.jit(lambda x: x @ x).lower(np.eye(3))
    assert watch.functions
    assert not watch.rounded


def test_any_test_fails_if_the_package_rounds_a_product(pytester):
    pytester.makepyfile(f"""
        import jax, numpy as np

        def test_unlisted_path():
            square = eval(compile("lambda x: x @ x", {str(ROOT / "jaxsterile/new.py")!r}, "eval"))
            jax.jit(square).lower(np.eye(5))
    """)
    result = pytester.runpytest_inprocess("-p", "lowering")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*would round to TF32 at jaxsterile/new.py:1*"])


@pytest.mark.parametrize(("block", "name"), BLOCKS.items())
def test_an_experiments_methods_and_gradients(experiment_of, block, name):
    experiment = experiment_of(name)
    assert [type(each).__name__ for each in experiment.blocks] == [block]

    def methods(point, data):
        of_data = (experiment.chi2, experiment.log_likelihood, experiment.fitted)
        return experiment.expected(point), [method(point, data) for method in of_data]

    assert rounded_on_cuda(with_gradient(methods), POINT, experiment.observed) == []
    if experiment.n_bins:
        assert rounded_on_cuda(experiment.simulate, jax.random.key(0), POINT) == []


@slow
def test_the_numpyro_model(experiment_of):
    experiment = experiment_of(*BLOCKS.values())

    def model():
        js.bayesian.model(experiment)

    sites = handlers.trace(handlers.seed(model, 0)).get_trace()
    start = {
        name: site["value"]
        for name, site in sites.items()
        if site["type"] == "sample" and not site["is_observed"]
    }
    assert rounded_on_cuda(jax.grad(lambda at: log_density(model, (), {}, at)[0]), start) == []


@pytest.mark.parametrize("name", ["current", pytest.param("set3", marks=slow)])
def test_cosmologys_chi2_and_gradient(need_release, name):
    for entry in data_sets.resolve(name):
        if entry.release:
            need_release(entry.release)
    assert rounded_on_cuda(with_gradient(js.cosmology.load(name).chi2), Cosmology()) == []


def test_cosmologys_emulator():
    assert rounded_on_cuda(js.cosmology.emulate, Cosmology()) == []


@slow
@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("TableTerm", "gallium"),
        ("TableTerm TableTerm", "gallium+karmen"),
        ("ExactTerm", "pulled_counts"),
        ("TableTerm ReducedTerm ExactTerm", "gallium+miniboone+icecube"),
    ],
)
def test_a_kernel_throws_fits_and_compares(experiment_of, terms, names):
    with watching(for_cuda=True) as watch:
        experiment = experiment_of(names)
        kernel = compile_kernel(experiment)
    assert sorted(type(term).__name__ for term in kernel.terms) == sorted(terms.split())
    assert not watch.rounded

    def methods(kernel, point, normals, data):
        thrown = kernel.statistics(data) if experiment.maps else kernel.throw(point, normals)
        points = kernel.fit(kernel.statistics(data), point).point
        return kernel.delta_chi2(thrown, kernel.tested(thrown, points)), kernel.compare(
            thrown, points
        )

    normals = np.zeros((4, kernel.random_numbers))
    data = np.ones((4, experiment.n_bins))
    assert rounded_on_cuda(methods, kernel, POINT, normals, data) == []


@slow
@pytest.mark.parametrize("names", ["gallium", "gallium+karmen"])
def test_a_matched_filter(names):
    experiment = js.load(names)
    prior = js.bayesian.priors.checked_prior("log_uniform", experiment.space)
    summary = make_summary("matched_filter", experiment, prior, 0)

    def methods(summary, data, unit):
        reading = summary.read(data)
        log10, _ = summary.from_unit(reading.frame, unit)
        return reading, summary.to_unit(reading.frame, log10)

    unit = np.full(len(prior.ranges), 0.5)
    assert rounded_on_cuda(methods, summary, experiment.observed, unit) == []


@slow
@pytest.mark.usefixtures("without_host_callbacks")
@pytest.mark.parametrize("parameters", [2, 3])
@pytest.mark.parametrize("method", METHODS)
def test_a_networks_training_densities_and_draws(method, parameters):
    data = np.random.default_rng(0).normal(size=(descent.BATCH, 3))
    summary = Plain.of(np.outer([-1, 0], np.ones(parameters)), data)
    engine = inference.Engine.untrained(method, summary, 3, 4, jax.random.key(0))

    def methods(engine, key, data, units):
        readings = jax.vmap(engine.summary.read)(data)
        examples = Examples(readings.context, units, units[..., 0], data[:, 0], readings.misfit)
        moments = descent.OPTIMISER.init(engine.weights)
        order = jnp.zeros(descent.STEPS * descent.BATCH, int)
        return (
            descent._steps.__wrapped__(
                engine, moments, key, examples, order, jnp.ones(descent.STEPS)
            ),
            inference.log_probs(engine, data, units),
            inference.draws(engine, data, jax.random.split(key, len(data)), 2),
            inference.peaks(engine, data),
        )

    units = np.full((len(data), 1, parameters), 0.5)
    assert rounded_on_cuda(methods, engine, jax.random.key(0), data, units) == []


def jitted_functions():
    """The name and the module of every function that the package jits on import."""
    found = {}
    for path in Path(js.__file__).parent.rglob("[!_]*.py"):
        parts = path.relative_to(Path(js.__file__).parents[1]).with_suffix("").parts
        for value in list(vars(importlib.import_module(".".join(parts))).values()):
            for each in list(vars(value).values()) if isinstance(value, type) else [value]:
                is_jitted = callable(each) and isinstance(each, jax.stages.Wrapped)
                if is_jitted and "jaxsterile" in each.__module__:
                    found[each.__name__] = each.__module__
    return found


@slow
def test_every_analysis_and_with_them_every_jitted_function(load, tmp_path, monkeypatch):
    """The jobs are built deep within the analyses, so these run, and each is lowered on its way."""
    gallium = js.load("gallium")
    few = {"trials": 128, "progress": False}
    # What earlier tests left behind would not be lowered again.
    monkeypatch.setenv("JAXSTERILE_CACHE", str(tmp_path))
    plan._kept.cache_clear()
    jax.clear_caches()
    with watching(for_cuda=True) as watch:
        fit = js.fit(gallium, grid=4, null_trials=128, **few)
        js.tail_trials(gallium, 12.0, trials=16_384, progress=False)
        js.wilks(gallium, grid=4, **few)
        js.sensitivity(gallium, grid=4, **few)
        js.tension(js.load("danss"), gallium, **few)
        volume = js.load("gallium", "karmen")
        js.sensitivity(volume, grid=4, plane="mue", **few)
        plan.terms_of(load("microboone"))
        gallium.under(js.Physics("fading", **FADING))
        js.best_fit(load("gallium", "miniboone", "icecube"))
        plt.close(js.plots.spectrum(gallium, fit, "best").figure)
        gallium.fitted(POINT)

        js.posterior(gallium, progress=False)
        js.posterior(gallium, method="smc", samples=1000, progress=False)
        js.posterior(volume, progress=False)

        ratio = js.train(gallium, "dnre", epochs=1, width=4, progress=False)
        ratio.sample(jax.random.key(0), 8)
        ratio.log_prob(ratio.map())
        js.network_fit(gallium, ratio, grid=4, **few)
        noise = js.Simulator(lambda key, point: point.ue4 + jax.random.normal(key, (2,)))
        js.simulate(noise, tmp_path / "noise.h5", 1000, progress=False)

        js.cosmology.load("hst").chi2(Cosmology())
        with pytest.raises(js.InputError, match="do not hold"):
            js.cosmology.marginal_likelihood("hst", progress=False)
    assert not watch.rounded
    unreached = {name: at for name, at in jitted_functions().items() if name not in watch.functions}
    assert not unreached, "add a call that reaches them"
