"""The fit of a joint model, and of each of its responses."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import geopandas as gpd
import numpy as np
import pandas as pd
import xarray as xr

from bayesaq.algebra.mixtures import Mixture
from bayesaq.engines.base import Part
from bayesaq.estimators.request import Marginal, Request
from bayesaq.estimators.saving import StorableFit
from bayesaq.geography.points import PointsLike
from bayesaq.model.fit import Estimates, Fit
from bayesaq.model.joint.responses import response_named
from bayesaq.model.joint.specification import JointSpecification
from bayesaq.model.joint.training import NUGGET
from bayesaq.model.posterior import ModelPosterior
from bayesaq.model.predictor import parts_named
from bayesaq.model.saving import to_groups
from bayesaq.runtime.progress import Advance, silenceable
from bayesaq.runtime.wording import listing


class JointFit(Estimates, StorableFit):
    """The posterior of a `JointModel`. ``fit["pm25"]`` is a `Fit` of that response.

    Draw k of every response is from one joint surface.

    Attributes
    ----------
    model
        The `JointModel` that was fitted.
    parts
        By the response's name, the `Model` of that one alone.
    plan, posterior, sample_stats, method, inference
        As in `Fit`.
    """

    model: Any
    specification: JointSpecification

    def __init__(self, model: Any, parts: Mapping[str, Any], inference: ModelPosterior) -> None:
        super().__init__(model, inference)
        self.parts = parts

    @property
    def responses(self) -> list[str]:
        """Their names."""
        return list(self.parts)

    def __getitem__(self, response: str) -> "ResponseFit":
        name = response_named(response, self.responses)
        return ResponseFit(self, self.parts[name], name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.responses)

    def __getattr__(self, name: str) -> Any:
        hint = ""
        if hasattr(Fit, name) and not name.startswith("_"):
            hint = f" Take one response first, as in fit[{self.responses[0]!r}].{name}."
        raise AttributeError(f"A joint fit has no {name!r}.{hint}")

    def correlations(self, level: float = 0.95) -> pd.DataFrame:
        """The correlation of each pair of responses, in each term and in the noise.

        Parameters
        ----------
        level
            The probability of the interval.

        Returns
        -------
        pandas.DataFrame
            The mean, sd and central interval, by term and by pair.
        """
        table = self._table(level)[["mean", "sd", "lower", "upper"]]
        keys = {
            name: (each.prefix, *pair)
            for each in self.specification.training.coregions
            for name, pair in zip(each.correlations, each.pairs, strict=True)
        }
        index = pd.MultiIndex.from_tuples(keys.values(), names=["term", "response", "other"])
        return table.loc[list(keys)].set_axis(index)

    @property
    def findings(self) -> list[str]:
        """What the terms found in the data, and how each pair of responses is correlated."""
        said: dict[tuple[str, str], list[str]] = {}
        for each in self.specification.training.coregions:
            for name, pair in zip(each.correlations, each.pairs, strict=True):
                median = float(np.median(self.posterior[name]))
                said.setdefault(pair, []).append(f"{median:.2f} in {each.prefix}")
        return super().findings + [
            f"The correlation of {first} and {second} is {listing(parts, 20)}."
            for (first, second), parts in said.items()
        ]

    @property
    def idata(self) -> Any:
        """The parameters for ArviZ. Each response's own ``idata`` has its readings too."""
        from bayesaq.inference.arviz_data import inference_data

        return inference_data(posterior=self.posterior, sample_stats=self.sample_stats)

    @silenceable
    def predict(
        self, places: PointsLike | None = None, *, progress: bool = True, **options: Any
    ) -> pd.DataFrame:
        """`Fit.predict` for every response, side by side.

        Parameters
        ----------
        places
            Points, with the time columns and every response's covariates. By default, the table.
        progress
            Whether to show progress bars and notes.
        **options
            As in `Fit.predict`.

        Returns
        -------
        pandas.DataFrame
            Its columns are by response, and then by statistic.
        """
        places = self.model.table if places is None else places
        return pd.concat({name: self[name].predict(places, **options) for name in self}, axis=1)

    @silenceable
    def draws(
        self,
        places: PointsLike | None = None,
        n: int = 640,
        *,
        progress: bool = True,
        **options: Any,
    ) -> xr.Dataset:
        """`Fit.draws` for every response, for ratios, mixtures and joint exceedances.

        Parameters
        ----------
        places
            Points, with the time columns and every response's covariates. By default, the table.
        n, **options
            As in `Fit.draws`.
        progress
            Whether to show progress bars and notes.

        Returns
        -------
        xarray.Dataset
            A variable for each response, by ``(draw, row)``.
        """
        places = self.model.table if places is None else places
        return xr.Dataset({name: self[name].draws(places, n, **options) for name in self})

    def to_groups(self, response: str | None = None) -> dict[str, xr.Dataset]:
        """The groups of a file.

        Parameters
        ----------
        response
            The one whose fit `load` is to give, in place of the whole.

        Returns
        -------
        dict
        """
        model = self.model
        own = model.arguments | {"formula": model.source, "response": response}
        if callable(model.source):
            del own["formula"], own["likelihood"]
        return to_groups(model, self.inference, own)


