"""From a scan to critical values along its contours.

1. The pool's members are spread over the signals that the data do not exclude by far.
2. Critical values at those, and at the grid of plain trials, show roughly where the contours are.
3. Nodes are put along the contours, and the pool grows until each is worth what was asked.
4. Where the weights fail their checks, plain trials take over.
"""

import itertools
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float

from jaxsterile.errors import ConvergenceError
from jaxsterile.experiments import Experiment
from jaxsterile.frequentist.neyman import FeldmanCousins
from jaxsterile.frequentist.planes import is_profiled, plane_trials
from jaxsterile.frequentist.pooling.calibration import BetweenPlaces, Calibration, Contour, Effort
from jaxsterile.frequentist.pooling.cross_check import CrossCheck
from jaxsterile.frequentist.pooling.histograms import Histograms, Quantiles
from jaxsterile.frequentist.pooling.knots import knots_about
from jaxsterile.frequentist.pooling.levels import Precision, ladder, pool_sigmas, worth_needed
from jaxsterile.frequentist.pooling.nodes import SCOUT, Nodes, Sites
from jaxsterile.frequentist.pooling.pool import Pool
from jaxsterile.frequentist.pooling.siting import Siting, Surface
from jaxsterile.frequentist.significance import trials_needed
from jaxsterile.frequentist.trials import Campaign, Trials, hash_of
from jaxsterile.kernel import compile_kernel
from jaxsterile.kernel.profiling import Section
from jaxsterile.runs.checks import level_in_words
from jaxsterile.runs.progress import stage

_FIRST_TRIALS_PER_WORTH, _MOST_TRIALS_PER_WORTH = 2, 50
_SPARE = 1.1
_MOST_GROWTH = 2.5  # In a small pool, the worst point looks worse than it is.
_COST_OF_A_PLAIN_TRIAL = 2.0  # It serves one node, and a pooled one improves all.
_MOST_PLACINGS, _PLAIN_PLACINGS = 4, 2
_FEWEST_CHECKED = 4
_MOST_PLAIN_TRIALS = 10**6
_ROUNDED_ONE = 0.999

PerNode = Bool[np.ndarray, " nodes"]


def calibrate(
    campaign: Campaign,
    name: str,
    experiment: Experiment,
    surface: Surface,
    grid: FeldmanCousins,
    precision: Precision,
) -> tuple[Calibration, ...]:
    """Critical values along the contours of a surface, from as many pools as its levels need."""
    groups = itertools.groupby(precision.levels, pool_sigmas)
    by_pool, found = {sigmas: list(levels) for sigmas, levels in groups}, []
    for done, (sigmas, levels) in enumerate(by_pool.items()):
        its_name = f"{name}_{surface.plane.name}_pool_{sigmas}"
        siting = Siting(compile_kernel(experiment), surface, sigmas)
        run = _Run(campaign, its_name, experiment, siting, grid, levels, precision.trials)
        with stage(1 / (len(by_pool) - done), steps=6):
            found.append(run.result())
    return tuple(found)


