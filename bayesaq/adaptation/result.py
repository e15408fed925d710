"""What the data chose for the recommended terms."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from bayesaq.factors.base import Input
from bayesaq.latent.sd_surface import SdSurface
from bayesaq.metrics import metric_from
from bayesaq.programs.recommended import Form


@dataclass(frozen=True, eq=False)
class Adaptation:
    """A form, with the numbers that were found along with it.

    Attributes
    ----------
    fixed
        The hyperparameters that the plain terms lack, which stay at the values that were found.
    starts
        The values from which the fit of the others begins.
    tails
        The sd of the log of the errors' own sd, where the surface does not foretell it.
    tried
        The names of the additions that the data were asked about.
    """

    form: Form
    fixed: Mapping[str, float] = field(default_factory=dict)
    starts: Mapping[str, float] = field(default_factory=dict)
    sd_surface: SdSurface | None = None
    tails: float = 0.0
    tried: Sequence[str] = ()

    @property
    def is_plain(self) -> bool:
        """Whether it leaves the plain terms as they are."""
        return self.form == Form() and not self.tails

    def to_description(self) -> dict[str, Any]:
        """As numbers, text and arrays, for a saved fit."""
        return asdict(self)

    @classmethod
    def from_description(cls, saved: Mapping[str, Any]) -> Self:
        """The inverse of `to_description`."""
        if surface := saved["sd_surface"]:
            time = surface["time"] and Input(*surface["time"])
            metric = metric_from(**surface.get("metric", {}))
            surface = SdSurface(**surface | {"time": time, "metric": metric})
        form = Form(*saved["form"])
        return cls(
            **{**saved, "form": form._replace(common=tuple(form.common)), "sd_surface": surface}
        )
