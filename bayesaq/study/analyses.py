"""A study's optional analyses.

Each checks its part of the study file at once, and returns what to run on the fit.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

import bayesaq as aq
from bayesaq.data.columns import match_column
from bayesaq.data.layers import as_layer, people_in
from bayesaq.exploration.readings import ExploredReadings
from bayesaq.exploration.trends import LEAST_TIMES
from bayesaq.geography.grids import Grid
from bayesaq.inference.run import check_chains
from bayesaq.preferential.joint import check_siting
from bayesaq.preferential.testing import PreparedTest
from bayesaq.runtime.files import TABLE_SUFFIXES
from bayesaq.runtime.wording import short
from bayesaq.study import spec
from bayesaq.study.large import MapOptions
from bayesaq.study.report.chapters import Chapter, Finding, Picture, Subheading
from bayesaq.study.report.contents import SITING
from bayesaq.study.report.numbers import Quantity, p_value
from bayesaq.study.report.parameters import by_parameter, parameter_table
from bayesaq.study.report.tables import (
    ESTIMATES,
    THREE_DECIMALS,
    ReportTable,
    TableColumn,
    as_named,
)
from bayesaq.study.report.validation import NOT_TO_QUOTE

Analysis: TypeAlias = Callable[[aq.Fit], Chapter]

_TRENDS = {
    "linear": "Linear",
    "quadratic": "Quadratic",
    "rw1": "Random walk of order 1",
    "rw2": "Random walk of order 2",
}
_TREND_COLUMNS = [
    TableColumn("r2", "R²", THREE_DECIMALS),
    TableColumn("residual_sd", "Residual SD"),
    TableColumn("slope", "Slope for a time step"),
    TableColumn("p_value", "p-value of the highest power", p_value),
]
_CRITERIA = [
    TableColumn("formula", "Formula", str),
    TableColumn("elpd_loo", "Leave-one-out log density", "{:z,.1f}".format),
    TableColumn("waic", "WAIC", "{:z,.1f}".format),
    TableColumn("dic", "DIC", "{:z,.1f}".format),
]
_TEST_CAPTIONS = {
    "null": "The network's rho among those of networks that were simulated with no preference.",
    "neighbours": "Rho by the number of neighbours, and the envelope of the simulated networks.",
    "time": "Rho over time, with the network's size, openings and closures.",
}
_RHO = (
    "The test's statistic, rho, is the rank correlation of the field at each site with that "
    "site's distance to its nearest neighbours. It is negative if sites crowd where the field is "
    "high."
)
_ESTIMATORS = {
    "monitors": "The monitors' average",
    "naive": "Ignoring the siting",
    "corrected": "Corrected",
}


def exploration(model: aq.Model) -> Analysis:
    """The analysis of ``explore = true``."""
    own, time = model.response, next(iter(model.times.columns), None)
    data = model.data.assign(
        **{str(match_column(model.data, own.column)): own.observed(model.data)}
    )
    response = own.column if own.counts else own.text
    times = len(ExploredReadings.of(data, response, time).network.times)
    variogram = aq.variogram(data, response, time=time)
    scale = Quantity.of(model) if own.counts else Quantity.modelled(model)
    caption = (
        f"Variograms of {scale}: how far readings differ, by the distance between their sites."
    )
    chapter = Chapter("Exploration", [Picture(caption, variogram.plot)])
    if times > 1:
        chapter.blocks[:0] = [
            Picture(
                "When each site has readings.",
                partial(aq.plot_timeline, data, own.column, time=time),
            ),
            Picture(
                "The spread of the readings in each period.",
                partial(aq.plot_boxes, data, own.column, time=time),
            ),
        ]
    if times >= LEAST_TIMES:
        trends = aq.time_trends(data, response, time=time)
        caption = f"Four trends, fitted to the median of {scale} at each time."
        chapter.blocks += [
            ReportTable(
                caption, trends.summary.rename(_TRENDS).rename_axis("trend"), _TREND_COLUMNS
            ),
            Picture("Each trend, and the autocorrelations of its residuals.", trends.plot),
        ]
        chapter.figures = {"exploration": trends.summary.to_dict("index")}
    return lambda fit: chapter


def comparison(model: aq.Model, formulas: dict[str, str], seed: int) -> Analysis:
    """The analysis of ``[comparison]``."""
    if model.quantile:
        raise aq.InputError("A quantile has no information criteria. Drop [comparison].")
    if "model" in formulas:
        raise aq.InputError("'model' stands for the study's own. Give that rival another name.")
    rivals, mesh = {}, "exact" if model.barriers is None else None
    for name, formula in formulas.items():
        known = model.like(formula=formula, priors=None).priors
        priors = {key: prior for key, prior in model.given_priors.items() if key in known}
        rivals[name] = model.like(formula=formula, priors=priors, mesh=mesh)
        if rivals[name].response.column.lower() != model.response.column.lower():
            raise aq.InputError(f"{name!r} must have the model's response, {model.response}.")

    def run(fit: aq.Fit) -> Chapter:
        fits = {"model": fit} | {name: rival.fit(seed) for name, rival in rivals.items()}
        table = aq.compare(fits, folds=None, seed=seed)
        means = pd.DataFrame({name: each.summary()["mean"] for name, each in fits.items()})
        shown = table[["elpd_loo", "waic", "dic"]].rename_axis("model")
        shown.insert(0, "formula", [fits[name].model.formula for name in shown.index])
        words = (
            "The study's own model is called “model” here. The best model has the highest "
            "leave-one-out density, and the lowest WAIC and DIC. These judge single readings at "
            f"sites that the models have seen. {NOT_TO_QUOTE}"
        )
        best = shown["elpd_loo"].idxmax()
        winner = "the one of this report" if best == "model" else f"“{best}”"
        verdict = f"Of {len(fits)} models, {winner} best predicts each reading from the others."
        coefficients = [x for each in fits.values() for x in each.model.encoder.covariates.names]
        return Chapter(
            "Other models",
            [
                words,
                ReportTable("The criteria of each model.", shown, _CRITERIA, file="comparison.csv"),
                ReportTable(
                    "The posterior means in each model.",
                    by_parameter(means, coefficients),
                    as_named(means),
                    most_rows=None,
                ),
            ],
            {"comparison": {n: dict(table.loc[n]) | dict(means[n]) for n in fits}},
            {"comparison.csv": table.rename_axis("model").reset_index()},
            [f"the fit of “{name}”" for name in rivals if not fits[name].converged],
            findings=[Finding("Other models", verdict)],
        )

    return run


def _arguments(section: spec.SitingSection) -> dict[str, Any]:
    """With tables of points read as monitors are. The functions read GIS files themselves."""
    return {
        key: aq.read_monitors(x)
        if isinstance(x, Path) and x.suffix.lower() in TABLE_SUFFIXES
        else x
        for key, x in section.arguments("name").items()
    }


def tests(model: aq.Model, sections: list[spec.TestSection], seed: int) -> Analysis:
    """The analysis of the ``[[preferential]]`` tables."""
    plans = {each.name: PreparedTest(model, **_arguments(each)) for each in sections}
    if len(plans) < len(sections):
        raise aq.InputError("Give each [[preferential]] test a name of its own.")

    def run(fit: aq.Fit) -> Chapter:
        chapter, tables, figures = Chapter("Preferential sampling", [_RHO]), {}, {}
        for name, plan in plans.items():
            test = plan.run(fit, seed)
            figures[name] = {"rho": test.rho, "p_value": test.p_value}
            tables[name] = test.table.reset_index().assign(simultaneous_p_value=test.p_value)
            kinds = ["neighbours"] if len(plan.neighbours) > 1 else ["null"]
            if len(plan.time_indices) >= LEAST_TIMES:
                figures[name] |= dict(test.turnover())
                kinds.append("time")
            topic = f"{SITING} (the test “{name}”)" if len(plans) > 1 else SITING
            chapter.findings.append(Finding(topic, test.verdict, warns=test.finds_preference))
            if len(plans) > 1:
                chapter.blocks.append(Subheading(f"The test “{name}”"))
            chapter.blocks.append(test.statement)
            chapter.blocks += [Picture(_TEST_CAPTIONS[x], partial(test.plot, x)) for x in kinds]
        chapter.figures = {"preferential": figures}
        chapter.files = {"preferential.csv": pd.concat(tables, names=["test"]).reset_index(level=0)}
        return chapter

    return run


def _corrected_mean(joint: aq.PreferentialFit, means: pd.DataFrame, quantity: Quantity) -> Finding:
    """The mean over the region's area at the last time, before and after the correction."""
    when = ""
    if means.index.nlevels > 2:
        last = means.index.get_level_values(0).max()
        means, when = means.loc[last], f" for {short(last)}"
    area, sides = means.loc["area"], joint.probabilities[["high", "low"]]
    text = (
        f"The probability that sites favour {sides.idxmax()} concentrations is "
        f"{sides.max():.2f}. "
        f"Corrected for the siting, the region's mean {quantity}{when} is "
        f"{quantity.estimate(*area.loc['corrected', ['mean', 'lower', 'upper']])}. Without the "
        f"correction, as in the maps, it is {quantity.amount(area.loc['naive', 'mean'])}."
    )
    return Finding(f"{SITING} correction", text)


