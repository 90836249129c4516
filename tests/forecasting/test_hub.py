"""A hub in the hubverse's layout, whose teams each save their files in their own way."""

import json
import sys
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import hedgerow as hr
from hedgerow.cli import main
from hedgerow.forecasting.inputs.hub import read_hub

WEEK = timedelta(days=7)
ROUNDS = [date(2025, 1, 4) + at * WEEK for at in range(8)]
TASK = ["reference_date", "target", "horizon", "location", "target_end_date"]
KEYS, LEVELS = [*TASK, "output_type", "output_type_id"], ["0.1", "0.5", "0.9"]
MODELS = {"a-plain": 1, "b-parquet": -2, "c-excel": 4, "Hub-ensemble": 1}


def truth(day, location):
    return 50 + 10 * int(location) + 20 * np.sin(day.toordinal() / 20)


def submission(model, made):
    generator, rows = np.random.default_rng([made.toordinal(), len(model)]), []
    for location in ("01", "02"):
        for horizon in (-1, 0, 1):
            day = made + horizon * WEEK
            middle, up = truth(day, location) + MODELS[model] + generator.normal(), generator.random()
            cells = [("quantile", level, middle + 5 * (float(level) - 0.5)) for level in LEVELS]
            cells += [("mean", None, middle), ("median", None, middle), ("sample", "1", middle)]
            rows += [(made, "cases", horizon, location, day, *cell) for cell in cells]
            rows += [(made, "trend", horizon, location, day, "pmf", *cell) for cell in (("up", up), ("down", 1 - up))]
        rows += [(made, "peak", None, location, None, "quantile", level, float(level) - 0.3) for level in LEVELS]
    return pl.DataFrame(rows, [*KEYS, "value"], orient="row")


@pytest.fixture
def hub(tmp_path):
    for model in MODELS:
        (folder := tmp_path / "hub" / "model-output" / model).mkdir(parents=True)
        for made in ROUNDS:
            rows, name = submission(model, made), f"{made}-{model}"
            if model == "b-parquet":
                rows.cast({"location": int, "horizon": float}).write_parquet(folder / f"{name}.parquet")
            elif model == "c-excel":
                rows = rows.with_columns(pl.col("output_type_id").replace("0.1", "0.100")).reverse()[:, ::-1]
                rows.write_csv(
                    folder / f"{name}.csv", include_bom=True, line_terminator="\r\n", quote_style="non_numeric"
                )
            else:
                rows.write_csv(folder / f"{name}.csv", null_value="NA")
    (tmp_path / "hub" / "model-output" / "README.md").write_text("One folder a model.")
    days = [(ROUNDS[0] + at * WEEK, location) for at in range(-2, 8) for location in ("01", "02")]
    series = [
        (day, location, "cases", day + timedelta(days=wait), share * truth(day, location))
        for day, location in days
        for wait, share in ((4, 0.9), (200, 1.0))
    ]
    oracle = [(*key, "trend", "pmf", way, float(way == "up")) for key in days for way in ("up", "down")]
    (data := tmp_path / "hub" / "target-data").mkdir()
    pl.DataFrame(series, ["date", "location", "target", "as_of", "observation"], orient="row").write_csv(
        data / "time-series.csv"
    )
    names = ["target_end_date", "location", "target", "output_type", "output_type_id", "oracle_value"]
    pl.DataFrame(oracle, names, orient="row").write_parquet(data / "oracle-output.parquet")
    listed = {"location": ["01", "02"], "target": ["cases", "trend", "peak"]}
    task = {
        "task_ids": {name: {"required": None, "optional": listed.get(name)} for name in TASK},
        "output_type": {"quantile": {"output_type_id": {"required": [0.1, 0.5, 0.9]}, "value": {"minimum": 0}}},
    }
    due = {"relative_to": "reference_date", "start": -6, "end": -3}
    rounds = [
        {"round_id_from_variable": True, "round_id": "reference_date", "model_tasks": [task], "submissions_due": due}
    ]
    (tmp_path / "hub" / "hub-config").mkdir()
    (tmp_path / "hub" / "hub-config" / "tasks.json").write_text(json.dumps({"rounds": rounds}))
    return tmp_path / "hub"


def command(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["hedgerow", "combine", *map(str, words)])
    with pytest.raises(SystemExit) as ended:
        main()
    return ended.value.code


def test_one_command_writes_every_round_as_a_submission(hub, tmp_path, monkeypatch, capsys):
    assert not command(monkeypatch, hub, "--out", tmp_path / "out.csv", "--report", tmp_path / "report.html")
    assert "skipped: 192 rows of the output type sample" in capsys.readouterr().out
    written = pl.read_csv(tmp_path / "out.csv", infer_schema=False).cast({"value": float})
    wanted = pl.concat(submission("a-plain", made) for made in ROUNDS).filter(pl.col("output_type") != "sample")
    assert written.columns == wanted.columns
    assert written.select(KEYS).sort(KEYS).equals(wanted.select(KEYS).cast(pl.String).sort(KEYS))
    quantiles = written.filter(output_type="quantile").sort(KEYS)["value"].to_numpy().reshape(-1, 3)
    assert (np.diff(quantiles) >= 0).all() and quantiles.min() == 0


