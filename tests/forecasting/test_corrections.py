"""A daily run that is corrected: rows forecast again, outcomes revised, runs undone and models renamed."""

import datetime
import shutil
import sqlite3

import numpy as np
import polars as pl
import pytest
import version_1
from forecast_tables import combined, panel, stream, table
from polars.testing import assert_frame_equal

import hedgerow as hr
from hedgerow.forecasting.daily.state_file import StateFile
from hedgerow.forecasting.methods.auto.live_net import LiveNet
from hedgerow.report.findings import guarantee

KEYS, MODELS = ["unique_id", "ds", "cutoff"], pl.col(r"^m\d$")
LEVELS = {"quantiles": [0.1, 0.5, 0.9]}


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def known_on(frame, today):
    return frame.filter(pl.col("cutoff") <= today).with_columns(y=pl.when(pl.col("ds") <= today).then("y"))


def made_on(result, today):
    return result.frame.filter(pl.col("cutoff") == today).select(result.columns).to_numpy()


def dated(rows, pending=0):
    days = pl.date_range(datetime.date(2024, 1, 1), datetime.date(2026, 1, 1), eager=True)[:rows]
    return table(*stream(rows), date=days).with_columns(y=pl.when(pl.int_range(rows) < rows - pending).then("y"))


def test_a_pending_row_is_forecast_again_and_the_last_version_is_scored(state):
    frame = dated(43, pending=2)
    first = hr.combine(frame[:42].with_columns(y=pl.when(pl.int_range(42) < 40).then("y")), state=state)
    frame = frame.with_columns(MODELS + 50 * (pl.int_range(43) >= 41))
    second = hr.combine(frame, state=state)
    assert (second.daily.issued, second.daily.reissued, second.daily.learnt) == (1, 1, 1)
    np.testing.assert_array_equal(combined(second)[:41], combined(first)[:41])
    np.testing.assert_array_equal(combined(second)[41:], combined(hr.combine(frame))[41:])

    # Forecasts that come with the outcome may have seen it.
    third = hr.combine(frame[41:42].with_columns(MODELS * 0 + 99, y=99.0), state=state)
    assert combined(third) == combined(second)[41]
    versions = hr.State(state).export(versions=True).filter(pl.col("date") == frame["date"][41])
    assert versions["combined"].to_list() == [combined(first)[41], combined(second)[41], combined(second)[41]]
    errors = hr.State(state).export().select((pl.col("combined") - pl.col("y")) ** 2).mean().item()
    assert third.scores.combined.loss == pytest.approx(errors)


@pytest.mark.parametrize("options", [{}, LEVELS, {"method": "mlpol"}], ids=str)
@pytest.mark.parametrize("alone", [False, True])
def test_a_late_model_joins_the_pending_rows(state, options, alone):
    frame = known_on(panel(gaps=0), 20)
    hr.combine(frame.with_columns(m1=pl.when(pl.col("cutoff") < 20).then("m1")), state=state, **options)
    late = frame.filter(cutoff=20)
    result = hr.combine(late.select(*KEYS, "y", "m1") if alone else late, state=state)
    assert result.daily.reissued == 9
    np.testing.assert_allclose(made_on(result, 20), made_on(hr.combine(frame, **options), 20), rtol=1e-12)


@pytest.mark.parametrize("options", [{}, {"pool": False}, {"pool": True}, LEVELS], ids=str)
def test_after_a_revision_the_forecasts_are_those_of_a_history_that_was_right(state, options):
    frame = panel(cutoffs=60)
    wrong = frame.with_columns(y=pl.when(pl.col("ds").is_in([30, 52])).then(pl.col("y") * 1000).otherwise("y"))
    before = hr.combine(known_on(wrong, 55), state=state, **options)
    result, right = hr.combine(known_on(frame, 56), state=state), hr.combine(known_on(frame, 56), **options)
    assert len(result.daily.revised) == 18
    assert result.frame.filter(pl.col("cutoff") <= 55).select(result.columns).equals(before.frame[list(result.columns)])
    np.testing.assert_allclose(made_on(result, 56), made_on(right, 56), rtol=1e-12)
    assert result.scores.combined.loss < 1.5 * right.scores.combined.loss
    assert result.scores.average.loss == pytest.approx(right.scores.average.loss)
    assert result.certificate.guarantee < 2 * right.certificate.guarantee


