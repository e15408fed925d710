"""A formula's covariates, with their scaling, bases and levels frozen at the training rows."""

import copy
import copyreg
import re
import threading
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser.types import Factor, Term

from bayesaq.data.columns import column, complete, numbers, refuse, refuse_codes
from bayesaq.data.times import as_times, in_zone
from bayesaq.errors import ExtrapolationWarning, InputError, user_stacklevel
from bayesaq.factors.base import Input
from bayesaq.programs.aliasing import Aliasing
from bayesaq.programs.bases import BasisSpec, Season, Smooth, TemporalBasis
from bayesaq.programs.formula import Formula, TermSpec, curve_in, factor_columns
from bayesaq.programs.fusion.sensors import is_sensor
from bayesaq.programs.syntax import CONTEXT
from bayesaq.programs.temporal_basis import SiteSeries
from bayesaq.runtime.wording import name_rows, quoted

#: The most columns that a formula's fixed effects may have.
MAX_COLUMNS = 2000
_STRIDE = 30_000
_CONTEXT = CONTEXT | {"is_sensor": is_sensor}
#: A covariate this many times its training range outside that range gets a warning.
_FAR = 3
_WARNINGS = threading.Lock()  # Warning filters are shared by all threads.

# A term stores the hash of its text, which differs between processes. So a worker builds it anew.
copyreg.pickle(Term, lambda term: (Term, (term.factors, term.origin)))


class CovariateValues(NamedTuple):
    """Covariates at some rows."""

    fixed: np.ndarray  #: (rows, coefficients)
    offset: np.ndarray
    loadings: dict[str, np.ndarray]  #: what multiplies Gaussian terms, by name
    inputs: dict[Input, np.ndarray]  #: the covariates that factors read


class Learning(NamedTuple):
    """What ``basis()`` is learnt from, and by its text, any that a saved fit has learnt."""

    series: SiteSeries
    tables: Mapping[str, np.ndarray]


