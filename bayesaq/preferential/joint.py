"""Fitting the joint model of siting and pollution."""

import geopandas as gpd
import jax
import numpy as np
from numpyro.diagnostics import effective_sample_size

from bayesaq.errors import InputError, check_count
from bayesaq.geography.regions import ShapesLike
from bayesaq.inference import diagnostics
from bayesaq.inference.run import check_chains
from bayesaq.inference.summary import by_chain
from bayesaq.inference.thinning import HYPER_POINTS, thin
from bayesaq.model.fit import Fit
from bayesaq.model.model import Model
from bayesaq.prediction.averages import Averages
from bayesaq.preferential import sampler, shrinkage
from bayesaq.preferential.choices import arrange
from bayesaq.preferential.corrected import Correction, PreferentialFit, side_probabilities
from bayesaq.preferential.domain import SitingDomain
from bayesaq.preferential.hyperpoints import POINTS, HyperLayout, lay_out
from bayesaq.preferential.sampler import Samples
from bayesaq.preferential.sites import RegionSites
from bayesaq.programs.running import replay_each
from bayesaq.runtime.progress import bar, silenceable
from bayesaq.runtime.resources import check_memory

#: What the progress bar expects of each chain.
_USUAL_DRAWS = 1000
#: Draws of the field that are kept for each value of the hyperparameters that predictions mix.
_KEPT = 40
#: The Monte Carlo standard error of the probability of a preference: what chains run for, and the
#: most that counts as converged.
_WANTED_ERROR, _MOST_ERROR = 0.018, 0.02
_SCALARS = ("preference", "retention", "staying")


def check_siting(
    model: Model,
    region: ShapesLike | None,
    intensity: str | None,
    layer: ShapesLike | None,
    candidates: ShapesLike | None,
) -> gpd.GeoSeries:
    """Refuse faulty arguments before they cost a fit. Returns the region."""
    if model.barriers is not None or model.specification.latent:
        raise InputError("The joint model takes no barriers, and no explicit latent variable.")
    sites = RegionSites(model, region)
    if sites.region_is_hull:
        raise InputError(
            "A correction depends on where sites could have stood. Give that as the region."
        )
    offered = len(SitingDomain.of(sites, candidates, intensity, layer).places)
    if offered < 2 * len(sites.places):
        raise InputError(
            f"The {len(sites.places)} sites took most of the {offered} candidate places, so "
            "their choice says little. Give twice as many candidates as sites, or more."
        )
    return sites.region


def _exact_fit(subject: Model | Fit, seed: int) -> Fit:
    """A full posterior under the exact kernel, which the covariances among cells need."""
    model = subject.model if isinstance(subject, Fit) else subject
    if type(subject) is Fit and subject.mesh is None and subject.method != "mode":
        return subject
    return model.like(mesh="exact").fit(seed)


def _reweighted(raw: Samples, layout: HyperLayout, usual_sd: float) -> Samples:
    """Draws under the prior itself, each with the probability that it has a preference."""
    if "clustering_sd" not in raw:
        return raw | {"inclusion": np.ones(raw["preference"].shape)}
    per_usual_sd = raw["preference"] * usual_sd / layout.sds[raw["point"]]
    inclusion = shrinkage.inclusion_probability(per_usual_sd, raw["clustering_sd"])
    kept = shrinkage.resample(per_usual_sd, raw["clustering_sd"])
    chains = np.arange(len(kept))[:, None]
    return {name: x[chains, kept] for name, x in (raw | {"inclusion": inclusion}).items()}


def _parameters(samples: Samples, layout: HyperLayout, domain: SitingDomain) -> Samples:
    """The siting's parameters, in the units of the field and of the covariates."""
    values = {name: samples[name].astype(float) for name in _SCALARS if name in samples}
    if "clustering_sd" in samples:
        values["clustering_sd"] = np.abs(samples["clustering_sd"])
        values["clustering_range"] = np.exp(samples["log_clustering_range"])
    for name in {"preference", "retention"} & set(values):
        values[name] /= layout.sds[samples["point"]]
    for index, (name, scale) in enumerate(domain.scales.items()):
        values[f"intensity[{name}]"] = samples["effects"][:, :, index].astype(float) / scale
    return values


def _converged(parameters: Samples) -> bool:
    """Whether the chains clear the limits of convergence, with a margin."""
    chains = np.stack(list(parameters.values()), axis=2)
    return bool(
        diagnostics.ess(chains).min() > 1.05 * diagnostics.LEAST_ESS
        and diagnostics.r_hat(chains).max() < diagnostics.MOST_R_HAT - 0.001
    )


def _probability_error(samples: Samples) -> float:
    """The Monte Carlo standard error of the probability of a preference, for high or for low."""
    sides = side_probabilities(samples["preference"], samples["inclusion"])
    sides = [x for x in sides if x.std() > 1e-6]
    return max((x.std() / np.sqrt(abs(effective_sample_size(x))) for x in sides), default=0.0)


