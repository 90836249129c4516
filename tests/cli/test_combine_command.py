"""`hedgerow combine`, as a user runs it."""

import errno
import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from table_files import read_table
from typer.testing import CliRunner

import hedgerow as hr
from hedgerow.cli import app, main

EXAMPLE = Path(__file__).parents[2] / "examples" / "el_nino.csv"
TABLE = pl.read_csv(EXAMPLE).tail(60)


class Refused(Exception):
    pass


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command in a folder that holds in.csv, and return what it prints."""
    monkeypatch.chdir(tmp_path)
    TABLE.write_csv("in.csv")

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["hedgerow", "combine", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr().out
        if ended.value.code:
            assert not printed
            assert "\n" not in ended.value.code
            raise Refused(ended.value.code)
        return printed

    return run


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def test_the_example_is_what_its_script_makes():
    made = runpy.run_path(str(EXAMPLE.with_name("make_example.py")))["example"]()
    assert_frame_equal(made, pl.read_csv(EXAMPLE, try_parse_dates=True))


def test_the_summary_shows_scores_weights_the_next_forecast_the_guarantee_and_roles(run):
    printed, result = run("in.csv"), hr.combine(TABLE)
    average = TABLE.select(((pl.mean_horizontal(TABLE.columns[2:]) - pl.col("y")) ** 2).mean().sqrt()).item()
    for pattern in (
        re.escape(result.verdict.text),
        rf"plain average +{average:.4f} +[\d.]+% lower +-\d+% to .* 59\n",
        rf"combined +{result.scores.combined.rmse:.4f} +{result.scores.combined.mae:.4f}",
        "best model: same_anomaly",
        "best fixed mixture",
        rf"trend +{result.weights.records()[0]['weights']['trend']:.3f}",
        rf"2011-01-01 +{result.frame['combined'][-1]:.3f}",
        r"Guaranteed .* RMSE is at most [\d.]+ above",
        "models +last_month, last_year",
    ):
        assert re.search(pattern, printed), pattern


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--loss absolute --method mlpol", {"loss": "absolute", "method": "mlpol"}),
        ("--series shop --pool --delay 2", {"series": "shop", "pool": True, "delay": 2}),
        ("--by shop --delay 3mo", {"by": "shop", "delay": "3mo"}),
        ("--experts trend,last_year --experts last_month", {"experts": ["trend", "last_year", "last_month"]}),
        ("--target trend --ignore last_year", {"target": "trend", "ignore": ["last_year"]}),
        ("--series shop --quantiles 0.1,0.9", {"series": "shop", "quantiles": [0.1, 0.9]}),
    ],
)
def test_flags_reach_the_library_and_json_stands_alone(run, flags, options):
    frame = pl.concat([TABLE.with_columns(pl.col("y") + at, shop=pl.lit(name)) for at, name in enumerate("ab")])
    frame.write_csv("in.csv")
    summary, expected = (
        json.loads(run("in.csv", "--json", "--out", "out.csv", *flags.split())),
        hr.combine(frame, **options),
    )
    assert summary["scores"] == expected.summary()["scores"]
    assert_frame_equal(pl.read_csv("out.csv"), expected.frame, check_exact=True)
    assert "Latest weights" in run("in.csv", *flags.split())


@pytest.mark.parametrize("name", ["out.csv", "out.TSV", "out.parquet", "out.xlsx"])
def test_a_spreadsheets_export_gives_the_clean_result(run, name):
    frame = TABLE.with_columns(pl.col("time").str.to_date().dt.to_string("%d.%m.%Y")).with_row_index("Nr")
    lines = frame.rename(str.upper).write_csv(separator=";", decimal_comma=True, null_value="#N/A").splitlines()
    lines = ["Températures", "", *lines[:9], "", *lines[9:], ";Total;1;2;3;4;5;6", ";;;;;;;"]
    Path("in.csv").write_bytes("\r\n".join(lines).encode("cp1252"))
    printed = run("in.csv", "--out", name, *["--report", "report.html"] * (name == "out.csv"))
    assert "NR (a row number or id)" in printed
    assert "1 row left out (line 65)" in printed
    written = read_table(name)
    np.testing.assert_allclose(written["combined"], [*hr.combine(TABLE).frame["combined"], np.nan], rtol=1e-12)
    assert written["TREND"].to_list() == [*TABLE["trend"], 5]


def test_parquet_gets_real_dates(run):
    run("in.csv", "--out", "out.parquet")
    assert pl.read_parquet("out.parquet")["time"].dt.date().equals(TABLE["time"].str.to_date())


def test_unclear_dates_need_a_flag(run):
    TABLE.with_columns(pl.col("time").str.to_date().dt.to_string("%d/%m/%Y")).write_csv("in.csv")
    with pytest.raises(Refused, match=r"in\.csv, line 2, column 'time'.*--day-first"):
        run("in.csv")
    run("in.csv", "--day-first", "--out", "out.csv", "--report", "report.html")
    assert pl.read_csv("out.csv")["combined"].equals(hr.combine(TABLE).frame["combined"])


def test_errors_and_suspects_give_the_files_own_line(run):
    for cell, cause in (("24.x", "not a number"), ("0", "percentage")):
        Path("in.csv").write_text("Title\n\n" + TABLE.with_columns(TABLE["y"].cast(str).scatter(40, cell)).write_csv())
        with pytest.raises(Refused, match=rf"^error: in\.csv, line 44, column 'y': .*{cause}"):
            run("in.csv", "--loss", "percentage")
    Path("in.csv").write_text("Title\n\n" + TABLE.with_columns(TABLE["y"].scatter(40, 24000)).write_csv())
    assert "line 44, column 'y': 24000 may be mistyped" in run("in.csv")
    assert [(item["row"], item["line"]) for item in json.loads(run("in.csv", "--json"))["suspects"]] == [(40, 44)]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--out in.csv", "overwrite the input"),
        ("--out link.csv", "overwrite the input"),
        ("--state in.csv", "overwrite the input"),
        ("--out old.csv --state old.csv", "the same file"),
        ("--report old.csv", r"end in \.html"),
        ("--out out.json", r"cannot write a \.json"),
        ("--out - --json", "standard output"),
        ("--out old.csv --report nowhere/report.html", "no folder nowhere"),
        ("--out old.csv --report report.html --target sales", r"in\.csv: there is no column 'sales'"),
        ("--out old.csv --method best", "unknown method"),
        ("--out old.csv --quantiles low", "--quantiles takes"),
        ("--out old.csv --encoding klingon", "unknown encoding"),
    ],
)
def test_a_refusal_changes_nothing(run, flags, cause):
    Path("link.csv").hardlink_to("in.csv")
    Path("old.csv").write_text("kept")
    before = files()
    with pytest.raises(Refused, match=cause):
        run("in.csv", *flags.split())
    assert files() == before


def test_a_full_disk_leaves_the_state_and_every_output_as_they_were(run, monkeypatch):
    def fill_disk(rows, file, **options):
        file.write(b"half a fi")
        raise OSError(errno.ENOSPC, "No space left on device")

    flags = ("--state", "state.db", "--out", "out.csv", "--report", "report.html")
    TABLE.head(30).write_csv("first.csv")
    run("first.csv", *flags)
    before = files()
    monkeypatch.setattr(pl.LazyFrame, "sink_csv", fill_disk)
    with pytest.raises(Refused, match="No space"):
        run("in.csv", *flags)
    assert files() == before


def test_daily_files_of_two_rows_give_the_forecasts_of_one_run(run):
    frame, issued = TABLE.head(44).with_row_index("ticket"), []
    for first, last in ((0, 40), (40, 41), (41, 42), (42, 43)):
        today = frame[first : last + 1]
        today.with_columns(today["y"].scatter(today.height - 1, None)).write_csv("in.csv")
        printed = run("in.csv", "--state", "state.db", "--out", "out.csv")
        issued.append(pl.read_csv("out.csv")["combined"][-1])
    assert issued == pytest.approx(hr.combine(frame).frame["combined"][40:].to_list(), rel=1e-12)
    assert "1 forecast issued, 1 outcome learnt" in printed
    frame[42].with_columns(y=25.0).write_csv("in.csv")
    assert f"line 2: the outcome was revised from {frame['y'][42]} to 25" in run("in.csv", "--state", "state.db")


def test_a_state_can_be_shown_exported_renamed_and_undone(run):
    def state(*arguments):
        return CliRunner().invoke(app, ["state", *arguments], catch_exceptions=False).output

    rows = "".join(f"2024-01-{day:02},{day},{day + 1},{day - 2}\n" for day in range(1, 21))
    Path("in.csv").write_text(f"date,y,a,=b\n{rows}")
    run("in.csv", "--state", "s")
    Path("in.csv").write_text("date,y,c,=b\n2024-06-01,,22,19\n")
    with pytest.raises(Refused, match=r"line 2.* jump 133 days.* --accept-gap"):
        run("in.csv", "--state", "s")
    assert "'a' vanished as 'c' appeared" in run("in.csv", "--state", "s", "--accept-gap")
    assert state("rename", "s", "a", "c") == "Renamed 'a' to 'c'\n"
    assert "3 runs, 1 series, 2 models, from 2024-01-01 to 2024-06-01" in state("show", "s")
    assert state("export", "s").startswith("date,y,'=b,c,combined,")
    assert state("export", "s", "--out", "all.xlsx") == "Wrote 21 rows to all.xlsx\n"
    with pytest.raises(ValueError, match="the state itself"):
        state("export", "s", "--out", "s")
    assert [state("undo", "s").split(": ")[-1] for _ in range(2)] == ["renamed 'a' to 'c'\n", "1 issued\n"]


def test_a_daily_file_may_retype_its_header_or_bring_only_outcomes(run):
    TABLE[:40].write_csv("in.csv")
    run("in.csv", "--state", "state.db")
    TABLE[40].with_columns(y=None).rename(lambda name: name.replace("_", " ").title()).write_csv("in.csv")
    run("in.csv", "--state", "state.db", "--out", "out.csv")
    assert pl.read_csv("out.csv")["combined"][0] == pytest.approx(hr.combine(TABLE).frame["combined"][40], rel=1e-12)
    TABLE[40].select("time", "y").write_csv("in.csv")
    assert "5 models" in (printed := run("in.csv", "--state", "state.db"))
    assert "1 outcome learnt" in printed


@pytest.mark.parametrize("content", ["time,y,a,b\n2024-01-01,,10,20\n", "y,a,b\n5,5,5\n5,5,5\n", "time,y,a\n1,2,\n"])
def test_the_smallest_tables(run, content):
    Path("in.csv").write_text(content)
    run("in.csv", "--out", "out.csv", "--report", "report.html")
    assert read_table("out.csv")["combined"][0] == {"10": 15, "5": 5, "2": None}[content.split(",")[-2]]
    assert json.loads(run("in.csv", "--json"))["rows"] == content.count("\n") - 1


def test_names_stay_text_in_the_terminal_and_in_spreadsheets(run):
    names = {"trend": "=SUM(A1)", "last_year": "[bold]x[/] :smile:", "last_month": "\x1b[2Jwipe"}
    TABLE.rename(names).with_columns(unique_id=pl.lit("@cmd"), gain=pl.lit("+1"), note=pl.lit("{=A1}")).write_csv(
        "in.csv"
    )
    printed = run("in.csv", "--out", "out.csv", "--ignore", "gain")
    assert "[bold]x[/] :smile:" in printed
    assert "\x1b" not in printed
    written = pl.read_csv("out.csv", infer_schema=False)
    assert "'=SUM(A1)" in written.columns
    assert written.select("unique_id", "gain").row(0) == ("'@cmd", "+1")
    run("in.csv", "--out", "out.xlsx", "--ignore", "gain")
    assert "=SUM(A1)" in read_table("out.xlsx").columns
    assert read_table("out.xlsx")["note"][0] == "{=A1}"


def test_workers_read_a_parquet_folder_themselves(run, monkeypatch):
    from distributed import LocalCluster

    Path("parts").mkdir()
    for at in range(3):
        TABLE.with_columns(pl.col("y") + at, unique_id=at).write_parquet(f"parts/{at}.parquet")
    run("parts", "--out", "local.csv")
    monkeypatch.delattr("hedgerow.cli.combine_reading.open_table")
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None) as cluster:
        assert "3 series" in run("parts", "--out", "cluster.csv", "--scheduler", cluster.scheduler_address)
    assert_frame_equal(pl.read_csv("cluster.csv"), pl.read_csv("local.csv"))
    with pytest.raises(Refused, match="overwrite the input"):
        run("parts", "--out", "parts/3.parquet")


def test_a_file_that_is_read_ahead_gives_the_same_output_and_errors(run, monkeypatch):
    printed, written = run("in.csv", "--out", "out.csv"), Path("out.csv").read_bytes()
    monkeypatch.setattr("hedgerow.cli.combine_reading._BYTES_READ_AHEAD", range(2**20))
    assert (run("in.csv", "--out", "out.csv"), Path("out.csv").read_bytes()) == (printed, written)
    Path("bad.csv").write_text("y,a,b\n1.5,2.5,3.5\n1.5,2.5,3.5,4.5\n")
    with pytest.raises(Refused, match="line 3 has 4 cells"):
        run("bad.csv")
    with pytest.raises(Refused, match="unknown loss"):
        run("bad.csv", "--loss", "cubic")


def test_a_real_pipe_in_an_ascii_locale(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    frame, command = TABLE.rename({"trend": "趋势"}), [sys.executable, "-m", "hedgerow", "combine", "-", "--out"]
    done = subprocess.run([*command, "-"], input=frame.write_csv().encode(), capture_output=True, check=True)
    assert np.array_equal(pl.read_csv(done.stdout)["combined"], hr.combine(frame).frame["combined"])
    assert b"Guaranteed" in done.stderr
    path = Path(shutil.copy(EXAMPLE, tmp_path))
    with path.open() as redirected:
        done = subprocess.run([*command, path], stdin=redirected, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        1,
        f"error: {path}: --out would overwrite the input; choose another name\n",
    )


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "hedgerow", "combine", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Combine several" in done.stdout
    assert not re.search(r"\| +(numba|polars|matplotlib)$", done.stderr, re.MULTILINE)


def test_a_date_and_a_clock_in_a_workbook_give_the_clean_result_newest_first(run):
    hours = pl.datetime(2024, 1, 1) + pl.duration(hours=pl.int_range(pl.len()))
    TABLE.drop("time").with_columns(Date=hours.dt.date(), Time=hours.dt.time()).reverse().write_excel("in.xlsx")
    printed = run("in.xlsx", "--delay", "0", "--out", "out.csv", "--report", "report.html")
    assert "Date + Time" in printed
    written = pl.read_csv("out.csv").reverse()
    np.testing.assert_allclose(written["combined"], hr.combine(TABLE).frame["combined"], rtol=1e-12)
    assert written["Time"][1] == "01:00:00"


def test_its_own_output_gives_the_same_output(run):
    run("in.csv", "--out", "once.csv")
    assert "combined (an earlier result)" in run("once.csv", "--out", "twice.csv")
    assert Path("twice.csv").read_text() == Path("once.csv").read_text()


def test_what_may_have_been_misread_is_pointed_out(run):
    assert "Check these" not in run("in.csv")
    TABLE.with_columns(horizon=3, latitude=-5.5).write_csv("in.csv")
    printed = run("in.csv")
    assert "as far ahead as 'horizon' says" in printed
    assert "'latitude': over 10 times the usual RMSE" in printed
    assert "Check these" not in run("in.csv", "--delay", "2", "--ignore", "latitude")


def test_a_workbook_keeps_old_dates_and_long_ids(run):
    old = TABLE.with_columns(pl.col("time").str.replace("^20", "18"), id=10**17 + 1)
    old.write_csv("in.csv")
    run("in.csv", "--out", "out.xlsx")
    written = read_table("out.xlsx", text=["id"])
    assert (written["time"][0][:10], written["id"][0]) == (old["time"][0], str(10**17 + 1))


def test_a_narrow_terminal_keeps_rows_whole(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    printed = re.sub("\x1b\\[[0-9;]*m", "", run("in.csv", "--quantiles", "0.1,0.3,0.5,0.7,0.9"))
    assert max(map(len, printed.splitlines())) <= 50
    assert re.search(r"best model: \S+ +[\d.]+ +\S+ (lower|higher)\n", printed)
    assert re.search(r"80% interval +[\d.]+%", printed)


def test_the_certificates_numbers_are_in_the_json_alone(run):
    summary = json.loads(run("in.csv", "--method", "shannon", "--json"))
    assert summary["certificate"] == hr.combine(TABLE, method="shannon").certificate.as_dict()
    printed = run("in.csv", "--method", "shannon")
    assert summary["guarantee"] in printed
    assert not re.search("regret|bound", printed)


def test_cautions_reach_the_terminal_the_json_and_the_report(run):
    import xlsxwriter

    with xlsxwriter.Workbook("in.xlsx") as book:
        for sheet in ("north", "south"):
            TABLE.with_columns(horizon=3).write_excel(book, sheet)
    cautions = json.loads(run("in.xlsx", "--json", "--report", "report.html"))["cautions"]
    for text in (" ".join(cautions), run("in.xlsx"), Path("report.html").read_text(encoding="utf-8")):
        assert "Only one sheet was read" in text


def test_a_benchmark_is_scored_but_not_combined(run):
    summary = json.loads(run("in.csv", "--benchmark", "trend", "--json"))
    (benchmark,) = summary["scores"]["benchmarks"]
    assert benchmark["rmse"] == pytest.approx(((TABLE["trend"] - TABLE["y"]) ** 2).mean() ** 0.5)
    assert summary["scores"]["combined"]["loss"] == hr.combine(TABLE.drop("trend")).scores.combined.loss
    assert summary["by_horizon"][0]["vs_benchmark_trend"] == pytest.approx(benchmark["ratio"])
    assert re.search(r"the benchmark trend.*benchmark: trend ", run("in.csv", "--benchmark", "trend"), re.DOTALL)


def test_a_file_of_forecasts_alone_continues_a_state(run):
    TABLE[:-1].with_columns(cutoff=pl.col("time").shift())[1:].write_csv("past.csv")
    TABLE[-1:].drop("y").write_csv("today.csv")
    run("past.csv", "--state", "state")
    printed = run("today.csv", "--state", "state", "--report", "report.html", "--out", "out.csv")
    assert "1 forecast issued" in printed
    assert pl.read_csv("out.csv")["combined"][0] == pytest.approx(hr.combine(TABLE[1:]).frame["combined"][-1])
    with pytest.raises(Refused, match="--target"):
        run("today.csv")


def test_labels_stay_as_typed_in_groups_output_and_state(run):
    versions = pl.Series(["1.1", "1.10"] * 30)
    TABLE.with_columns(version=versions, unique_id=pl.lit("-north"), zip=pl.lit("02134")).write_csv("in.csv")
    summary = json.loads(run("in.csv", "--by", "version", "--json", "--out", "out.csv", "--state", "state"))
    assert [weights["group"]["version"] for weights in summary["weights"]] == ["1.1", "1.10"]
    assert pl.read_csv("out.csv", infer_schema=False).select("version", "zip").row(1) == ("1.10", "02134")
    assert "0 forecasts issued" in run("out.csv", "--by", "version", "--state", "state")


def test_a_long_table_with_its_outcomes_in_a_second_file(run):
    TABLE.drop("y").unpivot(index="time", variable_name="who", value_name="what").write_csv("in.csv")
    TABLE.select("time", sst="y").write_csv("actuals.csv", null_value="n.d.")
    flags = ("--model", "who", "--actuals", "actuals.csv", "--benchmark", "trend", "--report", "report.html")
    with pytest.raises(Refused, match=r"actuals\.csv, line 61, column 'sst': 'n\.d\.'"):
        run("in.csv", *flags)
    with pytest.raises(Refused, match="overwrite the input"):
        run("in.csv", *flags, "--out", "actuals.csv")
    assert re.search("benchmarks +trend", run("in.csv", *flags, "--na", "n.d.", "--out", "out.csv"))
    assert pl.read_csv("out.csv")["combined"].equals(hr.combine(TABLE, ignore="trend").frame["combined"])
