"""The only module that imports ArviZ, whose container changed at version 1."""

from typing import Any

import arviz
import xarray as xr


def inference_data(**groups: Any) -> Any:
    """What the installed ArviZ's functions take: ``InferenceData``, or from 1.0 a ``DataTree``."""
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xr.DataTree.from_dict(groups)