def test_mlpol_relearns_from_the_forecasts_that_it_issued(state):
    frame = dated(31)
    issued = combined(
        hr.combine(frame[:30].with_columns(y=frame["y"][:30].scatter(20, 0.0)), state=state, method="mlpol")
    )
    result, twin = hr.combine(frame, state=state), hr.Combiner(4, method="mlpol")
    forecasts, outcomes = stream(31)
    for row in range(30):
        twin.update(forecasts[row], outcomes[row], issued[row])
    assert combined(result)[30] == pytest.approx(twin.predict(forecasts[30]), rel=1e-12)
    assert result.certificate.guarantee is None


def test_a_typo_among_the_actuals_is_named_by_its_time_and_can_be_corrected(state):
    frame = dated(62)
    forecasts, actuals = frame.drop("y"), frame.select("date", "y")
    hr.combine(forecasts[:60], actuals=actuals[:59], state=state)
    wrong = hr.combine(forecasts[60], actuals=actuals[59].with_columns(y=5e4), state=state)
    assert wrong.daily.oddities == ("the outcome at 2024-02-29 is 50000, far from its forecasts",)
    result = hr.combine(forecasts[61], actuals=actuals[:61], state=state)
    assert [(item.row, item.was) for item in result.daily.revised] == [(None, 5e4)]
    assert combined(result) == combined(hr.combine(frame))[61]


def test_mlpol_has_no_guarantee_on_outcomes_that_it_did_not_learn(state):
    frame = dated(30)
    first = frame.select("date", "y", as_of="date")
    actuals = pl.concat([first, first.with_columns(pl.col("y") + 9, as_of=datetime.date(2025, 1, 1))])
    assert hr.combine(frame.drop("y"), actuals=first, method="mlpol", state=f"{state}2").certificate.guarantee
    for own in (state, None):
        assert hr.combine(frame.drop("y"), actuals=actuals, method="mlpol", state=own).certificate.guarantee is None


def test_a_corrected_rerun_mends_the_current_forecast(state):
    frame = dated(41, pending=1)
    hr.combine(frame.with_columns(y=frame["y"].clone().scatter(39, 5e4)), state=state)
    result = hr.combine(frame, state=state)
    assert [(item.row, item.was, item.relearnt) for item in result.daily.revised] == [(39, 5e4, True)]
    np.testing.assert_array_equal(combined(result), combined(hr.combine(frame)))
    assert result.scores.combined.loss == pytest.approx(hr.combine(frame).scores.combined.loss)


@pytest.mark.parametrize("options", [{}, {"pool": True}, {"method": "mlpol"}], ids=str)
def test_series_that_lag_or_join_late_get_the_forecasts_of_one_run(state, options):
    frame, is_late = panel(), pl.col("unique_id") == "s1"
    hr.combine(known_on(frame.filter(~is_late), 20), state=state, **options)
    for today in (17, 18, 20):
        result = hr.combine(known_on(frame.filter(is_late), today), state=state)
        whole = hr.combine(pl.concat([known_on(frame.filter(~is_late), 20), result.frame.drop("combined")]), **options)
        np.testing.assert_allclose(combined(result), whole.frame.filter(is_late)["combined"], rtol=1e-12)


def trailing(rows, seed):
    """The first series' best model is the others' worst, so with one set of weights the safety net must step in."""
    generator, parts = np.random.default_rng(seed), []
    for name in "abcd":
        outcomes, cutoff = 100 + generator.normal(size=rows + 2), np.repeat(np.arange(rows), 2)
        time, noise = cutoff + np.tile([1, 2], rows), [1, 0, 0.9, 0.8] if name == "a" else [0, 1, 0.9, 0.8]
        forecasts = outcomes[time, None] + generator.choice([-1, 1], (2 * rows, 1)) * noise
        parts.append(table(forecasts, outcomes[time], unique_id=pl.lit(name), ds=time, cutoff=cutoff))
    return pl.concat(parts)


def test_the_safety_net_steps_in_as_in_one_run(state, monkeypatch):
    frame, options = trailing(300, 0), {"pool": True, "experts": ["m0", "m1", "m2", "m3"]}
    whole = hr.combine(frame, **options)
    for today in (40, 41, 150, 290, 310):
        result = hr.combine(known_on(frame, today), state=state, **options)
    np.testing.assert_allclose(combined(result), combined(whole), rtol=1e-12)
    assert result.certificate.guarantee == pytest.approx(whole.certificate.guarantee)
    monkeypatch.setattr(LiveNet, "play", lambda *arguments: None)
    assert not np.allclose(combined(hr.combine(frame, state=f"{state}2", **options)), combined(whole))


