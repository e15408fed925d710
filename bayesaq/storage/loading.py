"""Opening any kind of saved fit. Loading one runs no code from it."""

from importlib import import_module
from typing import Any

from bayesaq.errors import InputError
from bayesaq.runtime.files import PathLike
from bayesaq.storage import container

#: The package whose ``storage.restore`` reads each kind.
_KINDS = {
    "fit": "model",
    "preferential fit": "preferential",
    "land-use fit": "landuse",
    "kriging fit": "landuse",
    "ensemble fit": "ensembles",
}


def load(path: PathLike, program: object = None) -> Any:
    """Read a fit that its ``save`` wrote.

    Parameters
    ----------
    path
        The saved file.
    program
        The file holds no code. For the fit of a hand-written program, give that function or a model
        made from it; and for an ensemble with regressors of your own, those in their order.

    Returns
    -------
    fit
        Of the class that was saved: a `Fit`, a `PreferentialFit`, or the fit of a land-use model,
        PLS kriging or an ensemble.

    Raises
    ------
    InputError
        If the file is missing, damaged, of a newer format, or not a fit.
    """
    kind, groups = container.read(path)
    if kind not in _KINDS:
        raise InputError(f"{path} holds a {kind}, not a fit. Read it with Mesh.load.")
    with container.refusing_damage(path):
        return import_module(f"bayesaq.{_KINDS[kind]}.storage").restore(groups, program)
