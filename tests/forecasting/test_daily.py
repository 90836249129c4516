import contextlib
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from forecast_tables import combined, panel, stream, table

import hedgerow as hr
from hedgerow.forecasting.daily.state_file import StateFile


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def frame():
    return table(*stream(60), time=np.arange(60))


def as_of(frame, today, since=-1):
    """The rows made by today that were not settled by `since`, with the outcomes known today."""
    rows = frame.filter(pl.col("cutoff") <= today, pl.col("ds") > since)
    return rows.with_columns(y=pl.when(pl.col("ds") <= today).then("y"))


def blank(frame):
    return frame.with_columns(y=None)


@pytest.mark.parametrize(
    "options",
    [{}, {"pool": True}, {"method": "mlpol"}, {"method": "frechet"}, {"quantiles": [0.1, 0.5, 0.9]}, {"by": "lead"}],
    ids=str,
)
@pytest.mark.parametrize("files", ["growing", "recent", "outcomes ahead"])
def test_split_runs_equal_one_run(state, options, files):
    frame = panel().with_columns(lead=pl.col("ds") - pl.col("cutoff"))
    whole, yesterday = hr.combine(frame, **options), -1
    for today in (0, 1, 4, 11, 12, 20, 30):
        if files == "outcomes ahead":
            part = frame.filter(pl.col("cutoff").is_between(yesterday, today, closed="right"))
        else:
            part = as_of(frame, today, yesterday if files == "recent" else -1)
        part = part.drop("m3") if today < 12 else part.select(part.columns[::-1])
        result = hr.combine(part, state=state, history=True, **options)
        expected = part.join(whole.frame, on=["unique_id", "ds", "cutoff"], maintain_order="left")
        np.testing.assert_allclose(combined(result), expected.select(whole.columns).to_numpy().squeeze(), rtol=1e-10)
        assert (result.daily.late, result.daily.backdated, result.daily.revised) == (0, 0, ())
        yesterday = today
    assert result.certificate.rounds == whole.certificate.rounds
    assert result.certificate.bound == pytest.approx(whole.certificate.bound)
    assert result.weights.records()[0]["weights"] == pytest.approx(whole.weights.records()[0]["weights"], abs=1e-8)


def test_a_delay_in_steps_carries_over(state, frame):
    parts = [combined(hr.combine(part, state=state, delay=3)) for part in frame.iter_slices(2)]
    np.testing.assert_array_equal(np.concatenate(parts), combined(hr.combine(frame, delay=3)))


def test_a_rerun_learns_nothing_and_shows_what_was_issued(state, frame):
    frame = pl.concat([frame[:55], blank(frame[55:])], how="vertical_relaxed")
    first = hr.combine(frame, state=state)
    again = hr.combine(frame.with_columns(pl.col("m0") + (pl.col("time") < 55)), state=state)
    np.testing.assert_array_equal(combined(again), combined(first))
    assert (first.daily.issued, first.daily.learnt, first.daily.skipped, first.daily.pending) == (60, 55, 0, 5)
    assert (again.daily.issued, again.daily.learnt, again.daily.skipped, again.daily.pending) == (0, 0, 55, 5)
    assert again.certificate == first.certificate
    np.testing.assert_array_equal(again.weights.values, first.weights.values)


def test_a_late_outcome_is_learnt_in_its_place(state, frame):
    first = hr.combine(frame[:31].with_columns(y=pl.when(~pl.col("time").is_in([10, 30])).then("y")), state=state)
    outcome_alone = frame[10:11].with_columns(pl.col(r"^m\d$") * None)
    result = hr.combine(pl.concat([outcome_alone, blank(frame[31:32])], how="vertical_relaxed"), state=state)
    whole = hr.combine(frame[:32].with_columns(y=pl.when(pl.col("time") < 30).then("y")))
    assert combined(result).tolist() == [combined(first)[10], combined(whole)[31]]
    assert (result.daily.learnt, result.daily.late, result.daily.pending) == (1, 1, 2)


def test_an_outcome_settles_every_window_that_forecast_it(state):
    frame = panel(series=1, gaps=0)
    hr.combine(blank(frame.filter(pl.col("ds") == 5)), state=state)
    assert hr.combine(frame.filter(pl.col("ds") == 5)[:1], state=state).daily.learnt == 3


def test_an_outcome_typed_wrong_that_arrives_alone_is_pointed_out(state, frame):
    hr.combine(frame.with_columns(y=pl.when(pl.col("time") < 59).then("y")), state=state)
    result = hr.combine(
        frame[58:].with_columns(pl.col(r"^m\d$") * None, pl.col("y") * pl.Series([1, 1000])), state=state
    )
    assert [(item.row, item.column) for item in result.suspects] == [(1, "y")]


def test_a_backdated_row_cannot_use_its_future(state, frame):
    hr.combine(frame[10:], state=state)
    result = hr.combine(frame[:10], state=state)
    np.testing.assert_allclose(combined(result), combined(hr.combine(frame[:10])))
    assert (result.daily.backdated, result.certificate.rounds) == (10, 60)


