"""Universal kriging on partial least squares (PLS) scores of many covariates.

The model is ``y(s) = b_0 + t(s)' b + f(s) + e``, where t holds a few PLS scores, f is an
exponential field and e is a nugget (Sampson et al. 2013; Kim et al. 2020).
"""

import geopandas as gpd
import numpy as np
import pandas as pd

from bayesaq.errors import InputError, check_choice, check_count
from bayesaq.geography.regions import ShapesLike
from bayesaq.landuse import pls
from bayesaq.landuse.base import SelectedFit, Selecting
from bayesaq.landuse.candidates import CandidatesLike
from bayesaq.landuse.search import SIZES, KrigingOptions, Search, memory_needed
from bayesaq.runtime.progress import bar, silenceable
from bayesaq.runtime.wording import counted

_MOST_COMPONENTS = 20


class PLSKriging(Selecting):
    """Universal kriging whose mean is a few PLS scores of selected covariates.

    Parameters
    ----------
    response
        A column, usually in ``sqrt()``.
    data
        Points, with a row for each reading. Rows without a response are left out.
    covariates
        Columns, a dict of them by category, or a `Recipe`.
    n_variables
        How many to select, or "all". By default inner cross-validation chooses.
    components
        How many PLS scores. By default it chooses 2 or 3.
    compress
        Whether skewed covariates are put on a logarithmic scale. By default it chooses.
    selection : {"forward", "lasso", "random"}
        Select by the largest fall in the residual sum of squares, by the lasso, or at random.
    min_distinct
        Covariates with fewer distinct values are screened out, as are those whose 10th and 90th
        percentiles are equal.
    bayesian
        Sample the range, sill and nugget. By default they maximise a penalised likelihood.
    region
        Polygons to map.
    sphere
        Whether to measure distances on the sphere. By default, if the data is too wide for a plane.
    """

    least_sites = 8
    options: KrigingOptions

    def __init__(
        self,
        response: str,
        data: gpd.GeoDataFrame,
        covariates: CandidatesLike = (),
        *,
        n_variables: int | str | None = None,
        components: int | None = None,
        compress: bool | None = None,
        selection: str = "forward",
        min_distinct: int = 2,
        bayesian: bool = False,
        region: ShapesLike | None = None,
        sphere: bool | None = None,
    ) -> None:
        if isinstance(n_variables, str):
            check_choice("n_variables", n_variables, ["all"])
        elif n_variables is not None:
            check_count("n_variables", n_variables, 0)
        if components is not None:
            check_count("components", components)
            if components > _MOST_COMPONENTS:
                raise InputError(f"components is {components}; the most is {_MOST_COMPONENTS}.")
        check_choice("selection", selection, pls.SELECTIONS)
        check_count("min_distinct", min_distinct, 2)
        self.options = {
            "n_variables": n_variables,
            "components": components,
            "compress": None if compress is None else bool(compress),
            "selection": selection,
            "min_distinct": min_distinct,
            "bayesian": bool(bayesian),
        }
        super().__init__(response, data, covariates, region, sphere)
        memory_needed(*self.x.shape)

    @property
    def sizes(self) -> list[int]:
        """The numbers of variables that a fit tries."""
        wanted, every = self.options["n_variables"], self.x.shape[1]
        if wanted is None:
            return [*SIZES, every]
        return [every if wanted == "all" else int(wanted)]

    @silenceable
    def fit(self, seed: int = 0, *, progress: bool = True) -> "KrigingFit":
        """Screen and select the covariates, take their PLS scores, and krige.

        Parameters
        ----------
        seed
            Sets the inner folds and any sampling.
        progress
            Whether to show a bar for slow steps.

        Returns
        -------
        KrigingFit
            It predicts, draws, maps and saves as any fit does.
        """
        check_count("seed", seed, 0)
        self.check_sites()
        places = self.places
        with bar("Fitting", 2) as advance:
            search = Search(
                places,
                self.x,
                self.values,
                self.options,
                self.sizes,
                {"": []},
                seed,
                self.plane.metric,
            )
            search.validate(self.site_numbers, advance)
            option, widening = search.best()
            [kriged] = search.krige([option], places[:1], self.x[:1], polish=True)

        projection, tuning = search.projections[option], search.table()
        knees = search.knees[search.options[option].compressed]
        kept = projection.columns if projection.weights.size else projection.columns[:0]
        model = self.keeping([self.candidates.columns[k] for k in kept])
        own = pls.Projection(np.arange(len(kept)), *(x[: len(kept)] for x in projection[1:]))
        tuning["chosen"] = tuning.index == option
        fit = KrigingFit(model, widening, seed, knees[kept], own, tuning)
        range_, sill, between, within = map(float, kriged.covariance)
        terms = [*fit.weights.columns, "exponential()"]
        estimates = {"exponential_range": range_, "exponential_sd": sill**0.5}
        if self.has_repeats:
            terms.append("iid()")
            estimates |= {"iid_sd": between**0.5, "noise_sd": within**0.5}
        else:
            estimates["noise_sd"] = between**0.5
        fit.sample(terms, priors=None if self.options["bayesian"] else estimates)
        return fit