@dataclass
class _Run:
    """The work of one pool."""

    campaign: Campaign
    name: str
    experiment: Experiment
    siting: Siting
    grid: FeldmanCousins
    levels: list[float]
    trials: int
    faults: list[str] = field(default_factory=list)
    cross_check: CrossCheck | None = None
    plain_runs: list[Trials] = field(default_factory=list)

    def result(self) -> Calibration:
        """Do it all."""
        on_grid = self.siting.nodes_of(self.grid)
        pool, nodes = None, None
        if len(self._section.names) > 1:
            self.faults.append("a pool profiles only one parameter")
        else:
            pool, members = self._new_pool()
            scouts = self._scouts(pool, members, on_grid)
            nodes = scouts and self._along_contours(pool, scouts)
        nodes = nodes or on_grid
        if self.faults:
            nodes = self._with_plain_nodes(nodes)
        return self._calibration(nodes.only(~self._is_outdone(nodes)), self._effort(pool))

    @property
    def _section(self) -> Section:
        return Section(self.siting.kernel.chart, self.siting.surface.plane)

    def _new_pool(self) -> tuple[Pool, Sites]:
        # Trials depend on their point, so a resumed run must have the very same members.
        siting, once = self.siting, self.campaign.runner.once
        members = siting.at(once(f"{self.name}_places", siting.member_places))
        rows = once(f"{self.name}_members", lambda: members.rows)
        pool = Pool(self.campaign, self.name, siting.kernel, siting.points(rows))
        pool.grow_to(_FIRST_TRIALS_PER_WORTH * self.trials)
        return pool, members

    def _histograms(self, pool: Pool, sites: Sites, first_trial: int = 0) -> Histograms:
        siting, points, knots = self.siting, self.siting.points(sites.rows), None
        if is_profiled(self.experiment, siting.surface.plane):
            knots = knots_about(siting.sampler, self._section, points, siting.sigmas + 1)
        return pool.histograms(points, knots, first_trial)

    def _weighed(self, pool: Pool, sites: Sites) -> Nodes:
        return Nodes(sites, np.zeros(len(sites.level), bool), self._histograms(pool, sites))

    def _quantiles(self, nodes: Nodes, level: float) -> Quantiles:
        provenance = self.grid.provenance
        found = nodes.histograms.quantiles(level, provenance.has_counts)
        return found._replace(critical=found.critical + provenance.tie_chi2)

    def _scouts(self, pool: Pool, members: Sites, on_grid: Nodes) -> Nodes | None:
        """The pool at the grid and at its members, unless the grid's own trials contradict it."""
        siting, level = self.siting, self.levels[-1]
        plain = on_grid.only(siting.is_worth_scouting(on_grid.sites))
        members = members.only(siting.is_worth_scouting(members))
        members = members.joined(siting.lowest())
        if len(plain.is_plain) < _FEWEST_CHECKED:
            # With the pool's own seed, a member's plain trials would be the pool's.
            apart = self.campaign._replace(seed=self.campaign.seed + 2**32)
            own = members.at_most(_FEWEST_CHECKED)
            plain = plain.joined(self._plain(apart, own, self.grid.trials.per_point))
        scouts = self._weighed(pool, plain.sites.joined(members))
        pooled = scouts.only(np.arange(len(plain.is_plain))).histograms
        self.cross_check = CrossCheck.of(plain.histograms, pooled, self.grid.provenance.tie_chi2)
        if self.cross_check and not self.cross_check.has_passed:
            self.faults.append("the cross-check has failed")
        is_usable = self._quantiles(scouts, level).worth >= trials_needed(level)
        if not is_usable.any():
            self.faults.append("too few effective trials are in the tail")
        return None if self.faults else scouts.only(is_usable)

    def _along_contours(self, pool: Pool, nodes: Nodes) -> Nodes | None:
        """Those that the pool serves in the end. Better values move a contour, so this repeats."""
        for placing in itertools.count():
            is_needed, wanted = self._placed(nodes)
            if has_changed := bool(len(wanted.level)) and placing < _MOST_PLACINGS:
                nodes = nodes.joined(self._weighed(pool, wanted))
                is_needed = np.r_[is_needed, np.ones(len(wanted.level), bool)]
            while grown := self._grown(pool, nodes, is_needed):
                nodes, has_changed = grown, True
            if not has_changed:
                break

        is_sound = nodes.histograms.has_sound_weights
        shares, levels = self._shares_reached(nodes), nodes.sites.level
        is_short = (levels != SCOUT) & (shares < 1)
        if count := np.count_nonzero(is_needed & ~is_sound):
            self.faults.append(f"the mean weight is not 1 at {count:,} point(s)")
        if count := np.count_nonzero(is_needed & is_short & is_sound):
            self.faults.append(f"too few effective trials are in the tail at {count:,} point(s)")
        for level in filter(self._is_beyond_plain_trials, self.levels):
            # Nothing better can be had, and the contour reports what they are worth.
            is_usable = self._quantiles(nodes, level).worth >= trials_needed(level)
            is_short &= ~(is_usable & (levels == level))
        return nodes.only(is_kept) if (is_kept := is_sound & ~is_short).any() else None

    def _placed(self, nodes: Nodes) -> tuple[PerNode, Sites]:
        """Which nodes lie along the contours that all of them give, and where more must."""
        used = nodes.only(~self._is_outdone(nodes))
        values = np.column_stack([self._quantiles(used, level).critical for level in self.levels])
        maps = BetweenPlaces(used.sites.places, self.siting.scan_shape)(values)
        is_needed, wanted = np.zeros(len(nodes.is_plain), bool), []
        for level, critical in zip(self.levels, maps, strict=True):
            earlier = nodes.sites.only(is_own := nodes.sites.level == level)
            is_needed[is_own], new = self.siting.along_contour(level, critical, earlier)
            wanted.append(new)
        return is_needed, Sites.joined(*wanted)

    def _shares_reached(self, nodes: Nodes) -> Float[np.ndarray, " nodes"]:
        """Each node's worth over that which its level needs. A scout is held to the lowest."""
        shares = np.zeros(len(nodes.is_plain))
        for level in self.levels:
            is_own = nodes.sites.level.clip(min=self.levels[0]) == level
            shares[is_own] = self._quantiles(nodes, level).worth[is_own]
            shares[is_own] /= worth_needed(self.trials, level)
        return shares

    def _grown(self, pool: Pool, nodes: Nodes, is_needed: PerNode) -> Nodes | None:
        """The nodes with more of the pool's trials. It is None if no more would pay."""
        is_short = is_needed & nodes.histograms.has_sound_weights
        is_short &= self._shares_reached(nodes) < 1
        if (trials := self._cheapest_pool(pool, nodes.only(is_short))) > pool.trials:
            pool.grow_to(round(min(_SPARE * trials, _MOST_GROWTH * pool.trials)))
        # Nodes that share all their trials give smoother contours, but a costly chi2 forbids that.
        is_behind = (is_short | self.siting.kernel.is_quick_plane) & (
            nodes.histograms.trials < pool.trials
        )
        if not is_behind.any():
            return None
        histograms, counts = nodes.histograms, nodes.histograms.trials
        for count in np.unique(counts[is_behind]):
            own = is_behind & (counts == count)
            more = self._histograms(pool, nodes.sites.only(own), first_trial=int(count))
            histograms = histograms.plus(more, at=own)
        return nodes._replace(histograms=histograms)

    def _cheapest_pool(self, pool: Pool, short: Nodes) -> float:
        """Its size, given that each node which it leaves short then needs plain trials."""
        sizes = short.histograms.trials / self._shares_reached(short).clip(min=1e-9)
        plain = np.array([worth_needed(self.trials, level) for level in short.sites.level])
        most = _MOST_TRIALS_PER_WORTH * max(self.trials, 1000)
        choices = np.r_[pool.trials, sizes[(sizes > pool.trials) & (sizes < most)]]
        left_to_plain = (sizes > choices[:, None]) @ plain
        return choices[np.argmin(choices + _COST_OF_A_PLAIN_TRIAL * left_to_plain)]

    def _is_outdone(self, nodes: Nodes) -> PerNode:
        """Which scouts would only bring their noise to a contour that has better nodes."""
        is_rough, places = self._shares_reached(nodes) < _ROUNDED_ONE, nodes.sites.places
        is_scout = nodes.sites.level == SCOUT
        return is_scout & is_rough & self.siting.is_beside(places, places[~is_rough & ~is_scout])

    def _is_beyond_plain_trials(self, level: float) -> bool:
        return worth_needed(self.trials, level) > max(_MOST_PLAIN_TRIALS, self.trials)

    def _plain(self, campaign: Campaign, sites: Sites, trials: int) -> Nodes:
        name = f"{self.name}_plain_{hash_of(np.append(sites.rows, campaign.seed))}"
        points, plane = self.siting.points(sites.rows), self.siting.surface.plane
        run = plane_trials(campaign, name, self.experiment, plane, points, trials)
        self.plain_runs.append(run)
        return Nodes.of_plain(sites, run.delta_chi2.rows())

    def _with_plain_nodes(self, nodes: Nodes) -> Nodes:
        """With plain trials along those parts of the contours that have no nodes."""
        most = max(self.siting.sizes.most_plain_nodes // len(self.levels) // _PLAIN_PLACINGS, 1)
        for _ in range(_PLAIN_PLACINGS):
            _, wanted = self._placed(nodes)
            for level in itertools.filterfalse(self._is_beyond_plain_trials, self.levels):
                if len((own := wanted.only(wanted.level == level)).level):
                    trials = worth_needed(self.trials, level)
                    nodes = nodes.joined(self._plain(self.campaign, own.at_most(most), trials))
        return nodes

    def _calibration(self, nodes: Nodes, effort: Effort) -> Calibration:
        is_needed, wanted = self._placed(nodes)
        contours = []
        for level in self.levels:
            if not (is_own := nodes.sites.level == level).any():
                raise ConvergenceError(
                    f"a level of {level_in_words(level)} is beyond plain trials, and weighted "
                    f"ones cannot serve it here: {'; '.join(self.faults)}"
                )
            own = nodes.only(is_own & is_needed if (is_own & is_needed).any() else is_own)
            rows, columns = own.sites.places.T.astype(int)
            dm2, mixing = self.siting.surface.axes
            found, missing = self._quantiles(own, level), int(np.sum(wanted.level == level))
            contours.append(
                Contour(level, dm2[rows], mixing[columns], *found, own.is_plain, missing)
            )

        levels, critical = [], []
        for level in ladder(self.levels, self.siting.sigmas):
            found = self._quantiles(nodes, level)
            if level <= self.levels[-1] or np.median(found.worth) >= trials_needed(level):
                levels.append(level)
                critical.append(found.critical)
        table, shape = np.transpose(critical).astype(np.float32), self.siting.scan_shape
        return Calibration(tuple(contours), levels, nodes.sites.places, table, shape, effort)

    def _effort(self, pool: Pool | None) -> Effort:
        runs: list[Pool | Trials] = [*self.plain_runs, *([pool] if pool else [])]
        return Effort(
            pooled_trials=pool.trials if pool else 0,
            members=pool.members.size if pool else 0,
            plain_trials=sum(run.total for run in self.plain_runs),
            failed_fits=sum(run.failed_fits for run in runs),
            seconds=sum(run.seconds for run in runs),
            cross_check=self.cross_check,
            faults=self.faults,
        )
