"""Tables of parameters, and their priors in words."""

from collections.abc import Collection, Sequence

import pandas as pd

import bayesaq as aq
from bayesaq.plots.parameters import parameter_in_words
from bayesaq.priors.hyperparameter import Prior
from bayesaq.priors.text import describe_prior
from bayesaq.runtime.wording import rounded
from bayesaq.study.report.numbers import to_its_sd
from bayesaq.study.report.tables import COUNT, THREE_DECIMALS, Named, ReportTable, TableColumn

ESTIMATES_TO_THEIR_SD = [
    TableColumn(("mean", "sd"), "Estimate", to_its_sd),
    TableColumn("sd", "SD", lambda sd: to_its_sd(sd, sd)),
    TableColumn(
        ("lower", "upper", "sd"),
        "95% interval",
        lambda lower, upper, sd: f"{to_its_sd(lower, sd)} to {to_its_sd(upper, sd)}",
    ),
    TableColumn("ess", "ESS", COUNT),
    TableColumn("r_hat", "R-hat", THREE_DECIMALS),
]


def by_parameter(frame: pd.DataFrame, coefficients: Collection[str] = ()) -> pd.DataFrame:
    """With each row labelled in words, and by its parameter's name where those lack it."""
    meanings = {name: parameter_in_words(name, coefficients) for name in frame.index}
    labels = [x if x.endswith(name) else Named(x, name) for name, x in meanings.items()]
    return frame.set_axis(pd.Index(labels, object, name="parameter"))


def parameter_table(
    caption: str,
    summary: pd.DataFrame,
    coefficients: Collection[str] = (),
    further: Sequence[TableColumn] = (),
) -> ReportTable:
    """A fit's summary, with any ``further`` columns of it."""
    frame = by_parameter(summary, coefficients)
    is_fixed = (frame["sd"] == 0).to_numpy()
    frame.loc[is_fixed, ["sd", "lower", "upper"]] = float("nan")
    return ReportTable(caption, frame, [*ESTIMATES_TO_THEIR_SD, *further], most_rows=None)


def prior_in_words(prior: Prior) -> str:
    """A PC prior as the statement of probability that sets it, and any other by its name."""
    statements = {aq.PCSd: "SD >", aq.PCRange: "range <", aq.PCRho: "correlation >"}
    if not isinstance(prior, aq.PCSd | aq.PCRange | aq.PCRho):
        return describe_prior(prior)
    words = f"PC: P({statements[type(prior)]} {rounded(prior.value)}) = {prior.probability:g}"
    is_cut = isinstance(prior, aq.PCRange) and prior.bounded
    return f"{words}, at most {rounded(prior.longest)}" if is_cut else words