def _correction(layout: HyperLayout, averages: Averages, draws: Samples, seed: int) -> Correction:
    """Thin the chains to a few points of the hyperparameters, each with some draws of the field."""
    rng, visits = np.random.default_rng(seed), draws["point"].ravel()
    support = visits[thin(layout.positions[visits], HYPER_POINTS // 2)[0]].repeat(2)
    chosen = np.empty((HYPER_POINTS, _KEPT), int)
    for point in np.unique(support):
        # A systematic sample in the order of the preference, which the correction follows.
        own = np.flatnonzero(visits == point)
        own = own[draws["preference"].ravel()[own].argsort()]
        slots = chosen[support == point].shape
        ranks = (rng.permutation(np.prod(slots)) + rng.random()) / np.prod(slots) * len(own)
        chosen[support == point] = own[ranks.astype(int)].reshape(slots)
    white = draws["field"].reshape(len(visits), -1)[chosen]
    return Correction(layout.values[support], averages, white)


@silenceable
def preferential_fit(
    model: Model | Fit,
    region: ShapesLike | None = None,
    *,
    intensity: str | None = None,
    layer: ShapesLike | None = None,
    candidates: ShapesLike | None = None,
    clustering: bool = True,
    seed: int = 0,
    draws: int | None = None,
    chains: int = 4,
    progress: bool = True,
) -> PreferentialFit:
    """Fit the readings and the siting together, to correct maps and means for a preference.

    Sites open with an intensity that follows the model's field, any covariates, and a field of the
    siting's own. If some closed, their odds of staying follow the model's field too. A prior with
    a spike and a slab shrinks the correction by the evidence for a preference.

    Parameters
    ----------
    model
        A `Model`, or its `Fit`.
    region
        Polygons in which sites could have stood. By default, the model's region.
    intensity, layer, candidates
        As in `preferential_test`.
    clustering
        Whether the siting has its own field. Without it, every cluster is put down to pollution,
        as in Diggle, Menezes and Su (2010).
    seed
        The same seed gives the same fit.
    draws
        For each chain. By default, as many as convergence takes.
    chains
        How many Markov chains to run.
    progress
        Whether to show a progress bar.

    Returns
    -------
    PreferentialFit
        The posterior of the preference, with corrected predictions, maps and regional means.
    """
    if not isinstance(model, Model | Fit):
        raise InputError(f"preferential_fit takes a Model or a Fit, not a {type(model).__name__}.")
    check_count("seed", seed, 0)
    check_chains(chains, draws)
    region = check_siting(
        model.model if isinstance(model, Fit) else model, region, intensity, layer, candidates
    )
    naive = _exact_fit(model, seed)
    sites = RegionSites(naive.model, region)
    domain = SitingDomain.of(sites, candidates, intensity, layer)

    typical = replay_each(naive.model.program, naive.hyperparameters.median().to_numpy()[None])[0]
    choices, averages = arrange(sites, domain, typical.terms, clustering)
    size, cells = len(averages.places), len(naive.specification.problem.cells.rows)
    check_memory(
        size * (12.0 * POINTS * size + 8 * chains * (draws or sampler.MOST_DRAWS))
        + 50 * size * (cells + len(sites.times) * naive.plan.matrix_size),
        f"A joint model of {len(sites.places):,} sites at {len(sites.times):,} times",
        "Average the readings over longer periods, or use a smaller region.",
    )

    usual_sd = np.sqrt(averages.prior(typical.terms).diagonal().mean())

    def enough(raw: Samples) -> bool:
        samples = _reweighted(raw, layout, usual_sd)
        return _probability_error(samples) <= _WANTED_ERROR and _converged(
            _parameters(samples, layout, domain)
        )

    first, *generators = np.random.default_rng(seed).spawn(chains + 1)
    choices, total = jax.device_put(choices), sampler.WARM_UP + (draws or _USUAL_DRAWS)
    with bar("Sampling the joint model", total) as advance:
        layout = lay_out(naive, averages, usual_sd, choices, first)
        raw = sampler.run_chains(layout.points, choices, generators, draws, enough, advance)
    sampled = _reweighted(raw, layout, usual_sd)

    problems = []
    if not naive.converged:
        problems.append(f"the naive fit has not converged ({'; '.join(naive.problems)})")
    if (diverging := raw["diverging"].mean()) > 0.01:
        problems.append(f"{diverging:.0%} of the trajectories diverged")
    if draws is None and (error := _probability_error(sampled)) > _MOST_ERROR:
        problems.append(f"the probability of a preference has a Monte Carlo error of {error:.3f}")
    statistics = {name: sampled[name] for name in ("diverging", "n_steps", "inclusion")}
    result = PreferentialFit(
        naive,
        sites.region,
        by_chain(_parameters(sampled, layout, domain)),
        by_chain(statistics | {"field_sd": layout.sds[sampled["point"]]}),
        _correction(layout, averages, sampled, seed),
        seed,
        problems,
    )
    result.warn_unless_converged()
    return result
