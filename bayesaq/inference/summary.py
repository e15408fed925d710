"""Draws of parameters: their summary, and whether they have converged."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from numpyro.distributions import Distribution

from bayesaq.errors import ConvergenceWarning, check_between, check_choice, user_stacklevel
from bayesaq.inference import diagnostics
from bayesaq.inference.marginal_priors import densities
from bayesaq.runtime.display import card
from bayesaq.runtime.wording import quoted

if TYPE_CHECKING:
    from bayesaq.plots.canvas import Drawn, Target

_MOST_PANELS = 24


def by_chain(arrays: Mapping[str, np.ndarray]) -> xr.Dataset:
    """Label arrays of shape ``(chain, draw)``."""
    chains, draws = next(iter(arrays.values())).shape
    # Built thus, it does not have xarray import Dask, which takes a tenth of a small fit.
    axes = {"chain": pd.Index(np.arange(chains)), "draw": pd.Index(np.arange(draws))}
    variables = {k: xr.Variable(tuple(axes), np.array(x), fastpath=True) for k, x in arrays.items()}
    return xr.Dataset(variables, axes)


class Sampled:
    """A result that holds posterior draws: its summary, its diagnostics and its plot."""

    posterior: xr.Dataset
    method: str
    sampler_problems: list[str]
    #: The parameters that were given a value, and those that stand at their mode.
    _fixed: Collection[str] = ()
    _at_mode: Collection[str] = ()
    #: Those that mean nothing on their own.
    _hidden: Collection[str] = ()
    #: Those that are named for covariates.
    _coefficients: Collection[str] = ()
    _remedy = "Fit with more draws, or give those parameters firmer priors, or drop their terms"

    @property
    def _shown(self) -> xr.Dataset:
        return self.posterior.drop_vars(self._hidden, errors="ignore")

    def _priors(self) -> Mapping[str, Distribution]:
        """Of the parameters that have a prior of their own, in closed form."""
        return {}

    @cached_property
    def _diagnostics(self) -> pd.DataFrame:
        table = pd.DataFrame(np.nan, list(self._shown), ["ess", "r_hat"])
        varied = [
            name
            for name in table.index
            if np.ptp(self.posterior[name].data) > 0 or name not in self._fixed
        ]
        if self.method != "mode" and varied:
            chains = np.stack([self.posterior[name] for name in varied], axis=2)
            table.loc[varied] = np.column_stack(
                [diagnostics.ess(chains), diagnostics.r_hat(chains)]
            )
        return table

    @property
    def _faults(self) -> pd.Series:
        """For each parameter, what is wrong with its draws."""
        table = self._diagnostics

        def fault(ess: float, r_hat: float) -> str:
            found = []
            if ess < diagnostics.LEAST_ESS:
                found.append(f"ess under {diagnostics.LEAST_ESS}")
            if r_hat > diagnostics.MOST_R_HAT:
                found.append(f"r_hat over {diagnostics.MOST_R_HAT}")
            return " and ".join(found)

        return pd.Series(map(fault, table["ess"], table["r_hat"]), table.index, str)

    @property
    def problems(self) -> list[str]:
        """Why the fit has not converged. Empty if it has."""
        faults = self._faults[self._faults != ""]
        found = [
            f"{fault} for {quoted(names)}" for fault, names in faults.groupby(faults).groups.items()
        ]
        return self.sampler_problems + found

    @property
    def converged(self) -> bool:
        """Whether every parameter has an ESS of 400 or more and an R-hat of 1.01 or less."""
        return not self.problems

    def warn_unless_converged(self) -> None:
        """Give a `ConvergenceWarning` that names the parameters at fault."""
        if not self.converged:
            warnings.warn(
                f"The fit has not converged: {'; '.join(self.problems)}. {self._remedy}.",
                ConvergenceWarning,
                stacklevel=user_stacklevel(),
            )

    def _table(self, level: float) -> pd.DataFrame:
        check_between("level", level, 0, 1)
        draws = pd.DataFrame({name: x.to_numpy().ravel() for name, x in self._shown.items()})
        lower, upper = draws.quantile([(1 - level) / 2, (1 + level) / 2]).to_numpy()
        table = pd.DataFrame(
            {"mean": draws.mean(), "sd": draws.std(), "lower": lower, "upper": upper}
        )
        table.loc[draws.min() == draws.max(), "sd"] = 0.0  # Not the rounding error of a mean.
        if self._at_mode:
            table.loc[list(self._at_mode), ["sd", "lower", "upper"]] = np.nan
        table = table.join(self._diagnostics).rename_axis("parameter")
        if not self.converged:
            faults = (
                self._faults
                if not self.sampler_problems
                else pd.Series("; ".join(self.problems), table.index)
            )
            table["warning"] = ("not converged: " + faults).where(faults != "", "")
        table.attrs = {"converged": self.converged, "method": self.method, "level": level}
        return table

    def _repr_html_(self) -> str:
        return card(self, getattr(self, "statement", ""), self._table(0.95))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each parameter: mean, sd, a central interval, bulk ESS and R-hat.

        Parameters
        ----------
        level
            The probability of the interval.

        Returns
        -------
        pandas.DataFrame
            A fit that has not converged has a ``warning`` column too.
        """
        self.warn_unless_converged()
        return self._table(level)

    def plot(
        self, parameters: str | Sequence[str] | None = None, *, ax: "Target" = None
    ) -> "Drawn":
        """Draw the posterior of each parameter, chain by chain, with its prior on the same scale.

        Parameters
        ----------
        parameters
            Which to draw, named as in `summary`. By default those that vary, or the last 24.
        ax
            Matplotlib axes, one for each panel, or a figure. By default a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            If ``ax`` is given, it is returned instead.
        """
        from bayesaq.plots.posterior import plot_posterior, posterior_range

        draws = {str(name): each.to_numpy() for name, each in self._shown.items()}
        if parameters is None:
            names = [name for name, each in draws.items() if np.ptp(each) > 0] or list(draws)
            names = names[-_MOST_PANELS:]
        else:
            names = [parameters] if isinstance(parameters, str) else list(parameters) or [""]
        for name in names:
            check_choice("A parameter", name, draws)
        spans = {name: posterior_range(draws[name]) for name in names}
        priors = densities(self._priors(), spans)
        return plot_posterior({x: draws[x] for x in names}, priors, self._coefficients, ax)
