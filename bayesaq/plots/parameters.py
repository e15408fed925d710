"""What figures and pages call a model's terms and parameters."""

import re
from collections.abc import Collection

_WHOLE_NAMES = {
    "Intercept": "Intercept",
    "preference": "Preference for high values where sites open",
    "retention": "Preference for high values where sites stay",
    "staying": "Log odds that a site stays",
    "intensity": "Effect on where sites open",
    "weight": "Overall weight",
    "blend_share": "Share given to the blend",
    "blend_margin": "Margin beyond the learners' range",
}
#: By the end of a parameter's name. The rest of the name is that of its term.
_ENDINGS = {
    "slope_sd": "SD of the slopes of {}",
    "sd": "SD of {}",
    "range": "Range of {} (km)",
    "rho": "Correlation of {} after one time step",
    "nu": "Smoothness of {}",
    "stretch": "Length of {} over its width",
    "angle": "Direction of {} (degrees from north)",
    "axial": "Anisotropy of {} along the axes",
    "diagonal": "Anisotropy of {} along the diagonals",
    "slope": "Slope of {}",
    "df": "Degrees of freedom of {}",
    "correlation": "Correlation in {}",
}
_TERMS = {
    "matern": "the Matérn field",
    "exponential": "the exponential field",
    "static": "the static field",
    "rw1": "the random walk",
    "rw2": "the smooth trend",
    "ar1": "the AR(1) trend",
    "iid": "the random effects",
    "season": "the seasonal cycle",
    "site": "the site effects",
    "drift": "the sites' drift",
    "noise": "the noise",
    "nugget": "the nugget",
    "sensor": "the sensors' own effects",
    "bias": "the bias",
    "clustering": "the sites' clustering",
    "weights": "the weights' field",
    "site_weights": "the sites' own weights",
    "modifiers": "the weights' modifiers",
}


def term_in_words(name: str) -> str:
    """``'the Matérn field'`` for ``'matern'``. A term that the user named keeps that name."""
    if found := re.fullmatch(r"(matern|static|drift)([23])", name):
        return f"{_TERMS[found[1]]} at scale {found[2]}"
    return _TERMS.get(name, f"the term “{name}”")


def parameter_in_words(name: str, coefficients: Collection[str] = ()) -> str:
    """``'Range of the Matérn field (km)'`` for ``'matern_range'``.

    The ``coefficients`` are named for covariates, which may end as a hyperparameter's name does.
    """
    stem, _, labels = name.removesuffix("]").partition("[")
    of = f": {labels.replace(',', ' and ')}" if labels else ""
    if name == "Intercept" or name not in coefficients:
        if stem in _WHOLE_NAMES:
            return _WHOLE_NAMES[stem] + of
        for ending, words in _ENDINGS.items():
            if stem.endswith(f"_{ending}"):
                return words.format(term_in_words(stem.removesuffix(f"_{ending}"))) + of
    return f"Coefficient of {name}"
