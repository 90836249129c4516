"""What must hold for every method and option: no look-ahead, no dependence on presentation, and split runs."""

import numpy as np
import polars as pl
import pytest
from forecast_tables import combined, panel

import hedgerow as hr

EXPERTS, KEYS = ["m0", "m1", "m2", "m3"], ["unique_id", "ds", "lead"]
OPTIONS = [
    {},
    {"pool": True},
    {"pool": False},
    {"by": "lead"},
    {"delay": 2},
    {"delay": 2, "pool": True},
    {"delay": "2d", "pool": True, "by": "lead"},
    {"quantiles": [0.1, 0.5, 0.9]},
    {"quantiles": [0.2, 0.8], "delay": 1, "loss": "pinball"},
    {"loss": "percentage"},
]
OPTIONS += [options | {"method": ["mlpol", "shannon"][k % 2]} for k, options in enumerate(OPTIONS)]
every_case = pytest.mark.parametrize("options", OPTIONS, ids=str)


def rough_panel(options):
    """Overlapping windows with gaps, typos and missing rows; series and experts that join and leave.

    "made" is the day on which a row is forecast. A delay in steps needs a table without cutoffs.
    """
    generator, frame = np.random.default_rng(1), panel(cutoffs=22)
    frame = frame.filter(generator.random(frame.height) > 0.1, (pl.col("unique_id") != "s0") | (pl.col("cutoff") < 17))
    frame = frame.with_columns(
        y=pl.when(pl.col("ds") == 8).then(1000 * pl.col("y")).when(pl.col("ds") != 13).then("y"),
        m0=pl.when(pl.col("cutoff") < 15).then("m0"),
        m1=pl.col("m1") * pl.when(pl.col("cutoff") == 10).then(1000).otherwise(1),
        lead=pl.col("ds") - pl.col("cutoff"),
        made="cutoff",
        day="ds",
    ).with_columns(pl.col("ds", "cutoff").cast(pl.Date))
    return frame.filter(lead=1).drop("cutoff") if isinstance(options.get("delay"), int) else frame


def run(frame, options, **more):
    experts = [name for name in frame.columns if name in EXPERTS]
    return hr.combine(frame, **({"experts": experts} | options | more))


def known_by(today, options):
    """True of every outcome that may be used today. With rows missing, a step is a day or more."""
    return pl.col("day") <= today - int(str(options.get("delay", 0)).rstrip("d"))


@every_case
def test_what_is_not_yet_known_changes_no_bit(options, tmp_path):
    frame, generator = rough_panel(options), np.random.default_rng(2)
    expected = combined(run(frame, options))
    for today in (3, 9, 16):
        factors = 10 ** generator.normal(0, 2, frame.height)
        noise = pl.Series(np.where(generator.random(frame.height) < 0.2, np.nan, factors), nan_to_null=True)
        changed = frame.with_columns(
            pl.col(EXPERTS) * pl.when(pl.col("made") > today).then(noise).otherwise(1),
            pl.col("y") * pl.when(~known_by(today, options)).then(noise).otherwise(1),
        )
        order, issued = generator.permutation(frame.height), (frame["made"] <= today).to_numpy()
        for state in (None, tmp_path / str(today)):
            found = combined(run(changed[order], options, state=state))[np.argsort(order)]
            np.testing.assert_array_equal(found[issued], expected[issued])
            assert not np.array_equal(found, expected, equal_nan=True)


@every_case
def test_names_and_units_do_not_matter(options):
    frame = rough_panel(options)
    expected = combined(run(frame, options))
    renamed = frame.rename(dict(zip(EXPERTS, EXPERTS[::-1], strict=True)))
    for unit in (1e-9, 1e9):
        found = combined(run(renamed.with_columns(pl.col(*EXPERTS, "y") * unit), options))
        np.testing.assert_allclose(found / unit, expected, rtol=1e-6)


@every_case
def test_any_split_equals_one_run(options, tmp_path):
    frame = rough_panel(options)
    whole, yesterday = run(frame, options), -9
    for today in (1, 2, 3, 9, 10, 14, 15, 16, 19, 40):
        whole_history = today in (3, 15, 19)
        rows = frame.filter(pl.col("made") <= today, whole_history | ~known_by(yesterday, options))
        rows = rows.with_columns(y=pl.when(known_by(today, options)).then("y")).sample(fraction=1, shuffle=True, seed=0)
        rows = rows.drop(name for name in EXPERTS if not rows[name].count())
        result = run(rows, options, state=tmp_path / "state")
        expected = rows.join(whole.frame, on=KEYS, maintain_order="left").select(whole.columns)
        np.testing.assert_allclose(combined(result), expected.to_numpy().squeeze(), rtol=1e-8)
        assert (result.daily.late, result.daily.backdated) == (0, 0)
        yesterday = today
    for name in ("rounds", "regret", "bound", "guarantee"):
        assert getattr(result.certificate, name) == pytest.approx(getattr(whole.certificate, name))


@every_case
def test_the_certificate_is_of_the_raw_table(options):
    result = run(rough_panel(options), options)
    is_default = "method" not in options
    groups = ["unique_id"] * (is_default or not options.get("pool")) + ["lead"] * ("by" in options)
    frame, rivals = result.frame, EXPERTS
    if is_default:
        models = pl.concat_list(EXPERTS).list
        frame, rivals = frame.with_columns(median=models.median(), mean=models.mean()), [*EXPERTS, "median", "mean"]
    regret = 0.0
    for rows in frame.partition_by(groups) if groups else [frame]:
        by_level = []
        for level, column in zip(options.get("quantiles", [None]), result.columns, strict=True):
            outcomes = rows["y"].to_numpy()[:, None]
            errors = rows.select(column, *rivals).to_numpy() - outcomes
            losses = abs(errors / outcomes) if result.loss == "percentage" else errors**2
            losses = losses if level is None else errors * ((errors > 0) - level)
            leads = losses[:, :1] - losses[:, 1:]
            by_level.append(np.nansum(leads, axis=0)[~np.isnan(leads).all(axis=0)])
        regret += np.sum(by_level, axis=0).max() if is_default else np.max(by_level, axis=1).sum()
    certificate = result.certificate
    assert certificate.regret == pytest.approx(regret)
    assert regret <= certificate.bound <= (certificate.guarantee or np.inf)