def test_the_hubs_own_ensemble_is_a_benchmark_and_each_type_has_its_loss(hub):
    result = hr.combine(hub)
    assert (result.weights.experts, result.roles.benchmarks) == (("a-plain", "b-parquet", "c-excel"), ("Hub-ensemble",))
    losses = {name: other.loss for name, other in result.others.items()}
    assert (result.loss, losses) == ("pinball", {"mean": "square", "median": "absolute", "pmf": "square"})
    means = result.frame.filter(output_type="mean").drop_nulls("y")
    final = [truth(*key) for key in means.select("target_end_date", "location").rows()]
    assert result.others["mean"].scores.combined.loss == pytest.approx(
        np.mean((means["combined"].to_numpy() - final) ** 2)
    )
    assert result.others["pmf"].scores.combined.rows == 2 * means.height


@pytest.mark.parametrize("revised", [True, False])
def test_a_round_sees_no_outcome_of_its_own_week_and_no_row_its_own(hub, revised):
    path, week = hub / "target-data" / "time-series.csv", ROUNDS[4]
    series = pl.read_csv(path, try_parse_dates=True, schema_overrides={"location": pl.String})
    series = series if revised else series.unique(["date", "location"], keep="last").drop("as_of")

    def issued(change):
        rows = series.with_columns(pl.col("observation") + 30 * change)
        return hr.combine(hub, actuals=rows).frame.filter(target="cases")

    before, after = issued(pl.lit(0)), issued(pl.col("date") == week)
    changed = before.filter(before["combined"] != after["combined"])
    assert changed["reference_date"].min() == week + WEEK
    assert changed["target_end_date"].min() == week + WEEK
    if revised:
        assert issued(pl.col("as_of") > ROUNDS[-1])["combined"].equals(before["combined"])


def test_a_state_takes_a_hub_round_by_round(hub, tmp_path):
    series = pl.read_csv(path := hub / "target-data" / "time-series.csv", infer_schema=False)
    series.unique(["date", "location"], keep="first").write_csv(path)
    whole = hr.combine(hub)
    last = {path: path.read_bytes() for path in hub.glob(f"model-output/*/{ROUNDS[-1]}*")}
    for path in last:
        path.unlink()
    hr.combine(hub, state=tmp_path / "state")
    for path, content in last.items():
        path.write_bytes(content)
    result = hr.combine(hub, state=tmp_path / "state")
    np.testing.assert_allclose(result.frame["combined"], whole.frame["combined"], rtol=1e-9)

    state = hr.State(tmp_path / "state")
    state.rename(next(iter(MODELS)), "other")
    assert "other" in state.show("pmf").weights
    assert [state.undo()["run"] for _ in range(2)] == [3, 2]
    assert {name: state.show(name).runs.height for name in state.show().output_types} == dict.fromkeys(
        ["quantile", *result.others], 1
    )


def test_the_same_rows_as_one_long_frame(hub):
    rows = pl.concat(
        submission(model, made).with_columns(model_id=pl.lit(model)) for model in MODELS for made in ROUNDS
    )
    actuals = pl.read_csv(hub / "target-data" / "time-series.csv")
    result = hr.combine(rows.filter(pl.col("output_type") != "pmf"), actuals=actuals, benchmark="Hub-ensemble")
    both = result.frame.join(hr.combine(hub).frame, on=KEYS, nulls_equal=True).filter(target="cases")
    assert both.height == 8 * 6 * 5
    np.testing.assert_allclose(both["combined"], both["combined_right"], rtol=1e-9)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (
            "2025-01-04,cases,0,01,2025-01-04,quantile,0.5,oops",
            "2025-01-04-a-plain.csv, line 56, column 'value': 'oops'",
        ),
        ("2025-01-04,cases,0,01,2025-01-04,quantile,0.5,7", "2025-01-04-a-plain.csv: the model has two values"),
        ("45661,cases,0,01,2025-01-04,quantile,0.5,7", "2025-01-04-a-plain.csv, column 'reference_date': '45661'"),
        ("2025-01-04,cases,0,01,2025-01-04,quantile,0.5,7,8", "2025-01-04-a-plain.csv: line 56 has 9 cells"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_written(hub, tmp_path, monkeypatch, line, cause):
    with (hub / "model-output" / "a-plain" / "2025-01-04-a-plain.csv").open("a") as file:
        file.write(line + "\n")
    assert cause in command(monkeypatch, hub, "--out", tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


def test_a_teams_own_columns_spellings_and_locations_change_nothing_and_are_named(hub):
    expected, path = hr.combine(hub).frame, hub / "model-output" / "a-plain" / "2025-01-11-a-plain.csv"
    rows = pl.read_csv(path, infer_schema=False).with_columns(pl.col("target").str.to_uppercase(), remark=pl.lit("ok"))
    pl.concat([rows, rows[0].with_columns(location=pl.lit("99"))]).rename(str.title).write_csv(path, separator=";")
    result = hr.combine(hub)
    assert result.frame.equals(expected)
    assert "left out: remark" in str(result) and "skipped: the location 99" in str(result)


def test_a_submissions_chances_sum_to_one_even_if_the_teams_did_not(hub):
    found = read_hub(hub)
    rows = found.submission(found.forecasts.with_columns(combined=0.4)).filter(output_type="pmf")
    assert rows["value"].unique().to_list() == [0.5]
