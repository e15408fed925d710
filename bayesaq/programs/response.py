"""The response and its transform, forward and back."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from bayesaq.algebra.mixtures import Mixture
from bayesaq.data.columns import column, match_column, numbers, refuse, refuse_codes
from bayesaq.data.repeats import copied_readings
from bayesaq.data.units import mixed_up
from bayesaq.errors import InputError

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(24)
#: Under a transform, no part of the noise counts as wider than so many times the usual.
_WIDEST = 4


@dataclass(frozen=True)
class Response:
    """``transform(column + shift)``, where the transform is "log", "sqrt", "logit" or none."""

    column: str
    transform: str | None = None
    shift: float = 0.0
    counts: bool = False  #: whether the readings are counts, and the transform is of their mean
    limit: str | None = None  #: a column of detection limits, to which lower readings are raised

    @property
    def text(self) -> str:
        """As a formula writes it."""
        name = self.column if self.column.isidentifier() else f"`{self.column}`"
        return str(replace(self, column=name))

    def censored(self, table: pd.DataFrame) -> np.ndarray:
        """Which readings are at or under their limit."""
        values, limits = (numbers(column(table, str(x))) for x in (self.column, self.limit))
        return (values <= limits).to_numpy()

    def __str__(self) -> str:
        sign = "-" if self.shift < 0 else "+"
        inner = f"{self.column} {sign} {abs(self.shift):g}" if self.shift else self.column
        return f"{self.transform}({inner})" if self.transform else inner

    def observed(self, table: pd.DataFrame) -> pd.Series:
        """The checked readings on the data's scale, with NaN where there is none."""
        values = numbers(column(table, self.column))
        if mixed := mixed_up(table, self.column):
            raise InputError(f"Column {self.column!r} mixes {mixed}.")
        refuse_codes(values)
        if self.limit:
            values = values.mask(self.censored(table), numbers(column(table, self.limit)).array)
        if self.counts:
            most, kind = (1, "0 or 1") if self.transform == "logit" else (np.inf, "a count")
            bad = values.notna() & ((values % 1 != 0) | ~values.between(0, most))
            refuse(values, bad, f"is not {kind}", "Correct it, or use another likelihood.")
            return values
        shifted = values + self.shift
        if self.transform == "log":
            refuse(
                values,
                shifted <= 0,
                f"is {0 - self.shift:g} or less",
                f"{self} does not exist there. Model sqrt({self.column}), which takes zeros and "
                f"small negative readings; add a constant, as in log({self.column} + "
                f"{self.shift + 1:g}); or drop the rows.",
            )
        if self.transform == "logit":
            refuse(
                values,
                (values <= 0) | (values >= 1),
                "is not strictly between 0 and 1",
                "Give shares, and not percentages. Correct or drop those of 0, 1 or more.",
            )
        if self.transform == "sqrt":
            refuse(
                values,
                shifted < -max(shifted.quantile(0.95), 0),
                "is too far below zero to be instrument noise",
                "Replace codes for no reading with NaN, or model it without sqrt().",
            )
        return values

    def copied(self, table: pd.DataFrame) -> np.ndarray:
        """Which of a table's readings are copies of earlier ones."""
        return copied_readings(table, str(match_column(table, self.column)), self.counts)

    def forward(self, values: np.ndarray) -> np.ndarray:
        """To the model's scale. A negative reading keeps its sign under the square root."""
        shifted = np.asarray(values, float) + self.shift
        if self.transform == "logit":
            return special.logit(np.clip(shifted, 0, 1))
        if self.transform == "log":
            return np.log(shifted, out=np.full_like(shifted, -np.inf), where=shifted > 0)
        return np.sign(shifted) * np.sqrt(np.abs(shifted)) if self.transform else shifted

    def back(self, values: np.ndarray) -> np.ndarray:
        """To the data's scale. A square root stops at zero."""
        if self.transform == "logit":
            return special.expit(values)
        if self.transform == "log":
            result = np.exp(values)
        elif self.transform:
            result = np.maximum(values, 0)
            result *= result
        else:
            return values - self.shift
        return result - self.shift if self.shift else result

    def slope(self, values: np.ndarray) -> np.ndarray:
        """The derivative of `back`."""
        if self.transform == "logit":
            return special.expit(values) * special.expit(-values)
        if self.transform == "log":
            return np.exp(values)
        return 2 * np.maximum(values, 0) if self.transform else np.ones_like(values)

    def moments(self, mixture: Mixture) -> tuple[np.ndarray, np.ndarray]:
        """The exact mean and sd, on the data's scale, of a mixture on the model's.

        Each component is lognormal, the square of a normal censored at zero, or logit-normal. The
        last has no closed form, and takes Gauss-Hermite quadrature.
        """
        means, variances = mixture.means, mixture.sds**2
        if self.transform in ("log", "sqrt") and mixture.weights is not None:
            # With tails as heavy as Student's, there may be no mean.
            usual = np.exp(mixture.average(np.log(variances)))
            variances = np.minimum(variances, _WIDEST**2 * usual)
        if self.transform == "logit":
            chances = special.expit(means + mixture.sds * _NODES[:, None, None])
            means, squares = (
                np.tensordot(_WEIGHTS, chances**k, 1) / _WEIGHTS.sum() for k in (1, 2)
            )
            variances = np.maximum(squares - means**2, 0)
        elif self.transform == "log":
            means = np.exp(means + variances / 2)
            variances = means**2 * np.expm1(variances)
        elif self.transform == "sqrt":
            m, v, z = means, variances, means / np.sqrt(variances)
            above, edge = special.ndtr(z), np.sqrt(v) * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
            means = (m * m + v) * above + m * edge
            fourth = (m**4 + 6 * m * m * v + 3 * v * v) * above + m * (m * m + 5 * v) * edge
            variances = np.maximum(fourth - means**2, 0)
        mean = mixture.average(means)
        return mean - self.shift, np.sqrt(mixture.average(variances + (means - mean) ** 2))

    def above(self, mixture: Mixture, threshold: float) -> np.ndarray:
        """The probability of exceeding a threshold on the data's scale."""
        limit = float(self.forward(np.array(threshold)))
        return mixture.above(-np.inf if self.transform == "sqrt" and limit < 0 else limit)
