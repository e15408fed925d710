"""The ``[land_use]`` and ``[kriging]`` tables of a study file, and their chapters."""

from functools import partial
from typing import Annotated, Any, Literal

import geopandas as gpd
import pandas as pd
from pydantic import Field

import bayesaq as aq
from bayesaq.geography.regions import ShapesLike
from bayesaq.gis.recipe import Recipe
from bayesaq.landuse.base import SelectedFit, Selecting
from bayesaq.landuse.kriging import KrigingFit
from bayesaq.landuse.parsimony import KINDS, parsimony_folds
from bayesaq.landuse.regression_fit import LandUseFit
from bayesaq.plots.names import capitalised
from bayesaq.runtime.wording import counted, listing
from bayesaq.study.folder import checkpoint_of
from bayesaq.study.report.chapters import Block, Chapter, Files, Finding, Picture
from bayesaq.study.report.numbers import Quantity, p_value
from bayesaq.study.report.parameters import parameter_table
from bayesaq.study.report.tables import (
    THREE_DECIMALS,
    TOP_ROWS,
    TWO_DECIMALS,
    ReportTable,
    TableColumn,
    scores,
)
from bayesaq.study.report.validation import NOT_TO_QUOTE
from bayesaq.study.sections import Context, Level, Method, Positive, Section, Several

Count = Annotated[int, Field(ge=0)]
Selection = Literal["forward", "lasso", "random"]
_VARIABLES = [
    TableColumn("column", "Best buffer", str),
    TableColumn("correlation", "Correlation", TWO_DECIMALS),
    TableColumn("p_value", "p-value", p_value),
    TableColumn("kept", "Kept", lambda kept: "yes" if kept else "no"),
    TableColumn("vif", "VIF"),
    *scores("r2", "rmse", "mae"),
]
_REGRESSIONS = {
    "least squares": "least squares",
    "quantile 0.5": "regression of the median",
    "best quantile": "regression of the best quantile",
}
_SIZES = {0: "none", "chosen": "chosen in each fold"}


class _SelectingSection(Method):
    """The keys that land-use regression and PLS kriging share."""

    response: str
    covariates: dict[str, Several[str]] | Several[str] = []
    bayesian: bool = False

    def _arguments(
        self,
        monitors: gpd.GeoDataFrame,
        region: ShapesLike | None,
        recipe: Recipe | None,
        *without: str,
    ) -> dict[str, Any]:
        listed = self.covariates if isinstance(self.covariates, list) else [self.covariates]
        covariates = listed if recipe is None else [recipe, *listed]
        given = {"data": monitors, "covariates": covariates, "region": region}
        return self.arguments(*without) | given

    def check(self, model: Selecting, seed: int) -> None:
        model.check_sites()


def _fitted(title: str, fit: SelectedFit, words: str) -> Chapter:
    """The chapter of a fit's parameters, after some words about its model."""
    summary = fit.summary()
    factor = f"{fit.widening:.2f}"
    widened = (
        "The intervals of predictions need no widening to allow for the selection of covariates."
        if factor == "1.00"
        else f"The intervals of predictions are widened by a factor of {factor}, to allow for the "
        "selection of covariates."
    )
    caption = (
        f"The parameters, on the scale of {Quantity.modelled(fit.model)}. Their intervals take "
        "the selection as given."
    )
    return Chapter(
        title,
        [f"{words} {widened}", parameter_table(caption, summary, fit.covariates)],
        {"model": dict(summary["mean"])},
        findings=[Finding("Covariates", words)],
    )


class LandUseSection(_SelectingSection):
    """The arguments of `LandUseRegression`, and whether to compare it with the other kind."""

    in_words = "A land-use regression"

    quantile: Level | Literal["all", "best"] | None = None
    select: bool = True
    significance: float = 0.05
    max_vif: float = 4.0
    field: bool = False
    compare: bool = True

    def build(
        self, monitors: gpd.GeoDataFrame, region: ShapesLike | None, recipe: Recipe | None
    ) -> aq.LandUseRegression:
        return aq.LandUseRegression(**self._arguments(monitors, region, recipe, "compare"))

    def chapters(self, fit: LandUseFit, context: Context) -> list[Chapter]:
        if fit.quantile is None:
            how_fitted = "least squares"
        elif fit.quantile == "all":
            how_fitted = "quantile regression at every percentile"
        else:
            how_fitted = f"regression of the {fit.quantile} quantile"
        kept = f": {listing(fit.covariates, 10)}" if fit.covariates else ""
        words = (
            f"The model is fitted by {how_fitted}. It keeps "
            f"{counted(len(fit.covariates), 'covariate')}{kept}."
        )
        regression = _fitted("The regression", fit, words)
        caption = "Each coefficient at each percentile, with 95% intervals, beside least squares."
        regression.blocks.append(Picture(caption, fit.plot))
        regression.files["paths.csv"] = fit.paths().reset_index()

        table, unit = context.model.single_variables(), Quantity.of(fit.model).unit
        words = (
            "The scores here are of each variable alone, leaving out one site at a time, with the "
            f"buffer chosen anew each time. {NOT_TO_QUOTE}"
        )
        caption = (
            "Each variable at its best buffer, and its correlation with the readings. VIF is the "
            "variance inflation factor of one that was kept."
        )
        shown = ReportTable(caption, table, _VARIABLES, unit, "variables.csv")
        files: Files = {"variables.csv": table.reset_index()}
        chapters = [regression, Chapter("The variables", [words, shown], files=files)]
        if self.compare:
            chapters.append(_comparison(context))
        return chapters


