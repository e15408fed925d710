"""Whether a fit converged, and the chapters on the fit of a `Model`."""

import re
from collections.abc import Sequence
from functools import partial

import pandas as pd

import bayesaq as aq
from bayesaq.engines.plan import SAMPLERS
from bayesaq.estimators.predictor import Predictor
from bayesaq.inference.diagnostics import LEAST_ESS, MOST_R_HAT
from bayesaq.inference.summary import Sampled
from bayesaq.landuse.base import SelectedFit
from bayesaq.plots.posterior import plot_residuals, plot_trends
from bayesaq.programs.aliasing import dropped_note
from bayesaq.runtime.wording import counted, rounded
from bayesaq.study.report.chapters import Alert, Bullets, Chapter, Finding, Picture
from bayesaq.study.report.numbers import Quantity
from bayesaq.study.report.parameters import parameter_table, prior_in_words
from bayesaq.study.report.tables import TableColumn

_METHODS = {
    "independence": "The hyperparameters were drawn by independence Metropolis chains.",
    **dict.fromkeys(
        ["blocks", "panel"],
        "The hyperparameters were drawn from a normal approximation to their likelihood.",
    ),
    "nuts": "The hyperparameters were drawn by the No-U-Turn sampler.",
    "mode": "The hyperparameters stand at their mode, so intervals leave out their uncertainty.",
    "exact": "Every hyperparameter is fixed, so the draws are exact.",
}


def problems_in_words(problems: Sequence[str]) -> str:
    """A fit's `problems`, with the diagnostics' names written out."""
    text = re.sub(r"\bess under\b", "the effective sample size is under", "; ".join(problems))
    return re.sub(r"\br_hat over\b", "R-hat is over", text)


def convergence(fit: Predictor | Sampled) -> Finding:
    """Whether the fit converged, by the test that suits its method."""
    if not fit.converged:
        text = (
            f"The fit has not converged: {problems_in_words(fit.problems)}. Do not rely on any "
            "result in this report."
        )
        return Finding("Convergence", text, warns=True)
    drawn = fit.sampled if isinstance(fit, SelectedFit) else fit
    if isinstance(drawn, Sampled) and drawn.method in SAMPLERS:
        summary = drawn.summary()
        text = (
            f"The fit converged. The least effective sample size is {summary['ess'].min():,.0f}, "
            f"where {LEAST_ESS} is enough, and the greatest R-hat is {summary['r_hat'].max():.3f}, "
            f"where up to {MOST_R_HAT} is allowed."
        )
    elif isinstance(fit, Sampled):
        text = f"The fit converged. {_METHODS[fit.method]}"
    elif isinstance(fit, SelectedFit):
        text = "This fit needs no Markov chains, so it has none to check for convergence."
    else:
        text = "The fit converged: the search for its hyperparameters found their mode."
    return Finding("Convergence", text)


def adaptation_chapter(fit: aq.Fit) -> Chapter:
    """What ``spacetime()`` or ``space()`` found. It is empty for other formulas."""
    chapter = Chapter("What the model found", [])
    if fit.findings:
        words = (
            f"Each sd is on the scale of {Quantity.modelled(fit.model)}. A field's range and its "
            "memory are the distance and the time at which its correlation has fallen to about "
            "0.14."
        )
        chapter.blocks += [words, Bullets(fit.findings)]
        if fit.sd_varies:
            caption = "The factor that multiplies the sd at each place, apart from the season."
            chapter.blocks.append(Picture(caption, fit.plot_sd))
    return chapter


def posterior_chapter(fit: aq.Fit, trends: pd.DataFrame) -> Chapter:
    """The parameters beside their priors, and the trends."""
    model, summary, scale = fit.model, fit.summary(), Quantity.modelled(fit.model)
    coefficients = model.encoder.covariates.names
    priors = dict.fromkeys(coefficients, "vague normal")
    priors |= {name: prior_in_words(prior) for name, prior in model.priors.items()}
    caption = (
        f"The posterior of each parameter. Coefficients and SDs are on the scale of {scale}"
        f"{f', in {scale.unit}' if scale.unit else ''}."
    )
    if summary["ess"].notna().any():
        caption += " ESS is the effective sample size, and R-hat compares the chains."
    summary = summary.assign(prior=pd.Series(priors, dtype=object))
    table = parameter_table(caption, summary, coefficients, [TableColumn("prior", "Prior", str)])
    chapter = Chapter("Posterior", [table])
    if model.dropped_columns:
        chapter.blocks.append(dropped_note(model.dropped_columns))
    if len(trends):
        caption = f"What each trend in time adds to {scale}, with its 95% interval."
        chapter.blocks.append(Picture(caption, partial(plot_trends, trends, scale.name)))
    return chapter


def plan_chapter(fit: aq.Fit) -> Chapter:
    """The engine, and what it approximates."""
    engine = fit.plan.engine.replace("kalman", "Kalman")
    words = f"The Gaussian terms were integrated out by the {engine} engine."
    if not fit.plan.approximations:
        return Chapter("Plan", [f"{words} Nothing is approximated."])
    words += " These are its approximations:"
    return Chapter("Plan", [words, Bullets(fit.plan.approximations)])


def diagnostics_chapter(fit: aq.Fit, fitted: pd.DataFrame) -> Chapter:
    """The chains, and the residuals from the medians of `Fit.fitted`."""
    chapter, sizes = Chapter("Diagnostics", [_METHODS[fit.method]]), fit.posterior.sizes
    caption = "The posterior of each parameter."
    if fit.method in SAMPLERS:
        chapter.blocks = [
            f"{_METHODS[fit.method]} The sample is {counted(sizes['chain'], 'chain')} of "
            f"{sizes['draw']:,} draws, from seed {fit.seed}."
        ]
        caption = "The posterior of each parameter, beside its prior. The chains should agree."
    if not fit.converged:
        remedy = (
            "Ask for more draws under [fit], give those parameters firmer priors, or drop their "
            "terms."
        )
        chapter.blocks.append(Alert(f"{convergence(fit).text} {remedy}"))
    medians = fit.model.response.forward(fitted["median"].to_numpy())
    chapter.blocks += [
        Picture(caption, fit.plot),
        Picture(
            "Readings against their fitted values, and the residuals against a normal "
            "distribution. The model has seen these readings, so they show its shape and "
            "outliers, and not its skill at new places.",
            partial(plot_residuals, fit.model.values, medians, Quantity.modelled(fit.model).name),
        ),
    ]
    return chapter


def mesh_chapter(fit: aq.Fit) -> Chapter:
    """How well the mesh stands for the Matérn fields. It is empty without a mesh."""
    chapter = Chapter("Mesh", [])
    if fit.mesh:
        chapter.findings = [Finding("Mesh", each, warns=True) for each in fit.mesh_problems]
        chapter.blocks += [
            f"At the fitted range of {rounded(each.range)} km, the field on the mesh has "
            f"{each.least_variance:.0%} to {each.most_variance:.0%} of the exact Matérn variance, "
            f"and its correlations are within {each.correlation_error:.3f} of the exact ones."
            for each in fit.mesh_accuracy
        ]
        draw = partial(fit.mesh.plot, fit.model.data, fit.model.region)
        chapter.blocks.append(Picture("The mesh of triangles, with the monitors.", draw))
    return chapter
