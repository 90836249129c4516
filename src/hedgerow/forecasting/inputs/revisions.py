"""Outcomes that are published, and then revised."""

from __future__ import annotations

import polars as pl

_RELEASES_TO_SETTLE = 4
"""An outcome has had most of its revisions once this many later ones are out."""
_RECENT, _FEWEST = 12, 4
"""How many settled outcomes show a series' usual revision."""


def first_and_latest(versions: pl.DataFrame, labels: list[str]) -> pl.DataFrame:
    """One row for each series and time: the latest "outcome", the "first" to learn from, and when that "arrives".

    `versions` has the `labels` of the series, "time", "as_of" and "outcome". One dated before its time is no outcome.
    """
    keys = ["time", *labels]
    versions = versions.sort("as_of", "time")
    firsts = versions.filter(pl.col("as_of") >= pl.col("time")).unique(keys, keep="first", maintain_order=True)
    firsts = firsts.select(*keys, first="outcome", arrives="as_of")
    latest = versions.unique(keys, keep="last", maintain_order=True).drop("as_of")
    if firsts.height < versions.height and versions.schema["outcome"].is_float():
        firsts = firsts.with_columns(pl.col("first") * _usual_revision(firsts, versions, labels))
    return latest.join(firsts, on=keys, nulls_equal=True, maintain_order="left")


def _usual_revision(firsts: pl.DataFrame, versions: pl.DataFrame, labels: list[str]) -> pl.Series:
    """For each first release, the factor by which its series' earlier ones had been revised when it came out.

    Counts are often published before all the reports are in. Learning them as they stand would favour models that are
    too low. The factor is 1 unless three in four of the recent revisions went the same way.
    """
    series = pl.struct(labels).hash() if labels else pl.repeat(0, pl.len())
    firsts, versions = firsts.with_columns(series=series), versions.with_columns(series=series)
    earlier = firsts.select("series", "arrives", pl.col("time", "first").shift(_RELEASES_TO_SETTLE).over("series"))
    settled = earlier.join_asof(
        versions, left_on="arrives", right_on="as_of", by=["series", "time"], check_sortedness=False
    )
    ratio = pl.when(pl.col("first") > 0, pl.col("outcome") > 0).then(pl.col("outcome") / pl.col("first"))
    low, middle, high = (
        ratio.rolling_quantile(level, "linear", _RECENT, min_samples=_FEWEST) for level in (0.25, 0.5, 0.75)
    )
    return settled.select(pl.when((low > 1) | (high < 1)).then(middle).otherwise(1.0).over("series")).to_series()