class KrigingFit(SelectedFit):
    """A fitted `PLSKriging`.

    Attributes
    ----------
    tuning
        The inner cross-validated RMSE of each option, on the model's scale, and which was chosen.
    knees
        For each kept covariate, where its compression turns logarithmic, or zero for none.
    projection
        What turns the compressed covariates into scores.
    """

    kind = "kriging fit"

    def __init__(
        self,
        model: Selecting,
        widening: float,
        seed: int,
        knees: np.ndarray,
        projection: pls.Projection,
        tuning: pd.DataFrame,
    ) -> None:
        super().__init__(model, widening, seed)
        self.knees, self.projection, self.tuning = knees, projection, tuning

    def __repr__(self) -> str:
        count, components = self.projection.weights.shape
        return (
            f"<PLS kriging of {self.model.response}: {counted(components, 'score')} of "
            f"{counted(count, 'covariate')}>\n{self.summary()}"
        )

    def description(self) -> dict[str, object]:
        own = {"knees": self.knees, "projection": self.projection}
        return super().description() | own | {"tuning": self.tuning.to_dict("list")}

    @property
    def _names(self) -> list[str]:
        return [f"pls{k + 1}" for k in range(self.projection.weights.shape[1])]

    @property
    def weights(self) -> pd.DataFrame:
        """What one sd of each covariate, after any compression, adds to each score."""
        sds = pls.compressed(self.x, self.knees).std(axis=0, ddof=1)
        index = pd.Index(self.covariates, name="covariate")
        return pd.DataFrame(self.projection.weights * sds[:, None], index, self._names)

    def features(self, x: np.ndarray) -> dict[str, np.ndarray]:
        scores = self.projection(pls.compressed(x, self.knees))
        return dict(zip(self._names, scores.T, strict=True))

    def scores(self, places: gpd.GeoDataFrame | None = None) -> pd.DataFrame:
        """The PLS scores of some places.

        Parameters
        ----------
        places
            Points with the kept covariates. By default, the data.

        Returns
        -------
        pandas.DataFrame
            A row for each place, and the columns ``pls1``, ``pls2`` and so on.
        """
        return pd.DataFrame(self.featured(self._places(places))[self._names])

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Summarise the scores' coefficients and the covariance, taking the selection as given.

        Parameters
        ----------
        level
            The probability of the central intervals.

        Returns
        -------
        pandas.DataFrame
            A row for each parameter, with its ``mean``, ``sd``, ``lower`` and ``upper``. Unless the
            fit is Bayesian, the covariance's parameters are point estimates, and have only a mean.
        """
        table = super().summary(level)
        if self.model.options["bayesian"]:
            return table
        table.loc[~table.index.isin(["Intercept", *self._names]), "sd":] = np.nan
        return table.loc[:, :"upper"]
