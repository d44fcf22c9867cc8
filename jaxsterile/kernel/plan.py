"""Choosing an experiment's kernel. Nothing else chooses among terms, scans and refinements.

One frequency with one or two weights gets a tuned kernel, if that agrees with the general fitter.
Anything else gets the general fitter.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import jax
import numpy as np
from jaxtyping import Float

from jaxsterile.experiments import Experiment
from jaxsterile.experiments.blocks.block import Block
from jaxsterile.experiments.blocks.coupled import CoupledBlock
from jaxsterile.experiments.blocks.gaussian import GaussianBlock
from jaxsterile.experiments.blocks.varying import VaryingBlock
from jaxsterile.experiments.predictions import ChannelRates, Linear, is_three_plus_one
from jaxsterile.kernel import checking
from jaxsterile.kernel.chart import Chart, within_unitarity
from jaxsterile.kernel.fitter import Effort, Kernel
from jaxsterile.kernel.refinement import BoxNewton
from jaxsterile.kernel.search.net_building import fitted_chart, net_scan
from jaxsterile.kernel.search.sampler import STRONG_SIGMAS, Sampler
from jaxsterile.kernel.storing import Tables, identity_of, stored
from jaxsterile.kernel.tabulating import Tabulated
from jaxsterile.kernel.terms.approximation import Approximation
from jaxsterile.kernel.terms.exact import ExactTerm
from jaxsterile.kernel.terms.features import is_bilinear, sorted_blocks
from jaxsterile.kernel.terms.reduced import ReducedTerm
from jaxsterile.kernel.terms.reduction import Reduction
from jaxsterile.kernel.terms.strength import Strength
from jaxsterile.kernel.terms.table import NullNoise, TableTerm
from jaxsterile.kernel.terms.term import Term
from jaxsterile.kernel.valley import ValleyNewton
from jaxsterile.physics.channels import AMPLITUDE_NAMES
from jaxsterile.runs.compiling import make_room_for_code
from jaxsterile.runs.precision import for_tracing

_NORMAL_CHORDS = Effort(minima=4, margin_chi2=0.3, margin_share=0.02)
_COUNTING_CHORDS = Effort(minima=8, margin_chi2=0.2, margin_share=0.03)
_NET_OF_TABLES = Effort(
    minima=4, margin_chi2=0.8, margin_share=0.08, starts_at_tested=True, revisits=True
)
_NET_WITH_PULLS = _NET_OF_TABLES._replace(minima=6, revisits=False)
_NET_WITH_COVARIANCES = _NET_WITH_PULLS._replace(margin_chi2=1.8, covariance_share=0.12, bands=8)
_GENERAL_IF_COSTLY = Effort(
    minima=12,
    margin_chi2=4.0,
    margin_share=0.1,
    covariance_share=0.17,
    bands=8,
    starts_at_tested=True,
)
_GENERAL = _GENERAL_IF_COSTLY._replace(covariance_share=0, revisits=True)

# The strongest signal that float32 can follow: as a distance, as a product of data and point, and
# in a block's own chi2.
_STRONGEST_CHI2, _STRONGEST_PRODUCT_CHI2, _STRONGEST_EXACT_CHI2 = 1e7, 3e4, 3e5
_SMALLEST_RELATIVE_ERROR = 2e-4
_CHECKS, _COSTLY_CHECKS = 64, 16
_KEPT = 16

_SQUARE_OF = {AMPLITUDE_NAMES["ee"]: "ue4", AMPLITUDE_NAMES["mumu"]: "umu4"}


def compile_kernel(experiment: Experiment) -> Kernel:
    """The experiment's kernel."""
    experiment.space.check_has_freedom("a fit")
    return _plan_of(experiment).kernel


def terms_of(experiment: Experiment) -> tuple[Term, ...]:
    """The quickest terms that hold the experiment's likelihood, without any search."""
    plan = _plan_of(experiment)
    return plan.tuned_terms or plan.exact_terms


def is_one_table(experiment: Experiment) -> bool:
    """Whether one table over the free parameters holds the whole likelihood."""
    first, *others = terms_of(experiment)
    return isinstance(first, TableTerm) and not others and len(experiment.space.free) == 2


def _plan_of(experiment: Experiment) -> "_Plan":
    return _kept(_Plan(identity_of(experiment), experiment))


@lru_cache(maxsize=_KEPT)
def _kept(plan: "_Plan") -> "_Plan":
    """The first of the equal plans, with whatever it has built."""
    make_room_for_code()
    return plan


