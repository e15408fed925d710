"""How PLS kriging's skill depends on the number and the kinds of its covariates."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from bayesaq.data.columns import column, complete
from bayesaq.data.names import as_list, as_names
from bayesaq.errors import InputError, check_between, check_choice, check_count
from bayesaq.estimators.folds import Fold, sampled_buffer_folds
from bayesaq.geography.plane import diameter
from bayesaq.landuse import pls
from bayesaq.landuse.base import SelectedFit, Selecting
from bayesaq.landuse.candidates import Candidates, CandidatesLike
from bayesaq.landuse.kriging import PLSKriging
from bayesaq.landuse.results import COLUMNS, Parsimony
from bayesaq.landuse.search import SIZES, memory_needed
from bayesaq.landuse.trials import ParsimonyTrial, score
from bayesaq.programs.formula import parse_response
from bayesaq.runtime import parallel
from bayesaq.runtime.files import PathLike
from bayesaq.runtime.progress import Advance, bar, silenceable
from bayesaq.runtime.resuming import Checkpoint
from bayesaq.runtime.wording import quoted
from bayesaq.validation.choosing import as_subject
from bayesaq.validation.run import plan_folds

KINDS = ("site", "cluster", "buffer")


def _several(values: object, name: str) -> list[Any]:
    """One value or several, as a list without repeats."""
    listed = list(dict.fromkeys(as_list(values)))
    if not listed:
        raise InputError(f"{name} is empty. Give at least one.")
    return listed


@contextmanager
def _about(labels: Mapping[str, object]) -> Iterator[None]:
    """Name the group in an error."""
    try:
        yield
    except InputError as error:
        group = ", ".join(f"{name} {value}" for name, value in labels.items())
        raise InputError(f"For {group}: {error}" if group else str(error)) from None


def _models(
    responses: list[str],
    table: gpd.GeoDataFrame,
    candidates: Candidates,
    by: list[str],
    options: Mapping[str, Any],
) -> Iterator[tuple[dict[str, object], PLSKriging]]:
    """A model for each response and group that has readings, with the covariates that it has."""
    keys = [complete(column(table, name)).to_numpy() for name in by]
    for response in responses:
        name = parse_response(response, table).column
        for values, rows in table.groupby(keys) if keys else [((), table)]:
            labels = dict(zip(by, values, strict=True))
            if len(responses) > 1:
                labels["response"] = response
            if labels and column(rows, name).isna().all():
                continue
            absent = [x for x in candidates.columns if by and column(rows, x).isna().all()]
            with _about(labels):
                model = PLSKriging(response, rows, candidates.without(absent), **options)
            yield labels, model


def parsimony_folds(
    model: PLSKriging,
    kinds: list[str],
    n_folds: int | None,
    radii: float | Sequence[float] | None,
    sample: int,
    seed: int,
) -> dict[str, list[Fold]]:
    """The folds of each kind, by the name that the results give it."""
    subject, sites = as_subject(model), model.site_numbers
    plans = {
        kind: plan_folds(subject, kind, n_folds, None, None, seed)[1]
        for kind in kinds
        if kind != "buffer"
    }
    usual = float(f"{diameter(model.sites, model.plane.metric) / 40:.1g}")
    radii = _several(usual if radii is None else radii, "radii")
    if "buffer" in kinds:
        for radius in radii:
            check_between("A radius", radius, 0)
            buffered = sampled_buffer_folds(model.network.coordinates, sites, radius, sample, seed)
            plans[f"buffer {radius:g} km"] = buffered
    for kind, folds in plans.items():
        if min(len(set(np.delete(sites, fold.hidden))) for fold in folds) < model.least_sites:
            raise InputError(
                f"The {kind} folds leave fewer than {model.least_sites} sites to train on. Use "
                "other folds, more of them, or a smaller radius."
            )
    return plans


def _predictions(
    trial: ParsimonyTrial,
    folds: list[Fold],
    checkpoint: Checkpoint,
    scheduler: parallel.Scheduler,
    advance: Advance,
) -> pd.DataFrame:
    """Run the folds that the checkpoint lacks, and add each to it as it ends."""
    keys = trial.keys(folds)
    memory = memory_needed(len(trial.x), trial.x.shape[1], len(trial.omissions))
    missing = checkpoint.missing(keys)
    advance(len(keys) - len(missing))
    results = parallel.each(trial, [folds[k] for k in missing], scheduler, memory)
    checkpoint.store([keys[k] for k in missing], results, advance)
    return pd.concat((pd.DataFrame(checkpoint[key]) for key in keys), ignore_index=True)


def _selected(trial: ParsimonyTrial, candidates: Candidates) -> pd.DataFrame:
    """What each size selects from all the sites."""
    x, options = trial.x, trial.options
    varied = np.flatnonzero(pls.varied(x, options["min_distinct"]))
    moments = pls.Moments.of(pls.compressed(x, pls.knees(x)) if options["compress"] else x, trial.y)
    chosen = pls.select(moments, [*trial.sizes.values()], options["selection"], varied, trial.seed)
    names = candidates.columns
    rows = [
        (label, names[k], candidates.categories.get(names[k], "other"))
        for label, columns in zip(trial.sizes, chosen, strict=True)
        for k in columns
    ]
    return pd.DataFrame(rows, columns=["n_variables", "covariate", "category"])


def _trial(
    model: PLSKriging, sizes: Sequence[int | str], leave_out: bool, seed: int
) -> ParsimonyTrial:
    names, every = model.candidates.columns, model.x.shape[1]
    counts = {}
    for size in sizes:
        if size == "all":
            counts["all"] = every
        elif int(size) < every:
            counts[str(size)] = int(size)
    omissions: dict[str, list[int]] = {"": []}
    for k, name in enumerate(names):
        if leave_out and (category := model.candidates.categories.get(name)):
            omissions.setdefault(category, []).append(k)
    known = model.places, model.site_numbers, model.x, model.values
    return ParsimonyTrial(
        *known, model.options, counts or {"all": every}, omissions, seed, model.plane.metric
    )


@silenceable
def parsimony(
    response: str | Sequence[str] | Selecting | SelectedFit,
    data: gpd.GeoDataFrame | None = None,
    covariates: CandidatesLike = (),
    *,
    sizes: Sequence[int | str] = (*SIZES, "all"),
    folds: str | Sequence[str] = KINDS,
    n_folds: int | None = None,
    radii: float | Sequence[float] | None = None,
    buffer_sites: int = 100,
    selection: str | Sequence[str] | None = None,
    leave_out: bool = True,
    by: str | Sequence[str] = (),
    checkpoint: PathLike | None = None,
    seed: int = 0,
    scheduler: parallel.Scheduler = None,
    progress: bool = True,
    **options: object,
) -> Parsimony:
    """Cross-validate `PLSKriging` at each number of variables, with every choice inside the folds.

    Parameters
    ----------
    response, data, covariates
        Those of `PLSKriging`, with one response or several. Or give such a model or its fit.
    sizes
        The numbers of variables, which may include "all".
    folds : {"site", "cluster", "buffer"}
        One kind of fold or several: random sites, spatial clusters, or buffers around sites.
    n_folds
        How many site and cluster folds. The default is 10.
    radii
        Of the buffers, in km. By default, about a fortieth of the network's width.
    buffer_sites
        How many sites the buffer folds test.
    selection
        "forward", "lasso", "random", or several of them.
    leave_out
        Also leave out each category of covariates in turn, for the first selection, under the
        site and cluster folds.
    by
        Columns such as the pollutant and the year. Each group has a study of its own, without any
        covariate that is missing for all of it.
    checkpoint
        A folder that keeps each finished fold, so that a study that was stopped resumes.
    seed
        Sets the folds, both outer and inner.
    scheduler
        A Dask scheduler's address, or a client. By default, this machine's cores.
    progress
        Whether to show a bar of the folds.
    **options
        The ``components``, ``compress`` and ``min_distinct`` of `PLSKriging`.

    Returns
    -------
    Parsimony
        The scores at each size, those without each category, and what was selected.
    """
    if unknown := set(options) - {"components", "compress", "min_distinct"}:
        raise InputError(f"parsimony takes no {quoted(sorted(unknown))}.")
    response = response.model if isinstance(response, SelectedFit) else response
    if isinstance(response, Selecting):
        if not isinstance(response, PLSKriging):
            raise InputError("parsimony studies PLSKriging. Give one, or a response and its data.")
        if data is not None:
            raise InputError("A model has its own data. Leave that out, or give a response.")
        options = {**response.options, **options}
        data, covariates = response.table, response.candidates
        response = response.response.text
    kinds, sizes, by = _several(folds, "folds"), _several(sizes, "sizes"), as_names(by, "by")
    selections = _several(selection or options.get("selection", "forward"), "selection")
    if taken := [name for name in by if name in COLUMNS]:
        raise InputError(f"The results have their own {quoted(taken)}. Rename that column of by=.")
    for kind in kinds:
        check_choice("folds", kind, KINDS)
    for each in selections:
        check_choice("selection", each, pls.SELECTIONS)
    for size in (size for size in sizes if size != "all"):
        check_count("A size that is not 'all'", size, 0)
    check_count("buffer_sites", buffer_sites, 2)
    check_count("seed", seed, 0)
    folder = None if checkpoint is None else Path(checkpoint).expanduser()
    if folder and folder.is_file():
        raise InputError(f"{folder} is a file. Give checkpoint a folder.")

    candidates = Candidates.of(covariates)
    responses, table = as_names(response, "response"), candidates.completed(data)
    studies = []  # Every group is checked before any is run.
    for labels, model in _models(responses, table, candidates, by, options):
        with _about(labels):
            plans = parsimony_folds(model, kinds, n_folds, radii, buffer_sites, seed)
        known = model.response, model.response.observed(model.data).to_numpy(), model.candidates
        studies.append((labels, _trial(model, sizes, leave_out, seed), plans, *known))
    if not studies:
        raise InputError(f"There is no reading of {quoted(responses)}.")

    total = len(selections) * sum(len(x) for study in studies for x in study[2].values())
    scores, selected = [], []
    with (
        TemporaryDirectory() as scratch,
        parallel.connected(scheduler) as client,
        bar("Folds", total) as advance,
    ):
        store = Checkpoint(folder or Path(scratch))
        for (labels, whole, plans, scale, readings, own), how in product(studies, selections):
            labels = labels | {"selection": how}
            trial = replace(whole, options={**whole.options, "selection": how})
            selected.append(_selected(trial, own).assign(**labels))
            for kind, splits in plans.items():
                if how != selections[0] or kind not in KINDS:
                    trial = replace(trial, omissions={"": []})
                with _about(labels):
                    predictions = _predictions(trial, splits, store, client, advance)
                groups = predictions.groupby(["without", "n_variables"], sort=False)
                table = groups.apply(score, scale, readings).reset_index()
                scores.append(table.assign(**labels, folds=kind))
    return Parsimony.of(pd.concat(scores), pd.concat(selected), list(studies[0][0]))
