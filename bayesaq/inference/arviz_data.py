"""The only module that imports ArviZ, whose container changed at version 1."""

from typing import TypeAlias

import arviz
import xarray as xr

#: ArviZ 1 has no ``InferenceData``, so the name must not be evaluated.
ArvizData: TypeAlias = "arviz.InferenceData | xr.DataTree"


def inference_data(**groups: xr.Dataset) -> ArvizData:
    """What the installed ArviZ's functions take: ``InferenceData``, or from 1.0 a ``DataTree``."""
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)  # type: ignore[arg-type]
    return xr.DataTree.from_dict(groups)
