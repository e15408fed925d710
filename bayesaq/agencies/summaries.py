"""Choosing one of the rows that AQS gives for an instrument and a period.

They are alternative summaries of the same samples, by duration, standard and the treatment of
exceptional events, and are never averaged.
"""

import re

import numpy as np
import pandas as pd

from bayesaq.agencies.options import Options
from bayesaq.agencies.records import Records
from bayesaq.data.units import squeeze
from bayesaq.errors import InputError
from bayesaq.wording import quoted

#: For each choice of events, what to take when an instrument lacks it.
_FALLBACKS = {
    "included": ("none", "included", "concurred", "excluded"),
    "excluded": ("none", "excluded", "concurred", "included"),
    "concurred": ("none", "concurred", "included", "excluded"),
}
_DURATIONS = ("1hour", "24hour", "24hrblkavg")
_PARTICLE_DURATIONS = ("24hour", "24hrblkavg", "1hour")
_INSTRUMENT = ["site", "parameter", "poc"]


def _only(records: Records, name: str, column: str, wanted: object, label: str) -> None:
    """Keep the series whose text holds that which is wanted."""
    text = records.series[column]
    fits = text.map(lambda each: squeeze(wanted) in squeeze(each)).to_numpy(bool)
    if len(records.rows) and not records.spread(fits).any():
        offered = quoted(sorted(set(records.used[column]) - {""}), 12) or "none"
        raise InputError(f"No row has the {name} {wanted!r}. The file has {offered}.")
    records.drop_series(f"another {label}", ~fits)


def _take_maxima(records: Records, options: Options) -> None:
    """A day's row holds its maximum beside its mean."""
    if "maximum" not in records.rows:
        return
    series = records.series
    kinds = series["sampling"].map(squeeze).str.extract(r"^(1hour|8hr)")[0]
    offered = kinds.map({"1hour": "max1", "8hr": "max8"})
    wanted = options.metric or series["pollutant"].map({"o3": "max8"})
    taken = (offered == wanted).to_numpy(bool)
    maxima = records.rows.pop("maximum").to_numpy()
    records.rows["value"] = np.where(records.spread(taken), maxima, records["value"])
    series["metric"] = series["metric"].mask(taken, offered)


def _ranks(series: pd.DataFrame, events: str) -> np.ndarray:
    """Lowest for the series to prefer: by events, then duration, then the newest standard."""

    def rank(kind: str, pollutant: str, sampling: str, standard: str) -> tuple[int, ...]:
        order = _PARTICLE_DURATIONS if pollutant.startswith("pm") else _DURATIONS
        duration = order.index(squeeze(sampling)) if squeeze(sampling) in order else len(order)
        year = max(map(int, re.findall(r"\d{4}", standard)), default=0)
        return _FALLBACKS[events].index(kind), duration, -year, "annual" in standard.lower()

    kinds = series.groupby(["events", "pollutant", "sampling", "standard"], sort=False)
    keys = [rank(*each) for each in kinds.groups]
    return np.array([sorted(keys).index(each) for each in keys])[kinds.ngroup()]


def _name_methods(series: pd.DataFrame) -> None:
    """Some files name the method of an instrument's hours, and not that of its daily means."""
    instruments = [series[name] for name in _INSTRUMENT]
    for name, blank in {"method": "", "method_code": 0}.items():
        named = series[name].mask(series[name] == blank)
        filled = named.fillna(named.groupby(instruments).transform("first")).fillna(blank)
        series[name] = filled.astype(series[name].dtype)


def _drop_uncorrected(records: Records) -> None:
    """EPA republished Teledyne T640 readings with a correction, under another POC."""
    series = records.series
    words = series["method"].str.lower()
    t640 = words.str.contains("t640") | series["method_code"].isin([236, 238, 736, 738])
    corrected = t640 & (words.str.contains("corrected") | series["method_code"].isin([736, 738]))
    original = t640 & ~corrected & ~words.str.contains("alignment")
    if corrected.any() and original.any():
        slots = records.slots(["site", "parameter"])
        copied = np.isin(slots, slots[records.spread(corrected)])
        records.drop("T640 readings that have a corrected copy", copied & records.spread(original))


def narrow(records: Records, options: Options) -> None:
    """Apply to one file's rows the choices that need no other file."""
    series = records.series
    _name_methods(series)
    _take_maxima(records, options)
    if options.duration is not None:
        _only(records, "duration", "sampling", options.duration, "sample duration")
    if options.standard is not None:
        _only(records, "standard", "standard", options.standard, "standard")
    if options.methods is not None:
        fits = np.zeros(len(series), bool)
        for each in options.methods:
            by_name = series["method"].map(squeeze).str.contains(squeeze(each), regex=False)
            fits |= series["method_code"] == int(each) if str(each).isdigit() else by_name
        records.drop_series("another method", ~fits)
    if not options.fallback:
        unwanted = ~series["events"].isin(_FALLBACKS[options.events][:2])
        records.drop_series("another treatment of events", unwanted)


def choose(records: Records, options: Options) -> None:
    """Keep the best row of each instrument and period."""
    series = records.series
    ranks = _ranks(series, options.events)
    if np.ptp(ranks) > 0:
        slots, size = pd.factorize(records.slots(_INSTRUMENT))[0], len(series)
        # A slot's least key holds its best rank, and says which series has that.
        best = np.full(slots.max(initial=0) + 1, np.iinfo(np.int64).max)
        np.minimum.at(best, slots, records.spread(ranks * size + np.arange(size)))
        winners, own = (best % size)[slots], records["series"]
        reasons = {
            "events": "treatment of events",
            "sampling": "sample duration",
            "standard": "standard",
        }
        for name, reason in reasons.items():
            codes = pd.factorize(series[name])[0]
            beaten = codes[own] != codes[winners]
            records.drop(f"another {reason}", beaten)
            winners, own = winners[~beaten], own[~beaten]
    if options.methods is None:
        _drop_uncorrected(records)
