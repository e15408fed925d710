"""From the learners' predictions to a predictive distribution.

    y(s, t) = blend(s, t) + sd(s, t) * residual(s, t)

The blend is that of `blend`, the heteroscedastic sd that of `spread`, and the residual field that
of `residual`. They are fitted in turn, as in feasible generalised least squares: a pilot blend
gives each row's variance and each time's effect, with which the blend is fitted again. Away from
the monitors, its mean is subject to the `safeguard`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpyro.distributions import Distribution
from scipy import special

from bayesaq.algebra.keyed import combine, keys_of, normals
from bayesaq.algebra.mixtures import Mixture, scale_factors
from bayesaq.ensembles.inputs import groups, site_membership
from bayesaq.ensembles.weighting.blend import Blend, BlendRows, program_of
from bayesaq.ensembles.weighting.fields import KeyedNoise
from bayesaq.ensembles.weighting.forms import FORMS, BlendInputs, Stack, VaryingWeights
from bayesaq.ensembles.weighting.hyperparameters import MEMBERS
from bayesaq.ensembles.weighting.residual import KrigedResiduals, StandardResiduals
from bayesaq.ensembles.weighting.safeguard import Safeguard
from bayesaq.ensembles.weighting.spread import Spread
from bayesaq.geography.plane import Plane, diameter
from bayesaq.programs.response import Response
from bayesaq.runtime import progress

#: Hyperparameters and widths are learned from a sample of this size at most.
_SITES, _ROWS = 400, 60_000
#: With so many rows for each site, none has much leverage.
_MANY = 100
_OCTILES = special.ndtri(np.arange(1, MEMBERS) / MEMBERS)


def _sample(training: BlendRows, rng: np.random.Generator) -> np.ndarray:
    sites = pd.factorize(training.evidence.points.places)[0]
    rows = np.flatnonzero(rng.permutation(sites.max() + 1)[sites] < _SITES)
    return np.sort(rng.permutation(rows)[:_ROWS])


def _difficulty(form: Stack, evidence: BlendInputs) -> np.ndarray:
    """Predictors of a large error: the level, the learners' disagreement, and remoteness."""
    level = form.level(evidence.predictions.mean(axis=1)[:, None])
    discord = np.log(evidence.predictions.std(axis=1) + 0.1 * form.error)
    return np.column_stack([level, np.arcsinh(level + 1.5), discord, evidence.difficulty])


def _residuals(blend: Blend, training: BlendRows) -> tuple[np.ndarray, np.ndarray]:
    """The residuals, and the factors ``(1 - leverage) ** -0.5`` that studentise them."""
    if len(training.values) > _MANY * len(blend.sites):
        return training.values - blend.means(training.evidence), np.ones(len(training.values))
    means, variances = blend.moments(training.evidence)
    noise = np.array([each["noise_sd"] for each in blend.members])[:, None] ** 2
    leverage = (variances * training.weights / noise).mean(axis=0)
    return training.values - means.mean(axis=0), np.clip(1 - leverage, 0.01, 1) ** -0.5


def _spread(form: Stack, rows: BlendRows, residuals: np.ndarray, width: str) -> Spread:
    """The model of the errors' sd, fitted to the rows that were measured and not imputed."""
    evidence, residuals = rows.evidence.take(rows.weights == 1), residuals[rows.weights == 1]
    sites = pd.factorize(evidence.points.places)[0]
    residuals = np.where(np.abs(residuals) > 1e-6 * form.error, residuals, 1e-6 * form.error)
    difficulty = _difficulty(form, evidence)
    return Spread.fit(
        evidence.modifiers, difficulty, residuals, sites, evidence.points.months, width
    )