@dataclass(frozen=True)
class _Plan:
    """Each part is built when it is first needed."""

    identity: str
    experiment: Experiment = field(compare=False)

    @cached_property
    def kernel(self) -> Kernel:
        if not self._may_be_tuned or not stored(("verdict", self.identity), self._passes_the_check):
            return self.general
        return self.tuned

    @cached_property
    def exact_terms(self) -> tuple[ExactTerm, ...]:
        return tuple(ExactTerm.of(self.experiment, block) for block in self.experiment.blocks)

    @cached_property
    def general(self) -> Kernel:
        return self._with_net(
            self._exact_sampler, _GENERAL_IF_COSTLY if self._is_costly else _GENERAL
        )

    @cached_property
    def tuned_terms(self) -> tuple[Term, ...]:
        """Tables and reduced terms where they serve, and exact terms for the rest. Or none."""
        if not self._may_be_tuned:
            return ()
        terms: list[Term] = [table for table, _ in self._tables]
        taken = {int(bin) for term in terms for bin in term.bins}
        for block in self.experiment.blocks:
            if not taken & set(block.bins.tolist()):
                terms.append(self._reduced(block) or ExactTerm.of(self.experiment, block))
        return tuple(terms)

    @cached_property
    def tuned(self) -> Kernel:
        terms, space = self.tuned_terms, self.experiment.space
        if self._is_whole_plane:
            ((table, tabulated),) = self._tables
            has_counts = self.experiment.has_counts
            refinement = ValleyNewton(table.strength, self._log_dm2_range, has_counts)
            effort = _COUNTING_CHORDS if has_counts else _NORMAL_CHORDS
            # Only profiles use this chart, and a whole plane has none.
            chart = Chart(space, tuple(0.0 if each.lowest else each.low for each in space.free))
            kernel = Kernel(terms, tabulated.scan, refinement, chart, effort, is_general=False)
            return _on_device(kernel, x64=False)
        effort = _NET_WITH_PULLS
        if all(isinstance(term, TableTerm) for term in terms):
            effort = _NET_OF_TABLES
        elif self._is_costly or self.experiment.maps:
            effort = _NET_WITH_COVARIANCES
        sampler = Sampler(_on_device(terms, x64=False), space, x64=False)
        return self._with_net(sampler, effort)

    @cached_property
    def _exact_sampler(self) -> Sampler:
        return Sampler(_on_device(self.exact_terms, x64=True), self.experiment.space, x64=True)

    @cached_property
    def _strongest_chi2(self) -> Float[np.ndarray, " blocks"]:
        """Roughly, the largest that each block can give to data without oscillation."""

        def measure() -> Float[np.ndarray, " blocks"]:
            space = self.experiment.space
            steps = 5 if len(space.free) <= 4 else 2
            grids = np.meshgrid(*(e.steps(33 if e.name == "dm2" else steps) for e in space.free))
            points = within_unitarity(space.point(grids))
            return np.array(
                [np.abs(each.constant).max() for each in self._exact_sampler.of_each(points)]
            )

        return stored(("strongest", self.identity), measure)

    @property
    def _is_costly(self) -> bool:
        return any(block.is_costly for block in self.experiment.blocks)

    @property
    def _resolved_sigmas(self) -> float:
        """Single simulated events leave ripples, which only huge signals would show."""
        has_varying = any(each.varying for each in self.experiment.measurements)
        return 2 * STRONG_SIGMAS if has_varying else math.inf

    @property
    def _log_dm2_range(self) -> tuple[float, float]:
        dm2 = self.experiment.space.dm2
        return math.log(dm2.lowest), math.log(dm2.high)

    @cached_property
    def _may_be_tuned(self) -> bool:
        space = self.experiment.space
        weights = [each for each in space.free if each.name != "dm2"]
        if not (space.dm2.is_free and 1 <= len(weights) <= 2):
            return False
        if any(each.null != 0 or each.lowest < 0 for each in weights):
            return False
        if all(isinstance(block, CoupledBlock) for block in self.experiment.blocks):
            return False  # There is nothing to tabulate.
        is_too_precise = _smallest_relative_error(self.experiment) < _SMALLEST_RELATIVE_ERROR
        limits = [
            _STRONGEST_CHI2
            if _is_distance(block) or isinstance(block, VaryingBlock)
            else _STRONGEST_EXACT_CHI2
            for block in self.experiment.blocks
        ]
        return not is_too_precise and bool((self._strongest_chi2 < limits).all())

    @property
    def _is_whole_plane(self) -> bool:
        """Whether one table holds it all, and the fit covers that table from 0 to its end."""
        weights = [each for each in self.experiment.space.free if each.name != "dm2"]
        is_one_table = len(self.tuned_terms) == len(self._tables) == 1
        return (
            is_one_table
            and len(weights) == 1
            and weights[0].lowest == 0
            and self._spans(weights[0].name)
        )

    def _spans(self, name: str) -> bool:
        """Whether a point of the table is a point of the space, in which `name` is free."""
        strength, space = self._tables[0][0].strength, self.experiment.space
        own, same = (
            strength.point(1.0, 1.0),
            space.point_with(dm2=1.0, **{name: space.range_of(name).high}),
        )
        return bool(np.allclose(own.rows(), same.rows(), atol=1e-5))

    @cached_property
    def _tables(self) -> list[tuple[TableTerm, Tabulated]]:
        """One for each strength that some blocks depend on."""
        strengths = [
            self._strength_name(block, chi2)
            for block, chi2 in zip(self.experiment.blocks, self._strongest_chi2, strict=True)
        ]
        by_strength: dict[str, list[str]] = {}
        for block, name in zip(self.experiment.blocks, strengths, strict=True):
            if name is not None:
                # A mixing decides its amplitude, so their blocks share a table.
                shared = _SQUARE_OF[name] if _SQUARE_OF.get(name, "") in strengths else name
                by_strength.setdefault(shared, []).extend(block.names)
        found = (self._table(name, members) for name, members in by_strength.items())
        return [each for each in found if each is not None]

    def _strength_name(self, block: Block, strongest_chi2: float) -> str | None:
        """What a block depends on beside dm2, if a table can hold it."""
        is_too_strong = not _is_distance(block) and strongest_chi2 > _STRONGEST_PRODUCT_CHI2
        if not is_bilinear(block) or is_too_strong:
            return None
        predictions = (each.prediction for each in self.experiment.measurements_of(block))
        idle = {e.name for e in self.experiment.space.ranges if not e.is_free and e.low == e.null}
        names = {name for each in predictions for name in each.reads} - {"dm2", *idle}
        names -= {amplitude for amplitude, mixing in _SQUARE_OF.items() if mixing in names}
        if len(names) != 1:
            return None
        (name,) = names
        space = self.experiment.space
        return name if name not in space.names or space.range_of(name).null == 0 else None

    def _table(self, name: str, members: list[str]) -> tuple[TableTerm, Tabulated] | None:
        part = self.experiment.part([each for each in self.experiment.names if each in members])
        strength = Strength.of_name(name, self.experiment.space)
        fixed_blocks, other_blocks = sorted_blocks(part)
        tabulated = stored(
            ("table", identity_of(part), strength, self._log_dm2_range),
            lambda: Tabulated.of(part, strength, self._log_dm2_range),
            given={"fixed_blocks": fixed_blocks, "other_blocks": other_blocks},
        )
        if tabulated is None:
            return None
        features = tabulated.features
        bins, channels = self.experiment.bins_of(part.names), tuple(part.space.channels)
        term = TableTerm(
            bins, channels, features, tabulated.surface, NullNoise.of(features), strength
        )
        return term, tabulated

    def _reduced(self, block: Block) -> ReducedTerm | None:
        if not isinstance(block, VaryingBlock) or not is_three_plus_one(self.experiment.physics):
            return None
        (measurement,) = self.experiment.measurements_of(block)
        prediction, covariance = measurement.prediction, block.covariance
        if not isinstance(prediction, Linear) or not prediction.is_linear:
            return None
        if covariance.chi2_has_log_det and not isinstance(prediction, ChannelRates):
            return None

        def build() -> Reduction:
            with jax.enable_x64(True):
                return Reduction.of(measurement, self._log_dm2_range)

        identity = identity_of(self.experiment.part(block.names))
        reduction = stored(("reduction", identity, self._log_dm2_range), build)
        approximation = Approximation.of(block, [measurement], self.experiment.space.null)
        channels = prediction.channels
        return ReducedTerm(block.bins, channels, prediction, covariance, reduction, approximation)

    def _with_net(self, sampler: Sampler, effort: Effort) -> Kernel:
        """The kernel of a sampler's terms, with the scan and the refinement that suit any."""
        inputs = self.identity, sampler.x64
        knees = stored(("knees", *inputs), lambda: fitted_chart(sampler).knees)
        chart = Chart(self.experiment.space, knees)
        scan = stored(
            ("net", *inputs),
            lambda: net_scan(sampler, chart, self._resolved_sigmas),
            bits=64 if sampler.x64 else 32,
        )
        is_sharp = sampler.x64 and bool(self._strongest_chi2.max() > _STRONGEST_EXACT_CHI2)
        refinement = BoxNewton(chart, has_curved_valleys=is_sharp)
        kernel = Kernel(sampler.terms, scan, refinement, chart, effort, sampler.x64)
        return _on_device(kernel, x64=sampler.x64)

    def _passes_the_check(self) -> bool:
        def reference() -> checking.Reference:
            count = _COSTLY_CHECKS if self._is_costly else _CHECKS
            return checking.Reference.of(self._exact_sampler, self.general, count)

        # Each side spends most of its time compiling, on one core.
        with ThreadPoolExecutor(1) as pool:
            pending = pool.submit(reference)
            checking.compile_for(self.tuned, self.experiment.n_bins)
            return pending.result().passes(self.tuned, self._resolved_sigmas)


def _is_distance(block: Block) -> bool:
    return isinstance(block, GaussianBlock) and block.has_fixed_covariance


def _on_device(tables: Tables, *, x64: bool) -> Tables:
    with jax.enable_x64(x64):
        return jax.device_put(for_tracing(tables))


def _smallest_relative_error(experiment: Experiment) -> float:
    """That of the best measured bin."""
    shares = [1.0]
    for each in experiment.measurements:
        sizes = abs(each.observed[~each.empty_bins]) + 1e-300
        variances = sizes if each.covariance is None else np.diag(each.covariance)[~each.empty_bins]
        shares += (np.sqrt(variances) / sizes).tolist()
    return min(shares)
