"""Opening any kind of saved fit. Loading one runs no code from it."""

from typing import Any

from bayesaq import archive
from bayesaq.errors import InputError
from bayesaq.files import PathLike
from bayesaq.posterior import storage
from bayesaq.preferential import storage as preferential

_RESTORERS = {storage.KIND: storage.restore, preferential.KIND: preferential.restore}


def load(path: PathLike, program: Any = None) -> Any:
    """Read a fit that its ``save`` wrote. That of a hand-written program needs it, or its model."""
    kind, groups = archive.read(path)
    if kind not in _RESTORERS:
        raise InputError(f"{path} holds a {kind}, not a fit. Read it with Mesh.load.")
    try:
        return _RESTORERS[kind](groups, program)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (KeyError, TypeError, ValueError, OSError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from None