def _day_effects(steps: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> pd.Series:
    """Each time's mean residual, shrunk as a random effect whose variance the moments give."""
    each = pd.DataFrame({"sum": weights * residuals, "weight": weights, "square": weights**2})
    days = each.assign(own=each["sum"] ** 2).groupby(steps).sum()
    pairs = (days["weight"] ** 2 - days["square"]).sum()
    shared = max((days["sum"] ** 2 - days["own"]).sum() / pairs, 0) if pairs > 1e-9 else 0
    noise = np.mean(weights * residuals**2)
    return days["sum"] * shared / (shared * days["weight"] + noise + 1e-300)


def _safeguard(
    blend: Blend, training: BlendRows, adjusted: BlendRows, folds: np.ndarray, rows: np.ndarray
) -> Safeguard:
    """From the measured readings among some rows, each predicted without its fold of sites."""
    (evidence, values, weights), blended = training.take(rows), np.empty(len(rows))
    for held in groups(folds[rows]).values():
        others = Blend.given(blend.form, adjusted.take(np.delete(rows, held)), blend.members)
        blended[held] = others.means(evidence.take(held))
    columns = evidence.predictions, blended, values, evidence.points.places
    return Safeguard.fit(*(each[weights == 1] for each in columns))


@dataclass(frozen=True)
class Blending:
    """The blend, the model of its errors' sd, and its residual field."""

    blend: Blend
    spread: Spread
    residual: KrigedResiduals
    parameters: dict[str, np.ndarray]  #: draws of the blend's hyperparameters
    adjusted: np.ndarray  #: the values and weights with which the blend took the rows
    rising: list[str]  #: the hyperparameters along which the density still rose
    safeguard: Safeguard | None = None  #: files of format 1 have none

    @classmethod
    def fit(
        cls,
        training: BlendRows,
        folds: np.ndarray,
        plane: Plane,
        kind: str = "gp",
        width: str = "gamma",
        priors: Mapping[str, Distribution | float] | None = None,
        seed: int = 0,
    ) -> Self:
        """``training.weights`` are one, or less for imputed readings.

        ``folds`` group the sites, whose places are on the ``plane``.
        """
        (evidence, values, weights), rng = training, np.random.default_rng(seed)
        form, chosen = FORMS[kind].of(evidence, values), _sample(training, rng)
        program = program_of(form, np.unique(evidence.points.places), priors or {}, plane.metric)
        sample, adjusted = training.take(chosen), training
        if isinstance(form, VaryingWeights):
            # A pilot gives the widths and day effects, after which rows count as independent.
            start = {name: program.starts.get(name, x) for name, x in program.priors.items()}
            residuals, factors = _residuals(Blend.given(form, sample, [start], True), sample)
            spread = _spread(form, sample, residuals * factors, width)
            precisions = spread(evidence.modifiers, _difficulty(form, evidence)) ** -2
            precisions *= weights / precisions.mean()
            days = _day_effects(sample.evidence.points.steps, residuals, precisions[chosen])
            effects = days.reindex(evidence.points.steps).fillna(0).to_numpy()
            adjusted = BlendRows(evidence, values - effects, precisions)

        with progress.bar("Blending", None) as advance:
            rough = Blend.given(form, adjusted.take(chosen), [], True)
            rough, parameters, rising = rough.tuned(program, rng, advance)
        blend = Blend.given(form, adjusted, rough.members)
        residuals, factors = _residuals(blend, adjusted._replace(values=values))
        spread = _spread(form, sample, (residuals * factors)[chosen], width)
        standard = residuals * factors / spread(evidence.modifiers, _difficulty(form, evidence))
        residual = KrigedResiduals.fit(
            StandardResiduals(evidence.points, standard, weights), plane, rng
        )
        judged = np.sort(rng.permutation(len(values))[:_ROWS])
        safeguard = _safeguard(blend, training, adjusted, folds, judged)
        taken = np.array(adjusted[1:])
        return cls(blend, spread, residual, dict(parameters), taken, rising, safeguard)

    def given(self, evidence: BlendInputs, rows: np.ndarray) -> Self:
        """With the same hyperparameters, had it been trained on some rows of its own evidence."""
        training = BlendRows(evidence, *self.adjusted).take(rows)
        blend = Blend.given(self.blend.form, training, self.blend.members)
        return replace(self, blend=blend, residual=self.residual.take(rows))

    def held_out(self, evidence: BlendInputs, folds: np.ndarray, response: Response) -> np.ndarray:
        """The mean of each of its own rows on the data's scale, `given` the other folds."""
        means = np.empty(len(folds))
        for held in (folds == fold for fold in range(folds.max() + 1)):
            others = self.given(evidence, np.flatnonzero(~held))
            means[held] = response.moments(others.mixture(evidence.take(held), True))[0]
        return means

    def summary(self, typical: BlendInputs, names: list[str], level: float) -> pd.DataFrame:
        """The table of `EnsembleFit.summary`, with the overall weights at some ``typical`` rows."""
        tails = np.array([1 - level, 1 + level]) / 2
        rows = {
            f"weight[{name}]": [mean, sd, *(mean + sd * special.ndtri(tails))]
            for name, mean, sd in zip(names, *self.weights(typical, True), strict=True)
        }
        if guard := self.safeguard:
            chosen = {"blend_share": guard.share, "blend_margin": guard.margin}
            rows |= {name: [x, 0, x, x] for name, x in chosen.items() if np.isfinite(x)}
        for name, draws in self.parameters.items():
            rows[name] = [draws.mean(), draws.std(), *np.quantile(draws, tails)]
        table = pd.DataFrame.from_dict(rows, "index", columns=["mean", "sd", "lower", "upper"])
        return table.rename_axis("parameter")

    def width(self, evidence: BlendInputs) -> np.ndarray:
        """The sd of each row's residual."""
        return self.spread(evidence.modifiers, _difficulty(self.blend.form, evidence))

    def weights(
        self, evidence: BlendInputs, overall: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd of `Blend.weights` or `Blend.overall_weights`, once safeguarded."""
        mean, sd = (self.blend.overall_weights if overall else self.blend.weights)(evidence)
        return self.safeguard.weights(mean) if self.safeguard else mean, sd

    def _guarded(self, evidence: BlendInputs, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The safeguard's means and its factors on the sd. It fades out at the blend's sites."""
        if not self.safeguard:
            return means, np.ones(len(means))
        which, places = pd.factorize(evidence.points.places)
        away = 1 - site_membership(places, self.blend.sites, self.blend.metric)[1][which]
        moves = self.safeguard(means, evidence.predictions) - means
        return means + away * moves, 1 + away * (self.safeguard.narrowing - 1)

    def mixture(self, evidence: BlendInputs, measurement: bool) -> Mixture:
        """Each row's predictive distribution, on the model's scale."""
        members = np.arange(MEMBERS) % len(self.blend.members)
        means, variances = self.blend.moments(evidence)[:, members]
        centre, narrowing = self._guarded(evidence, means.mean(axis=0))
        means = centre + narrowing * (means - means.mean(axis=0))
        shift, kriged = self.residual.moments(evidence.points)
        nugget = self.residual.nugget(measurement)
        width, factors = self.width(evidence), scale_factors(self.spread.tails)[:, None]
        variances = narrowing**2 * (variances + width**2 * nugget * factors**2)
        variances += width**2 * kriged + evidence.unseen
        return Mixture(means + width * shift, np.sqrt(variances))

    def draws(
        self,
        evidence: BlendInputs,
        measurement: bool,
        numbers: np.ndarray,
        seed: int,
        span: float,
        sign: float = 1,
    ) -> np.ndarray:
        """Joint draws, ``(draws, rows)``. See `KeyedNoise` for ``span`` and ``sign``."""
        sites, points = self.blend.sites, evidence.points
        noise = KeyedNoise(
            combine(seed, numbers), diameter(sites, points.metric) / np.sqrt(len(sites)), span, sign
        )
        centre, narrowing = self._guarded(evidence, means := self.blend.means(evidence))
        values = centre + narrowing * (self.blend.draws(evidence, numbers, noise.branch(0)) - means)
        kriged = self.residual.draws(points, numbers, int(combine(seed, 1)[0]))
        own = self.residual.nugget_draws(points, measurement, noise.branch(1))
        rows = combine(keys_of(points.places), keys_of(points.steps))
        ranks = normals(combine(noise.branch(2).keys[:, None], rows))
        own *= scale_factors(self.spread.tails)[np.searchsorted(_OCTILES, ranks)]
        values += self.width(evidence) * (kriged + narrowing * own)
        if (far := evidence.unseen > 0).any():
            steps, when = np.unique(points.steps[far], return_inverse=True)
            common = noise.branch(3).paths(1, steps, max(self.residual.settled.rho, 0.7))[when, 0].T
            values[:, far] += np.sqrt(evidence.unseen[far]) * common
        return values