class _Matrix:
    """The design matrix of some terms."""

    def __init__(self, terms: Sequence[Term], training: pd.DataFrame) -> None:
        factors = [factor for term in terms for factor in term.factors]
        self.inputs = list(dict.fromkeys(n for factor in factors for n in factor_columns(factor)))
        self.categories = {
            n for f in factors if f.expr.startswith(("C(", "is_sensor(")) for n in factor_columns(f)
        }
        self._spans = {
            name: (values.min(), values.max())
            for name in self.inputs
            if (values := column(training, name)).dtype.kind in "iuf"
        }
        dated = [n for f in factors if ".dt." in f.expr for n in factor_columns(f)]
        times = {n: column(training, n) for n in dated if n not in self._spans}
        self._zones = {n: as_times(x).dt.tz for n, x in times.items()}
        for name in set(self._spans) - self.categories:
            refuse_codes(column(training, name))
        self._spec = formulaic.ModelSpec(
            formula=formulaic.Formula(list(terms), _ordering="none"),
            na_action="ignore",
            output="numpy",
        )
        inputs = self._inputs(training)
        for name in self.inputs:
            self._check_role(inputs[name], factors)
        self._spec = self._evaluate(inputs).model_spec
        self.names = [str(name) for name in self._spec.column_names]

    def columns(self, terms: Iterable[Term]) -> list[str]:
        """The names of some of its terms' columns."""
        return [self.names[k] for term in terms for k in self._spec.term_indices[term]]

    def aliasing(self, matrix: np.ndarray, stated: Collection[str]) -> Aliasing | None:
        """Which columns its factors leave aliased in some rows. The ``stated`` have priors.

        A column of numbers is never dropped, and no level gives way to one: that would make up an
        effect for a covariate that the levels already explain.
        """
        numeric, labelled = np.zeros((2, len(self.names)), bool)
        for term, positions in self._spec.term_indices.items():
            kinds = {self._spec.encoder_state.get(x.expr, [None])[0] for x in term.factors}
            numeric[positions] = Factor.Kind.NUMERICAL in kinds
            labelled[positions] = Factor.Kind.CATEGORICAL in kinds
        if not labelled.any():
            return None
        order = np.argsort(numeric * (1 + labelled), kind="stable")
        found = Aliasing.of(matrix, order[[self.names[k] not in stated for k in order]], labelled)
        return found if len(found.dropped) else None

    @staticmethod
    def _check_role(values: pd.Series, factors: list[Factor]) -> None:
        """Refuse a column that formulaic would silently expand into a level for each value."""
        if values.name not in [factor.expr for factor in factors]:
            return
        if values.dtype.kind == "M":
            raise InputError(
                f"Column {values.name!r} holds dates. Put it in a time factor, such as "
                f"rw1({values.name}), or take a part of it, as in C({values.name}.dt.month)."
            )
        if values.dtype.kind == "O":
            text = pd.to_numeric(values, errors="coerce").isna()
            if 0 < text.mean() < 0.5:
                remedy = f"Correct it, or write C({values.name}) if these are categories."
                refuse(values, text, "is not a number", remedy)
            if values.nunique() > MAX_COLUMNS:
                raise InputError(
                    f"Column {values.name!r} has over {MAX_COLUMNS:,} levels. Use iid()."
                )

    def _inputs(self, table: pd.DataFrame) -> pd.DataFrame:
        inputs = {}
        for name in self.inputs:
            values = complete(column(table, name))
            if name in self._spans:
                values = self._numbers(values)
            elif name in self._zones:
                values = in_zone(as_times(values), self._zones[name])
            elif isinstance(values.dtype, pd.CategoricalDtype):
                values = values.cat.remove_unused_categories()
            elif values.dtype.kind == "O":
                values = values.astype(object)
            inputs[name] = values.reset_index(drop=True)
        return pd.DataFrame(inputs, pd.RangeIndex(len(table)), copy=False).set_axis(table.index)

    def _numbers(self, values: pd.Series) -> pd.Series:
        """Floats, in which products cannot overflow; or integers, if they name categories."""
        converted, (low, high) = numbers(values), self._spans[str(values.name)]
        if values.name in self.categories:
            return converted.astype(int) if (converted % 1 == 0).all() else converted
        refuse_codes(converted, (low, high))
        reach = _FAR * (float(high) - float(low))
        if reach > 0 and not converted.between(low - reach, high + reach).all():
            warnings.warn(
                f"{values.name!r} ran from {low:g} to {high:g} in the fit, and some places lie far "
                "outside that. Check its unit; predictions there are extrapolations.",
                ExtrapolationWarning,
                stacklevel=1,
            )
        return converted

    def _evaluate(self, inputs: pd.DataFrame) -> formulaic.ModelMatrix:
        with _WARNINGS, warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("error", DataMismatchWarning)
            try:
                return self._spec.get_model_matrix(inputs.reset_index(drop=True), context=_CONTEXT)
            except DataMismatchWarning as unseen:
                levels = str(unseen).partition("{")[2].partition("}")[0]
                first = re.sub(r"^np\.\w+\(|[)']", "", levels.split(", ")[0])
                names = [name for name in inputs if (inputs[name].astype(str) == first).any()]
                raise InputError(
                    f"Column {quoted(names or self.inputs)} has levels that the fit never saw: "
                    f"{levels}. Use levels from the data, or model the column as iid(column)."
                ) from None
            except (FormulaicError, ValueError, TypeError) as error:
                if "extend beyond" in str(error):
                    raise InputError(
                        f"Some places lie outside a spline's range (of {quoted(self.inputs)}). "
                        "Add extrapolation='clip' or 'extend' to it, as in bs(x, df=4, "
                        "extrapolation='clip')."
                    ) from None
                raise InputError(f"The formula's covariates cannot be evaluated: {error}") from None

    def __call__(self, table: pd.DataFrame) -> np.ndarray:
        if not self.inputs:
            return np.ones((len(table), len(self.names)))
        inputs, matrix = self._inputs(table), np.empty((len(table), len(self.names)))
        for start in range(0, len(table), _STRIDE):
            matrix[start : start + _STRIDE] = self._evaluate(inputs.iloc[start : start + _STRIDE])
        if (bad := ~np.isfinite(matrix)).any():
            first = np.argmax(bad.any(axis=0))
            raise InputError(
                f"The covariate {self.names[first]} is not finite in "
                f"{name_rows(table.index[bad[:, first]])}. Correct the values, or its transform."
            )
        return matrix


class _Curve:
    """The basis functions of a curve."""

    def __init__(self, spec: BasisSpec, training: pd.DataFrame, known: Learning | None) -> None:
        self.spec, self._read = spec, _Matrix(spec.arguments, training)
        self.inputs = [spec.time] if spec.time else self._read.inputs
        if len(self._read.names) != len(spec.arguments):
            raise InputError(f"In the formula, {spec.text} needs covariates that are numbers.")
        self.functions: Season | Smooth | TemporalBasis
        if not spec.is_learnt:
            self.functions = (Season if spec.time else Smooth)(spec, self._arguments(training))
        elif known:
            own = known.tables.get(spec.text, known.series)
            self.functions = TemporalBasis(spec, self._arguments(training), own)
        else:
            raise InputError(f"{spec.text} is learnt from readings, and there are none here.")
        plain = self.functions.plain
        lines = [f"_slope{'' if plain < 2 else k + 1}" for k in range(plain)]
        #: How the name of each function ends.
        self.endings = [f"_{k + 1}" for k in range(plain)] if spec.is_learnt else lines
        self.endings += [f"[{k}]" for k in range(self(training.head(1)).shape[1] - plain)]

    def _arguments(self, table: pd.DataFrame) -> pd.Series | np.ndarray:
        return column(table, self.spec.time) if self.spec.time else self._read(table)

    def __call__(self, table: pd.DataFrame) -> np.ndarray:
        return self.functions(self._arguments(table))


