"""Probabilities of classes: rows that differ only in `by`, and whose forecasts sum to 1."""

from __future__ import annotations

import dataclasses

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.entries import Entries, identity_of
from hedgerow.support.checks import Flags, Floats, Integers

ROUNDED_BY = 0.05
"""Probabilities as people round them sum to within this of 1."""


def _forecast_numbers(keys: pl.DataFrame) -> Integers:
    """For each entry, a number from 0 that it shares with the other classes of its forecast."""
    shared = [name for name in identity_of(keys) if name != "by"]
    firsts = keys.select(shared).with_row_index().select(pl.first("index").over(shared)).to_series()
    return np.asarray(firsts.rank("dense").to_numpy() - 1, dtype=np.int64)


def _summed(values: Floats | Flags, numbers: Integers) -> Floats:
    """Forecasts × experts. An expert that gave no class has 0."""
    return np.column_stack([np.bincount(numbers, np.nan_to_num(column)) for column in values.T])


def _are_distributions(forecasts: Floats, numbers: Integers) -> Flags:
    """For each forecast, whether it has several classes, and most of its experts give them chances that sum to 1."""
    sums, awake = _summed(forecasts, numbers), _summed(~np.isnan(forecasts), numbers) > 0
    in_range = ~_summed((forecasts < 0) | (forecasts > 1), numbers).any(axis=1)
    agreed = 2 * (np.abs(sums - 1) <= ROUNDED_BY).sum(axis=1) > awake.sum(axis=1)
    return np.asarray(in_range & agreed & (np.bincount(numbers) > 1))


def holds_classes(entries: Entries) -> bool:
    """Whether most of a table's forecasts are distributions over the values of `by`."""
    if "by" not in entries.keys.columns or "level" in entries.keys.columns or not entries.has_forecast.any():
        return False
    if np.nanmedian(entries.forecasts[entries.has_forecast][:1000]) > 1:  # most tables are told at a glance
        return False
    numbers = _forecast_numbers(entries.keys.filter(entries.has_forecast))
    return bool(_are_distributions(entries.forecasts[entries.has_forecast], numbers).mean() > 0.5)


def with_whole_distributions(entries: Entries) -> Entries:
    """Scale each expert's chances to sum to exactly 1. A class that it left out has none."""
    if not entries.has_forecast.any():
        return entries
    given, numbers = (
        entries.forecasts[entries.has_forecast],
        _forecast_numbers(entries.keys.filter(entries.has_forecast)),
    )
    sums, whole = _summed(given, numbers)[numbers], _are_distributions(given, numbers)[numbers, None]
    scaled = np.divide(np.nan_to_num(given), sums, out=np.full_like(given, np.nan), where=sums > 0)
    forecasts = entries.forecasts.copy()
    forecasts[entries.has_forecast] = np.where(whole, scaled, given)
    return dataclasses.replace(entries, forecasts=forecasts)


def scaled_to_one(keys: pl.DataFrame, predictions: Floats) -> Floats:
    """Separate learners' forecasts of the classes, as distributions."""
    numbers = _forecast_numbers(keys)
    sums = np.bincount(numbers, np.nan_to_num(predictions))[numbers]
    return np.divide(predictions, sums, out=predictions.copy(), where=(sums > 0) & (np.bincount(numbers)[numbers] > 1))