def _comparison(context: Context) -> Chapter:
    comparison = context.model.compare(seed=context.seed)
    chosen, table, quantity = comparison.chosen, comparison.scores, Quantity.of(context.model)
    shown = table.rename(_REGRESSIONS)
    words = (
        f"Each of {counted(len(chosen), 'fold')} selects its covariates, and its best quantile, "
        f"from its training sites alone. That quantile ran from {chosen.min():g} to "
        f"{chosen.max():g}. {capitalised(shown['rmse'].idxmin())} has the lowest RMSE, "
        f"{quantity.amount(table['rmse'].min())}. These scores serve to compare the regressions. "
        f"{NOT_TO_QUOTE}"
    )
    caption, columns = "Each regression at held-out sites.", scores("r2", "rmse", "mae")
    chapter = Chapter(
        "Quantile against ordinary regression",
        [
            words,
            ReportTable(caption, shown.rename(capitalised), columns, quantity.unit),
            Picture(
                "The held-out error at each percentile, and each regression's predictions and "
                "residuals.",
                comparison.plot,
            ),
        ],
        {"comparison": table.to_dict("index")},
        {"comparison.csv": table.reset_index()},
    )
    if context.mapping is not None:
        maps = context.model.compare_maps(seed=context.seed, **context.mapping | {"thresholds": ()})
        chapter.blocks += [
            Picture(
                "The map by least squares, with two transects, and how far each quantile's map "
                "differs from it.",
                maps.plot,
            ),
            Picture(
                "The fitted values along the transects, and their distribution over the map.",
                maps.plot_transects,
            ),
        ]
        chapter.files["transects.csv"] = maps.transects().reset_index()
    return chapter


class ParsimonySection(Section):
    """The arguments of `parsimony`."""

    sizes: Several[Count | Literal["all"]] | None = Field(None, min_length=1)
    folds: Several[Literal["site", "cluster", "buffer"]] | None = Field(None, min_length=1)
    n_folds: Annotated[int, Field(ge=2)] | None = None
    radii: Several[Positive] | None = None
    buffer_sites: Annotated[int, Field(ge=2)] = 100
    selection: Several[Selection] | None = None
    leave_out: bool = True


class KrigingSection(_SelectingSection):
    """The arguments of `PLSKriging`, and its parsimony study."""

    in_words = "A model of partial least squares (PLS) and kriging"

    n_variables: Count | Literal["all"] | None = None
    components: int | None = None
    compress: bool | None = None
    selection: Selection = "forward"
    min_distinct: int = 2
    parsimony: ParsimonySection | None = None

    def build(
        self, monitors: gpd.GeoDataFrame, region: ShapesLike | None, recipe: Recipe | None
    ) -> aq.PLSKriging:
        return aq.PLSKriging(**self._arguments(monitors, region, recipe, "parsimony"))

    def check(self, model: Any, seed: int) -> None:
        super().check(model, seed)
        if own := self.parsimony:
            kinds = [*(own.folds or KINDS)]
            parsimony_folds(model, kinds, own.n_folds, own.radii, own.buffer_sites, seed)

    def chapters(self, fit: KrigingFit, context: Context) -> list[Chapter]:
        weights = fit.weights
        words = (
            f"The trend uses {len(weights):,} of the {len(context.model.covariates):,} covariates, "
            f"combined into {counted(weights.shape[1], 'PLS score')}. Kriging adds what it misses."
        )
        chapter = _fitted("The kriging model", fit, words)
        chapter.files = {"weights.csv": weights.reset_index(), "tuning.csv": fit.tuning}
        if len(weights):
            largest = weights["pls1"].abs().sort_values(ascending=False, kind="stable").index
            caption = "The covariates' weights in each PLS score, the first score's largest first."
            columns = [TableColumn(x, f"Score {k}") for k, x in enumerate(weights, 1)]
            shown = weights.loc[largest]
            chapter.blocks.append(ReportTable(caption, shown, columns, "", "weights.csv", TOP_ROWS))
        return [chapter, _parsimony(self.parsimony, context)] if self.parsimony else [chapter]


def _parsimony(section: ParsimonySection, context: Context) -> Chapter:
    study = aq.parsimony(
        context.model,
        checkpoint=checkpoint_of(context.folder),
        seed=context.seed,
        scheduler=context.scheduler,
        **section.arguments(),
    )
    found = study.scores
    first = found[found["selection"] == found["selection"].iloc[0]]
    table: pd.DataFrame = first.pivot_table("r2", "n_variables", "folds", "median", sort=False)
    words = (
        "These scores show how skill depends on the number of variables, with the screen, the "
        f"selection and PLS redone in every fold. {NOT_TO_QUOTE}"
    )
    caption = "Held-out R² by the number of variables, under each kind of folds."
    if (first["folds"].astype(str).str.contains("buffer")).any():
        caption += " Buffer folds test a sample of the sites."
    shown = table.rename(_SIZES).rename_axis("variables")
    columns = [TableColumn(x, f"Folds by {x}", THREE_DECIMALS) for x in table]
    blocks: list[Block] = [
        words,
        ReportTable(caption, shown, columns, file="parsimony.csv"),
        Picture("The held-out scores by the number of variables.", study.plot),
    ]
    chapter = Chapter("Parsimony", blocks, {"parsimony": table.to_dict()})
    chapter.files = {"parsimony.csv": found, "selected.csv": study.selected}
    if len(study.selected):
        caption = "How many covariates of each category were selected, on average."
        chapter.blocks.append(Picture(caption, partial(study.plot, "categories")))
    if len(study.omissions):
        caption = "The change in held-out R² when a category of covariates is left out."
        chapter.blocks.append(Picture(caption, partial(study.plot, "omissions")))
        chapter.files["omissions.csv"] = study.omissions
    return chapter