class _CurveColumns:
    """Each function of a curve, times each column of the covariates that multiply it.

    Parameters
    ----------
    beside_itself
        Whether the formula has the curve alone too, so that a category needs a level fewer.
    alike
        Whether the columns are to share one sd, so that a line must have the size of the rest.
    """

    def __init__(
        self,
        spec: BasisSpec,
        curve: _Curve,
        training: pd.DataFrame,
        beside_itself: bool = False,
        alike: bool = False,
    ) -> None:
        self.spec, self.curve, self._first = spec, curve, int(beside_itself and bool(spec.by))
        one = [Term([Factor("1", eval_method="literal")])]
        self.by = _Matrix(one * self._first + [Term(spec.by)] if spec.by else one, training)
        self.inputs, levels = curve.inputs + self.by.inputs, self.by.names[self._first :]
        self.names = [
            f"{spec.name}{ending}" + (f"[{level}]" if len(levels) > 1 else "")
            for ending in curve.endings
            for level in levels
        ]
        self.plain, self._sizes = curve.functions.plain * len(levels), np.ones(len(curve.endings))
        if alike:
            plain = curve(training)[:, : curve.functions.plain]
            self._sizes[: plain.shape[1]] = plain.std(axis=0)
        #: The root mean square of what multiplies the curve.
        self.size = float(
            np.linalg.norm(self.by(training)[:, self._first :]) / len(training) ** 0.5
        )

    def __call__(self, table: pd.DataFrame) -> np.ndarray:
        functions, by = self.curve(table) / self._sizes, self.by(table)[:, self._first :]
        return (functions[:, :, None] * by[:, None]).reshape(len(table), len(self.names))


class _Standardised:
    """One numeric covariate, less its training mean, over its training sd."""

    def __init__(self, text: str, training: pd.DataFrame) -> None:
        self._read = _Matrix([Term([Factor(f"I({text})", eval_method="python")])], training)
        self.inputs, values = self._read.inputs, self._read(training)
        if any("[" in name.removeprefix(f"I({text})") for name in self._read.names):
            raise InputError(
                f"A factor's covariate must be a number, and {text} is a category. Compare it "
                f"with one of its levels, as in 1 * ({text} == 'urban')."
            )
        self._mean, self._sd = values.mean(), values.std()
        if self._sd <= 1e-12 * abs(self._mean):
            raise InputError(f"The covariate {text} is the same in every row. Drop it.")

    def __call__(self, table: pd.DataFrame) -> np.ndarray:
        return (self._read(table)[:, 0] - self._mean) / self._sd