def test_a_series_is_the_same_whatever_type_its_label_is_read_as(state, frame):
    for part, label in zip(frame.iter_slices(20), (7, 7.0, "7"), strict=True):
        result = hr.combine(part.with_columns(unique_id=pl.lit(label)), state=state)
    np.testing.assert_array_equal(combined(result), combined(hr.combine(frame))[40:])


def test_an_expert_may_leave(state, frame):
    hr.combine(frame[:30], state=state)
    result = hr.combine(frame[30:].drop("m0"), state=state)
    gone = frame.with_columns(m0=pl.when(pl.col("time") < 30).then("m0"))
    np.testing.assert_array_equal(combined(result), combined(hr.combine(gone))[30:])
    assert result.weights.records()[0]["weights"]["m0"] == 0


def test_a_typo_in_a_single_row_is_judged_by_earlier_runs(state, frame):
    hr.combine(frame[:58], state=state)
    assert hr.combine(frame[58:59], state=state).suspects == ()
    assert [item.column for item in hr.combine(frame[59:].with_columns(pl.col("y") * 1000), state=state).suspects] == [
        "y"
    ]


def test_a_run_reads_little_of_the_history(state, monkeypatch):
    frame, sizes = table(*stream(200_003), time=np.arange(200_003)), []
    hr.combine(frame[:200_000], state=state)
    kept = StateFile.kept
    monkeypatch.setattr(StateFile, "kept", lambda *found: sizes.append(len(kept(*found))) or kept(*found))
    hr.combine(frame[200_000:200_001], state=state)
    assert sum(sizes) < state.stat().st_size / 100
    assert hr.combine(frame[199_990:].with_columns(pl.col("y") + 1), state=state).daily.revised
    assert sum(sizes) < state.stat().st_size / 20


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda f: f, {"loss": "absolute"}, "started with loss 'square'"),
        (lambda f: f, {"method": "mlpol"}, "started with method 'auto'"),
        (lambda f: f.with_columns(pl.col("time").cast(pl.Date)), {}, "started with times"),
        (lambda f: f.drop("time"), {}, "needs times"),
        (lambda f: pl.concat([f, f[40:41]]), {}, r"row 60 .*same time"),
        (lambda f: f, {"deliver": lambda result: int("no")}, "invalid literal"),
    ],
)
def test_a_failed_run_changes_nothing(state, frame, change, options, message):
    hr.combine(frame[:30], state=state)
    before = state.read_bytes()
    with pytest.raises(ValueError, match=message):
        hr.combine(change(frame), state=state, **options)
    assert state.read_bytes() == before


def test_other_files_are_refused_and_left_alone(state, frame):
    hr.combine(frame, state=state)
    good = state.read_bytes()
    flipped = bytearray(good)
    flipped[good.index(b'"longest_step"')] ^= 1
    state.unlink()
    with contextlib.closing(sqlite3.connect(state)) as database:
        database.execute("CREATE TABLE theirs (x)")
    for content in (state.read_bytes(), b"y,a\n1,2\n", b"x", good[: len(good) // 2], bytes(flipped)):
        state.write_bytes(content)
        with pytest.raises(ValueError, match="state is damaged"):
            hr.combine(frame, state=state)
        assert state.read_bytes() == content


def test_runs_at_once_take_turns(state, frame):
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: hr.combine(frame, state=state), range(4)))
    assert sorted(result.daily.learnt for result in results) == [0, 0, 0, 60]


CRASH = """
import os, resource, sys
import hedgerow as hr, polars as pl
frame, state = pl.read_parquet(sys.argv[1]), sys.argv[2]
hr.combine(frame[:9])
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(state) + 8192, limits[1]))
try:
    hr.combine(frame, state=state)
except OSError as error:
    print(error, flush=True)
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
hr.combine(frame, state=state, deliver=lambda result: os._exit(9))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="limits on file size are POSIX")
def test_a_full_disk_and_then_a_kill_in_mid_write_lose_nothing(state, tmp_path):
    frame = table(*stream(150_000), time=np.arange(150_000))  # too large for the database's cache, so it spills
    frame.write_parquet(tmp_path / "all.parquet")
    hr.combine(frame[:100], state=state)
    before = state.read_bytes()
    crash = subprocess.run(
        [sys.executable, "-c", CRASH, tmp_path / "all.parquet", state], capture_output=True, text=True
    )
    assert (crash.returncode, "which is unchanged" in crash.stdout) == (9, True), crash.stderr
    assert state.read_bytes() != before
    result = hr.combine(frame[:200], state=state)
    assert (result.daily.skipped, result.daily.learnt) == (100, 100)
    np.testing.assert_array_equal(combined(result), combined(hr.combine(frame[:200])))


def test_format_one_still_resumes(state, fixtures):
    shutil.copyfile(fixtures / "daily_v1.state", state)
    result = hr.combine(panel(), state=state)
    assert result.daily.skipped == as_of(panel(), 14)["y"].count()
    fresh = hr.combine(panel(), pool=False)
    assert result.certificate.rounds == fresh.certificate.rounds
    later = result.frame.filter(pl.col("cutoff") > 14).with_columns(median=pl.concat_list("^m\\d$").list.median())
    assert ((later["combined"] - later["y"]) ** 2).mean() < ((later["median"] - later["y"]) ** 2).mean()