def correction(
    model: aq.Model, section: spec.CorrectionSection, mapping: MapOptions | None, seed: int
) -> Analysis:
    """The analysis of ``[correction]``. ``mapping`` holds the arguments of the study's map."""
    if mapping is None:
        raise aq.InputError("[correction] needs the model's covariates, which [map] gives.")
    options = _arguments(section)
    population = section.population and as_layer(options.pop("population"), "population")
    check_chains(4, section.draws)
    layers = options.get("layer"), options.get("candidates")
    region = check_siting(model, None, section.intensity, *layers)
    if population is not None:
        people_in(population, Grid.over(region, None, model.plane))
    when: dict[str, Any] = {key: mapping.get(key) for key in ("time", "covariates")}

    def run(fit: aq.Fit) -> Chapter:
        joint = aq.preferential_fit(fit, seed=seed, **options)
        means, summary = joint.means(population=population, **when), joint.summary()
        quantity = Quantity.of(model)
        caption = (
            f"The region's mean {quantity}: as the monitors' average, from the model that ignores "
            "the siting, and from the joint model of readings and siting."
        )
        shown = means.rename(_ESTIMATORS, level="estimate")
        return Chapter(
            "Correction for the siting",
            [
                joint.statement,
                parameter_table("The parameters of the siting.", summary),
                ReportTable(caption, shown, ESTIMATES, quantity.unit, "means.csv"),
                Picture(
                    "The map that ignores the siting, the corrected one, and their difference.",
                    partial(joint.plot_maps, **mapping),
                ),
            ],
            {"correction": dict(summary["mean"])},
            {"corrected_fit.nc": joint, "means.csv": means.reset_index()},
            [] if joint.converged else ["the joint model"],
            findings=[_corrected_mean(joint, means, quantity)],
        )

    return run
