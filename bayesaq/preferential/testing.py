"""The Monte Carlo test for preferential sampling of Watson (2021), and its other nulls."""

import math
from collections.abc import Iterable
from inspect import signature
from types import SimpleNamespace

import numpy as np
import pandas as pd

from bayesaq.errors import InputError, check_choice, check_count
from bayesaq.estimators.covariates import TimesLike
from bayesaq.geography.regions import ShapesLike
from bayesaq.model.fit import Fit
from bayesaq.model.joint.fit import ResponseFit
from bayesaq.model.model import Model
from bayesaq.preferential.domain import SitingDomain
from bayesaq.preferential.networks import Networks, NetworkSimulator, SitingRules
from bayesaq.preferential.nulls import READINGS_A_NETWORK, NullSimulator
from bayesaq.preferential.results import PreferentialTest
from bayesaq.preferential.sites import LEAST_SITES, RegionSites
from bayesaq.preferential.statistic import check_uneven
from bayesaq.runtime.progress import bar, silenceable
from bayesaq.runtime.resources import check_memory
from bayesaq.runtime.wording import counted, how_to_get_a_fit, rounded, short

_METHODS = {
    "procedure": "each with a field and readings simulated from the model, and fitted anew",
    "surface": "laid on the fitted surface",
    "draws": "laid on posterior draws of the surface",
}


def _null_and_method(null: str | None, method: str | None, has_rules: bool) -> tuple[str, str]:
    """Fill in the defaults of the two, each of which depends on the other."""
    sites_move = has_rules or method in ("surface", "draws")
    if null is None:
        null = "clustered" if sites_move else "observed"
    check_choice("null", null, ("observed", "uniform", "clustered"))
    if method is None:
        method = "procedure" if null == "observed" else "surface"
    check_choice("method", method, _METHODS)
    if null == "observed" and sites_move:
        raise InputError(
            'null="observed" leaves the sites where they are, so it takes no other method and '
            'no rule of siting. Use null="clustered" or null="uniform".'
        )
    return null, method


class PreparedTest:
    """A test whose arguments have been checked against a model, before there need be a fit.

    It takes the keywords of `preferential_test`, whose signature supplies the defaults.
    """

    def __init__(self, model: Model, **keywords: object) -> None:
        call = signature(preferential_test).bind_partial(**keywords)
        call.apply_defaults()
        given = SimpleNamespace(**call.arguments)
        covariates = given.candidates, given.intensity, given.layer
        rules = given.spacing, given.districts, given.cap

        check_count("simulations", given.simulations, 39)
        several = pd.api.types.is_list_like(given.neighbours)
        neighbours = list(given.neighbours) if several else [given.neighbours]
        for each in neighbours or [given.neighbours]:
            check_count("neighbours", each)
        self.simulations: int = given.simulations
        self.neighbours = sorted({int(each) for each in neighbours})
        has_rules = any(each is not None for each in covariates + rules)
        self.null, self.method = _null_and_method(given.null, given.method, has_rules)
        if model.specification.latent and self.method == "procedure":
            raise InputError('An explicit latent model cannot be refitted. Use null="clustered".')
        self.sites = RegionSites(model, given.region, timed=given.time is not None)
        self._choose_times(given.time)
        numbers = len(neighbours) * (12 * len(self.chosen) + 8 * len(self.time_indices))
        check_memory(
            8.0 * self.simulations * numbers,
            f"A test with {self.simulations:,} simulations",
            "Ask for fewer.",
        )

        self.remarks: list[str] = []
        self.networks = "copies of the real network"
        if self.null != "observed":
            domain = SitingDomain.of(self.sites, *covariates)
            self._prepare_siting(domain, SitingRules.of(domain, model.plane, *rules))

    def _choose_times(self, time: TimesLike) -> None:
        sites, reporting = self.sites, self.sites.history.reporting
        self.asked, least = sites.time_indices(time), max(LEAST_SITES, self.neighbours[-1] + 2)
        counts = reporting[:, self.asked].sum(axis=0)
        if counts.max() < least:
            best = short(sites.times[self.asked[counts.argmax()]])
            when = f" at {sites.time_name} {best}. Try another time" if sites.time_name else ""
            raise InputError(
                f"A test with {counted(self.neighbours[-1], 'neighbour')} needs {least} sites, and "
                f"the region has {counts.max()}{when}."
            )
        self.time_indices = self.asked[counts >= least]
        check_uneven(sites.places[reporting[:, self.asked[counts.argmax()]]], self.neighbours[-1])
        self.chosen = np.flatnonzero(reporting[:, self.time_indices].any(axis=1))

    def _prepare_siting(self, domain: SitingDomain, rules: SitingRules) -> None:
        running = self.sites.history.reporting[self.chosen][:, self.time_indices]
        if len(domain.places) == len(running) and running.all():
            raise InputError("The candidates are just the real sites, so no other network exists.")
        effects = domain.effects(self.chosen)
        self.siting = NetworkSimulator(
            domain, domain.covariates.to_numpy() @ effects, rules, running
        )

        fitted = ", ".join(f"{x:+.3g} {name}" for name, x in (effects / domain.scales).items())
        traits = {
            "as clustered as the real one": self.null == "clustered",
            "placed uniformly": self.null == "uniform" and not fitted,
            f"with a log intensity of {fitted}": fitted,
            f"among {len(domain.places):,} candidate sites": not domain.side,
            f"with sites {rounded(rules.spacing)} km apart or more": rules.spacing,
            "within each district's cap": rules.districts is not None,
        }
        self.networks = "networks " + ", ".join(name for name, holds in traits.items() if holds)
        real = Networks(domain.homes[None, self.chosen], self.sites.places[None, self.chosen])
        if (rules.spacing or rules.districts is not None) and not rules.kept_by(real, running):
            self.remarks.append("The real network does not keep to the spacing or the caps.")
        if self.null == "uniform":
            self.remarks.append("This null also rejects networks that cluster for other reasons.")
        if len(domain.places) < 2 * len(running):
            self.remarks.append("Most candidates are real sites, so the test has little power.")
        if self.sites.region_is_hull and domain.side:
            self.remarks.append("No region was given, so the sites' convex hull stands for it.")

    def _simulate(self, simulator: NullSimulator, seed: int) -> np.ndarray:
        count, rng = self.simulations, np.random.default_rng(seed)
        with bar("Simulating", 1) as advance:
            if self.null == "observed":
                return simulator.refitted(count, seed, advance)
            domain = self.siting.domain
            if self.method != "procedure":
                simulator.fit.model.check_places(domain.places)
            wanted = math.ceil(count / READINGS_A_NETWORK) if self.method == "procedure" else count
            if self.null == "clustered":
                networks = self.siting.clustered(simulator.places, wanted, rng)
            else:
                networks = self.siting.independent(wanted, rng)
            if self.method == "surface":
                return simulator.on_surface(domain, networks, advance)
            if self.method == "draws":
                return simulator.on_draws(domain, networks, seed, advance)
            return simulator.moved_and_refitted(networks, seed, advance)[:count]

    def run(self, fit: Fit, seed: int) -> PreferentialTest:
        """Test a fit of the model."""
        if isinstance(fit, ResponseFit):  # The siting is that of one response's own network.
            fit = fit.alone()
        sites = self.sites
        simulator = NullSimulator(fit, sites, self.time_indices, self.chosen, self.neighbours)
        observed, simulated = simulator.observed(), self._simulate(simulator, seed)
        changes = sites.history.changes(self.asked)
        changes.index = pd.Index(sites.times[self.asked], name=sites.time_name)
        remarks = self.remarks.copy()
        if fit.model.covariates:
            remarks.append("The field is what the model's covariates leave unexplained.")
        return PreferentialTest(
            observed,
            simulated,
            self.neighbours,
            changes,
            np.isin(self.asked, self.time_indices),
            int(sites.outside[:, self.time_indices].any(axis=1).sum()),
            self.null,
            self.method,
            f"{self.simulations:,} {self.networks}, {_METHODS[self.method]}",
            remarks,
        )


