"""What every fit that can be saved has."""

from typing import ClassVar

import xarray as xr

from bayesaq.runtime.files import PathLike
from bayesaq.storage import container


class StorableFit:
    """A fit that `load` can read back. A subclass gives `kind` and `to_groups`."""

    #: The tag by which `load` knows this kind of fit. It belongs to the file format.
    kind: ClassVar[str]

    def to_groups(self) -> dict[str, xr.Dataset]:
        """The fit with all that its model was given, as the groups of a file.

        Returns
        -------
        dict
            A dataset for each group, by its path. `bayesaq.storage.codec` describes them.
        """
        raise NotImplementedError

    def save(self, path: PathLike) -> None:
        """Write the fit, with its data, to one netCDF file that `load` reads. It holds no code.

        Parameters
        ----------
        path
            An older file there stays whole until the new one is.
        """
        container.write(path, self.kind, self.to_groups())