class ResponseFit(Fit[Any]):
    """One response of a joint fit, given the readings of all of them.

    Attributes
    ----------
    joint, name
        The `JointFit`, and the response's name there.
    model
        The `Model` of this response alone.
    """

    def __init__(self, joint: JointFit, model: Any, name: str) -> None:
        super().__init__(model, joint.inference)
        self.joint, self.name, self._number = joint, name, model.stream
        self.own_rows, training = joint.model.rows_of(name), joint.specification.training
        self.specification = joint.specification.of_response(self._number)

        others = [f"[{other}]" for other in joint.responses if other != name]
        ours = {x for term in training.parts[name].formula.terms for x in term.factors}
        theirs = {x for term in training.formula.terms for x in term.factors} - ours
        dropped = {name for each in theirs for name in each.names}
        dropped -= {name for each in ours for name in each.names}
        for each in training.coregions:
            pairs = zip(each.correlations, each.pairs, strict=True)
            dropped |= {x for x, pair in pairs if name not in pair}
        names = {
            full: full.removesuffix(f"[{name}]")
            for full in map(str, joint.posterior)
            if not (full in dropped or full.endswith(tuple(others)))
        }
        self.posterior = joint.posterior[[x for x in joint.posterior if x in names]].rename(names)
        self._fixed, self._at_mode, self._hidden = (
            [names[x] for x in some if x in names]
            for some in (self._fixed, self._at_mode, self._hidden)
        )

    @property
    def terms(self) -> dict[str, Part]:
        """The parts that add up to the predictor, by name. "nugget" is the noise that is shared."""
        training, terms = self.joint.specification.training, self.predictive.problem.terms
        owners = np.array(training.coefficients.owners, str)
        names = [*super().terms, *[NUGGET] * (self._number in training.nuggets)]
        names += [each.name for each in self.specification.training.formula.terms]
        return parts_named(names, [term.name for term in terms], owners)

    def marginals(
        self, table: gpd.GeoDataFrame, request: Request, advance: Advance
    ) -> Iterator[tuple[np.ndarray, Marginal]]:
        """A fitted value has the nugget drawn afresh, as in any fit."""
        if request.honours_readings or NUGGET not in self.terms:
            yield from super().marginals(table, request, advance)
            return
        layer, rows = self.predictive, self.specification.encode(table)
        (position,) = self.terms[NUGGET].terms
        smooth = replace(layer.whole, terms=[k for k in layer.whole.terms if k != position])
        sd = np.sqrt(
            np.mean([x.terms[position].alone(self._number).sd ** 2 for x in layer.by_member])
        )
        sds = sd * rows.loading(layer.problem.terms[position].covariate)
        for which, found in layer.mix(layer.tile_moments(rows, smooth), request.noise, advance):
            assert isinstance(found, Mixture)
            yield which, found._replace(sds=np.hypot(found.sds, sds[which]))

    @silenceable
    def alone(self, *, progress: bool = True) -> Fit:
        """The fit of this response without the others.

        Parameters
        ----------
        progress
            As in `Model.fit`.

        Returns
        -------
        Fit
        """
        return cast("Fit", self.model.like().fit(self.seed))

    def to_groups(self) -> dict[str, xr.Dataset]:
        """The whole joint fit, which `load` gives back as this response."""
        return self.joint.to_groups(self.name)