def summed_regrets(history):
    """The certificate's regret and bound, from the exported table."""
    regret = bound = 0.0
    for _, rows in history.drop_nulls("y").group_by("unique_id"):
        models, outcomes = rows.select(MODELS).to_numpy(), rows["y"].to_numpy()[:, None]
        rivals = np.column_stack([models, np.nanmedian(models, axis=1), np.nanmean(models, axis=1)])
        regrets = (rows["combined"].to_numpy()[:, None] - outcomes) ** 2 - (rivals - outcomes) ** 2
        totals = np.nansum(regrets, axis=0)[~np.isnan(regrets).all(axis=0)]
        regret, bound = regret + totals.max(), bound + np.linalg.norm(np.maximum(totals, 0))
    return regret, bound


@pytest.mark.parametrize("seed", range(8))
def test_whatever_is_corrected_the_certificate_is_true_and_undo_is_exact(state, seed):
    generator, journal = np.random.default_rng(seed), hr.State(state)
    frame = trailing(200, seed) if seed % 2 else panel(cutoffs=200, seed=seed)
    options, today, steps = {"pool": True if seed % 2 else [None, False][seed % 4 // 2]}, 100, []
    for _ in range(7):
        today += int(generator.integers(1, 12))
        changes = generator.choice([0, 0, 0, 0.1, -0.1, 3, 1e23 if seed > 5 else 0], 210) * generator.integers(2)
        recent = pl.col("ds") > today - int(generator.integers(1, 60))
        day = known_on(frame, today).with_columns(
            MODELS + pl.col("y").is_null() * generator.integers(2),
            y=pl.when(pl.col("ds") % 17 != today % 17).then(pl.col("y") + pl.lit(pl.Series(changes)).gather("ds")),
        )
        day = day.filter(recent, (pl.col("unique_id") != frame["unique_id"][0]) | (pl.col("cutoff") < today - seed % 4))
        result = hr.combine(day, state=state, **options)
        history, certificate = journal.export().drop("issued_at"), result.certificate
        if result.scores.combined and history["y"].max() < 1e20:  # beyond that the losses are all rounding
            assert (certificate.regret, certificate.bound) == pytest.approx(summed_regrets(history), rel=1e-7)
        assert certificate.bound <= certificate.guarantee
        if steps:
            settled = steps[-1][2].drop_nulls("y").select(*KEYS, "combined")
            assert settled.join(history, on=settled.columns, how="anti").is_empty()
        steps.append((day, result, history))

    for *_, history in steps[-2:0:-1]:
        journal.undo()
        assert journal.export().drop("issued_at").equals(history)
    for day, result, _ in steps[2:]:
        again = hr.combine(day, state=state)
        np.testing.assert_allclose(combined(again), combined(result), rtol=1e-10)
        assert again.certificate.guarantee == pytest.approx(result.certificate.guarantee)


def test_small_revisions_of_most_outcomes_leave_the_guarantee_useful(state):
    frame, generator = table(*stream(4000), time=np.arange(4000)), np.random.default_rng(1)
    first = frame.with_columns(pl.col("y") + generator.normal(0, 0.2, 4000) * (generator.random(4000) < 0.8))
    for today in range(200, 4001, 200):
        day = pl.concat([frame[max(0, today - 400) : today - 200], first[today - 200 : today]])
        result = hr.combine(day, state=state)
    assert result.certificate.guarantee < 1.2 * hr.combine(frame).certificate.guarantee


def test_snapshots_stay_few_and_near_to_daily_revisions(state):
    frame = dated(70)
    for today in range(70):
        revised = frame[max(0, today - 7) : today + 1].with_columns(pl.col("y") + today / 100)
        hr.combine(revised, state=state)
    with StateFile(state) as file:
        ages = [70 - moments for (moments,) in file.ask("SELECT moments FROM snapshots")]
    assert len(ages) <= 7
    assert any(7 <= age <= 12 for age in ages)


def test_undo_goes_back_to_before_the_first_run_and_passes_over_reruns(state):
    for rows in (30, 35, 35):
        hr.combine(dated(35)[:rows], state=state)
    assert [hr.State(state).undo()["issued"] for _ in range(2)] == [5, 30]
    with pytest.raises(ValueError, match="holds no run"):
        hr.State(state).undo()
    assert hr.combine(dated(35), state=state, loss="absolute").daily.issued == 35
    with pytest.raises(FileNotFoundError):
        hr.State(f"{state}2").show()
    assert [path.name for path in state.parent.iterdir()] == ["state"]


@pytest.mark.parametrize("method", ["auto", "mlpol"])
@pytest.mark.parametrize("in_time", [True, False])
def test_a_renamed_model_keeps_its_weight(state, method, in_time):
    frame, journal = dated(61, pending=1), hr.State(state)
    hr.combine(frame[:60], state=state, method=method)
    today = frame[60:].rename({"m0": "zeta"})
    if not in_time:
        assert "'m0' vanished as 'zeta' appeared" in hr.combine(today, state=state).daily.oddities[0]
    journal.rename("m0", "zeta")
    result, whole = hr.combine(today, state=state), hr.combine(frame, method=method)
    assert combined(result) == pytest.approx(combined(whole)[60], rel=1e-9)
    assert result.daily.oddities == ()
    assert {score.name: score.rows for score in result.scores.experts} == dict.fromkeys(["zeta", "m1", "m2", "m3"], 60)
    assert journal.export()["zeta"].equals(frame["m0"])
    assert journal.show().weights["zeta"] == pytest.approx(whole.weights.values[0, 0])
    journal.undo()
    assert "renamed" in journal.undo()["note"]
    assert journal.export()["m0"][:60].equals(frame["m0"][:60])


@pytest.mark.parametrize(("names", "message"), [(("m0", "m1"), "not one model"), (("x", "z"), "no model 'x'; it has")])
def test_a_wrong_rename_changes_nothing(state, names, message):
    hr.combine(dated(20), state=state)
    before = state.read_bytes()
    with pytest.raises(ValueError, match=message):
        hr.State(state).rename(*names)
    assert state.read_bytes() == before


@pytest.mark.parametrize("first_run", [False, True])
def test_a_jump_in_the_dates_is_refused_unless_it_is_accepted(state, first_run):
    frame = dated(62)
    wrong = pl.concat([frame[:60], frame[60:].with_columns(pl.col("date").dt.offset_by("1y"))])
    if not first_run:
        hr.combine(frame[:60], state=state)
    with pytest.raises(ValueError, match=r"row 60.*jump 366 days, to 2025-03-01.*accept_gap=True"):
        hr.combine(wrong, state=state)
    assert hr.combine(wrong, state=state, accept_gap=True).daily.oddities == ("the times jump 366 days, to 2025-03-01",)


def test_weekends_and_the_gaps_of_a_first_history_are_not_refused(state):
    frame = dated(400).filter(pl.col("date").dt.weekday() < 6)
    assert all(hr.combine(day, state=state).daily.oddities == () for day in frame[:12].iter_slices(1))
    seasons = frame.filter(~pl.col("date").dt.month().is_between(5, 9))
    assert len(hr.combine(seasons, state=f"{state}2").daily.oddities) == 1


@pytest.mark.parametrize(
    ("zeroed", "words"), [(MODELS, "all models are at zero"), (pl.col("y"), "outcomes are at zero")]
)
def test_zeros_are_odd_only_where_they_are_new(state, zeroed, words):
    frame = dated(41)
    broken = frame.with_columns(zeroed * (pl.int_range(41) < 40))
    hr.combine(frame[:40], state=state)
    for own in (state, f"{state}2"):
        (found,) = hr.combine(broken, state=own).daily.oddities
        assert f"{words} at 2024-02-10" in found
    intermittent = frame.with_columns(zeroed * (pl.int_range(41) % 4 > 0))
    assert all(hr.combine(intermittent[:rows], state=f"{state}3").daily.oddities == () for rows in (40, 41))


def test_the_export_explains_each_forecast_and_the_history_covers_all_runs(state):
    frame = panel().with_columns(present=pl.col("y") + 1)
    for today in (10, 20):
        day = known_on(frame, today).filter(pl.col("ds") > today - 11)
        result = hr.combine(day, state=state, benchmark="present", history=True)
    history = hr.State(state).export()
    assert_frame_equal(history.select(frame.columns), known_on(frame, 20).sort(KEYS))
    weighted = pl.sum_horizontal(pl.col(f"m{at}") * pl.col(f"weight_m{at}") for at in range(4)) + pl.col("bias")
    np.testing.assert_allclose(history.select(weighted).to_series(), history["combined"])
    assert len(result.scorecard.record.issued) == history.height
    assert result.history.weight_times.min() == 1
    assert result.scores.benchmarks[0].loss == pytest.approx(1)


@pytest.mark.parametrize("name", ["daily_point_auto", "daily_pooled_auto", "daily_quantile_auto", "daily_point_mlpol"])
def test_a_state_of_version_1_can_be_corrected_from_its_migration_on(name, tmp_path):
    state = shutil.copy(version_1.FOLDER / f"{name}.state", tmp_path)
    journal, frame = hr.State(state), version_1.panel(version_1.NEXT_DAY)
    old = journal.export()
    assert old.n_unique(["series", "time", "cutoff"]) == version_1.panel(version_1.FIRST_DAY).height
    assert sum(journal.show().weights.values()) == pytest.approx(1)
    right = hr.combine(frame, state=state)
    journal.undo()
    assert journal.export().equals(old)
    with pytest.raises(ValueError, match="version 1 cannot be undone"):
        journal.undo()

    wrong = frame.with_columns(pl.col("y") + 50 * pl.col("ds").is_in([5, 14, 24]))
    assert not any(item.relearnt for item in hr.combine(wrong, state=state).daily.revised)
    result = hr.combine(frame, state=state, history=True)
    assert {(frame["ds"][item.row], item.relearnt) for item in result.daily.revised} == {
        (5, False),
        (14, False),
        (24, True),
    }
    assert result.scores.combined.loss == pytest.approx(right.scores.combined.loss)
    np.testing.assert_allclose(combined(result), combined(right), rtol=1e-10)


def test_a_join_is_remembered_through_a_later_rename(state):
    frame = dated(42, pending=1)
    hr.combine(frame[:40], state=state)
    frame = frame.rename({"m0": "new"})
    hr.combine(frame[40:], state=state)
    hr.State(state).rename("m0", "new")
    hr.State(state).rename("m1", "other")
    result = hr.combine(frame[40:].rename({"m1": "other"}), state=state)
    assert combined(result)[-1] == pytest.approx(combined(hr.combine(frame))[-1])


@pytest.mark.parametrize("name", ["y", "date", "ours"])
def test_a_model_cannot_take_another_columns_name(state, name):
    hr.combine(dated(20).with_columns(ours=pl.col("m0") + 1), state=state, benchmark="ours")
    with pytest.raises(ValueError, match="already names a column"):
        hr.State(state).rename("m0", name)


def test_an_accepted_gap_excuses_no_later_typo(state):
    frame = dated(260)
    hr.combine(frame[:30], state=state)
    hr.combine(frame[240:250], state=state, accept_gap=True)
    with pytest.raises(ValueError, match="jump 366 days"):
        hr.combine(frame[250:251].with_columns(pl.col("date").dt.offset_by("1y")), state=state)
    assert not hr.combine(frame[250:251], state=state).daily.oddities


def test_dates_far_before_the_state_are_noted(state):
    frame = dated(60)
    hr.combine(frame[10:50], state=state)
    assert not hr.combine(frame[:10], state=state).daily.oddities
    result = hr.combine(frame[50:51].with_columns(pl.col("date").dt.offset_by("-1y")), state=state)
    assert "jump back to 2023-02-20, 315 days" in result.daily.oddities[0]


@pytest.mark.parametrize("is_old", [False, True])
def test_show_and_export_need_no_right_to_write(state, monkeypatch, is_old):
    if is_old:
        shutil.copy(version_1.FOLDER / f"{next(iter(version_1.STATES))}.state", state)
    else:
        hr.combine(dated(20), state=state)
    expected = hr.State(state).export()

    def read_only(path, create):  # a file's permissions would not bind root
        return sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None)

    monkeypatch.setattr("hedgerow.forecasting.daily.state_file.open_sqlite", read_only)
    assert_frame_equal(hr.State(state).export(), expected)
    assert hr.State(state).show().runs.height == 1


def test_a_guarantee_that_includes_corrections_is_not_called_one_in_advance(state):
    frame = dated(40, pending=1)
    typo = frame.with_columns(y=pl.when(pl.int_range(40) == 30).then(1e6).otherwise("y"))
    assert guarantee(hr.combine(typo, state=state)).startswith("Guaranteed in advance")
    assert "as measured" in guarantee(hr.combine(frame, state=state))
    assert "as measured" in guarantee(hr.combine(frame, state=state))