class Covariates:
    """Evaluates the fixed effects, the offset and the loadings of Gaussian terms at any rows.

    ``middles`` holds the mean training time of each time column, about which slopes turn.
    """

    _aliasing: Aliasing | None = None
    #: The names of the columns that `identified` left out.
    dropped: tuple[str, ...] = ()

    def __init__(
        self,
        formula: Formula,
        training: pd.DataFrame,
        middles: Mapping[str, float],
        learning: Learning | None = None,
    ) -> None:
        self._middles, self._curves = middles, dict[str, _Curve]()

        def columns_of(spec: BasisSpec, **options: bool) -> _CurveColumns:
            if spec.text not in self._curves:
                self._curves[spec.text] = _Curve(spec, training, learning)
            return _CurveColumns(spec, self._curves[spec.text], training, **options)

        def product(atoms: tuple[Factor, ...]) -> _Matrix | _CurveColumns:
            curve = curve_in(atoms)
            return columns_of(curve, alike=True) if curve else _Matrix([Term(atoms)], training)

        self._fixed = _Matrix(formula.fixed, training)
        self._offsets = _Matrix(formula.offsets, training)
        self._specs = [*formula.terms, *formula.slopes.values()]
        multipliers = dict.fromkeys(spec.covariates for spec in self._specs if spec.covariates)
        self._products = {atoms: product(atoms) for atoms in multipliers}
        #: The term that each slope among the coefficients belongs to, by its loading.
        self.slopes = {
            str(key): spec for spec in formula.slopes.values() for key in self.loadings(spec)
        }
        self.names = self._fixed.names + [
            name + (f"[{key}]" if len(self.loadings(spec)) > 1 else "")
            for name, spec in formula.slopes.items()
            for key in self.loadings(spec)
        ]
        #: The term that each coefficient belongs to, and the name of the sd of any with a penalty.
        self.owners = ["fixed"] * len(self._fixed.names) + [x.name for x in self.slopes.values()]
        self.penalised: dict[str, str] = {}
        alone = {spec.text for spec in formula.bases if not spec.by}
        self._bases = [columns_of(x, beside_itself=x.text in alone) for x in formula.bases]
        #: By the name of its sd, the size of what multiplies each penalised curve.
        self.curve_sizes = {x.spec.sd: x.size for x in self._bases if not x.spec.is_learnt}
        for basis in self._bases:
            self.names += basis.names
            self.owners += [basis.spec.name] * len(basis.names)
            self.penalised |= dict.fromkeys(basis.names[basis.plain :], basis.spec.sd)
        if len(self.names) > MAX_COLUMNS:
            raise InputError(
                f"The formula has {len(self.names):,} coefficients; the limit is {MAX_COLUMNS:,}."
            )
        read = (key for spec in formula.terms for factor in spec.factors for key in factor.inputs)
        self._factor_inputs = {
            key: _Standardised(key.column, training)
            for key in dict.fromkeys(read)
            if key.role == "covariate"
        }
        readers: list[_Matrix | _CurveColumns | _Standardised] = [self._fixed, self._offsets]
        readers += [*self._products.values(), *self._bases, *self._factor_inputs.values()]
        self.inputs = list(dict.fromkeys(name for reader in readers for name in reader.inputs))
        #: The columns that stand in ``C()``.
        matrices = (each.by if isinstance(each, _CurveColumns) else each for each in readers)
        self.categorical = sorted(
            {x for each in matrices if isinstance(each, _Matrix) for x in each.categories}
        )

    def identified(self, fixed: np.ndarray, stated: Collection[str] = ()) -> Self:
        """Without the columns that nested or crossed factors leave aliased.

        ``fixed`` is the design matrix of the training rows. The ``stated`` coefficients stay, since
        their own priors identify them.
        """
        aliasing = self._fixed.aliasing(fixed[:, : len(self._fixed.names)], stated)
        if aliasing is None:
            return self
        other = copy.copy(self)
        other._aliasing, other.dropped = aliasing, tuple(self.names[k] for k in aliasing.dropped)
        other.names = [name for name in self.names if name not in other.dropped]
        other.owners = self.owners[len(other.dropped) :]  # All of the first are "fixed".
        return other

    def _estimable(self, table: pd.DataFrame) -> np.ndarray:
        """The columns of the fixed effects that are kept."""
        matrix = self._fixed(table)
        if self._aliasing is None:
            return matrix
        if (doubtful := self._aliasing.inestimable(matrix)).any():
            warnings.warn(
                f"No fitted row has the combination of levels in {name_rows(table.index[doubtful])}"
                f", so predictions there take {quoted(self.dropped)} to be zero.",
                ExtrapolationWarning,
                stacklevel=user_stacklevel(),
            )
        return matrix[:, self._aliasing.kept]

    @property
    def learnt(self) -> dict[str, np.ndarray]:
        """Each ``basis()`` by its text, as `Learning` takes it."""
        functions = ((text, each.functions) for text, each in self._curves.items())
        return {text: each.table for text, each in functions if isinstance(each, TemporalBasis)}

    def columns(self, text: str) -> list[str]:
        """The coefficients of some terms of the formula."""
        names = []
        for term in formulaic.Formula(f"0 + {text}" if text != "1" else text):
            curve = curve_in(term.factors)
            own = (each.names for each in self._bases if each.spec == curve)
            names += next(own) if curve else self._fixed.columns([term])
        return names

    def loadings(self, spec: TermSpec) -> list[str | None]:
        """The names of a term's loadings: one for each level of a category, and None for none."""
        names: Sequence[str | None]
        names = self._products[spec.covariates].names if spec.covariates else [spec.sd_loading]
        return [f"{name or ''}*{spec.slope}" if spec.slope else name for name in names]

    def __call__(self, table: pd.DataFrame, times: Mapping[str, np.ndarray]) -> CovariateValues:
        products = {key: matrix(table) for key, matrix in self._products.items()}
        loadings: dict[str, np.ndarray] = {}
        for spec in self._specs:
            values = products.get(spec.covariates, np.ones((len(table), 1)))
            if spec.slope:
                values = values * (times[spec.slope] - self._middles[spec.slope])[:, None]
            loadings |= {
                key: each for key, each in zip(self.loadings(spec), values.T, strict=True) if key
            }
        fixed = self._estimable(table)
        if self.slopes:
            fixed = np.column_stack([fixed, *(loadings[key] for key in self.slopes)])
        if self._bases:
            fixed = np.hstack([fixed, *(basis(table) for basis in self._bases)])
        inputs = {key: standardised(table) for key, standardised in self._factor_inputs.items()}
        return CovariateValues(fixed, self._offsets(table).sum(axis=1), loadings, inputs)