@silenceable
def preferential_test(
    fit: Fit,
    region: ShapesLike | None = None,
    *,
    time: TimesLike = None,
    neighbours: int | Iterable[int] = 3,
    simulations: int = 4000,
    seed: int = 0,
    null: str | None = None,
    method: str | None = None,
    intensity: str | None = None,
    layer: ShapesLike | None = None,
    candidates: ShapesLike | None = None,
    spacing: float | None = None,
    districts: ShapesLike | None = None,
    cap: int | str | None = None,
    progress: bool = True,
) -> PreferentialTest:
    """Test whether sites lie closer together where the fitted field is high, or where it is low.

    The statistic, rho, is Spearman's correlation between the field at each site and the mean
    distance to its nearest neighbours (Watson 2021). It is negative if sites favour high values.

    Parameters
    ----------
    fit
        The fit of a model that has a spatial field.
    region
        Polygons. Sites outside them are left out. By default, the model's region.
    time
        One time, a list, or "all". By default the latest. Several get one simultaneous p-value.
    neighbours
        How many neighbours: one number or several.
    simulations
        How many values of rho make the null distribution. At least 39.
    seed
        The same seed gives the same simulations.
    null : {"observed", "uniform", "clustered"}
        The networks to compare with: the real one, or sites placed independently, or clustered
        like the real ones. The default is "observed", or "clustered" if the sites have to move.
    method : {"procedure", "surface", "draws"}
        Their field: simulated and fitted anew, the fitted surface, or posterior draws of it. The
        default is "procedure" for the observed network, and "surface" for others.
    intensity, layer
        Covariates that draw sites, such as "log(density)", and points or polygons that have them.
    candidates
        The points at which a site could stand, beside the real sites.
    spacing
        The least distance between sites, in km.
    districts, cap
        Polygons, and the most sites in each: a number, or the name of a column.
    progress
        Whether to show a progress bar.

    Returns
    -------
    PreferentialTest
        The statistic, its p-values and its null distribution.
    """
    keywords = {name: value for name, value in locals().items() if name != "fit"}
    if not isinstance(fit, Fit):
        advice = "Pass its naive fit." if hasattr(fit, "naive") else how_to_get_a_fit(fit)
        raise InputError(f"preferential_test takes a Fit, not a {type(fit).__name__}. {advice}")
    check_count("seed", seed, 0)
    return PreparedTest(fit.model, **keywords).run(fit, seed)
