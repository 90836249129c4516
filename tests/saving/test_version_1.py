"""What release 0.1.0 wrote opens whole, and carries on as that release did."""

import contextlib
import pickle
import pickletools
import shutil
import sqlite3

import pytest
from version_1 import FOLDER, HALF, LEARNERS, NEXT_DAY, OWN, ROUNDS, STATES, STORED, adapters, continued, run_day

import hedgerow as hr
from hedgerow.forecasting.daily import state_file

PICKLED = LEARNERS | OWN | adapters()
REST = range(HALF, ROUNDS)


# These ran the default combination, which has been replaced. tests/forecasting/test_migration.py has their tests.
REPLACED = {name for name in [*PICKLED, *STATES] if "auto" in name}
REPLACED |= {"combiner_pinball_late", "river_regressor", "sklearn_combiner"}


def carries_on(name, found):
    """Exactly; or, with the new default, from the same counts."""
    expected = continued(name)
    if name in REPLACED:
        counts = [key for key in ("rounds", "issued", "learnt", "skipped", "pending") if key in expected]
        return found.keys() == expected.keys() and all(found[key] == expected[key] for key in counts)
    return found == approximately(expected)


def approximately(expected):
    if isinstance(expected, dict):
        return {name: approximately(value) for name, value in expected.items()}
    if isinstance(expected, list):
        return [approximately(value) for value in expected]
    return pytest.approx(expected, rel=1e-7, abs=1e-7) if isinstance(expected, float) else expected


@pytest.mark.parametrize("name", LEARNERS)
def test_a_saved_learner_carries_on_and_so_does_its_next_save(name, tmp_path):
    learner, play = hr.load(FOLDER / f"{name}.hedgerow"), LEARNERS[name][1]
    learner.save(tmp_path / "again")
    assert carries_on(name, play(learner, REST))
    assert carries_on(name, play(hr.load(tmp_path / "again"), REST))


@pytest.mark.parametrize("name", PICKLED)
def test_an_old_pickle_carries_on_and_its_next_one_names_no_inner_module(name):
    learner, play = hr.load_pickle(FOLDER / f"{name}.pickle"), PICKLED[name][1]
    again = pickle.dumps(learner)
    assert carries_on(name, play(learner, REST))
    assert carries_on(name, play(pickle.loads(again), REST))
    modules = {text for _, text, _ in pickletools.genops(again) if str(text).startswith("hedgerow")}
    assert modules - {f"hedgerow.integrations.{name.partition('_')[0]}"} == {"hedgerow"}


@pytest.mark.parametrize("name", STATES)
def test_a_daily_state_carries_on_at_the_new_version(name, tmp_path):
    state = shutil.copy(FOLDER / f"{name}.state", tmp_path)
    assert carries_on(name, run_day(state, NEXT_DAY, STATES[name]))
    with contextlib.closing(sqlite3.connect(state)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (state_file.VERSION,)
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(ValueError, match="version 99; upgrade hedgerow"):
        run_day(state, NEXT_DAY, STATES[name])


@pytest.mark.parametrize("name", STORED)
def test_a_store_carries_on_with_its_pending_decisions(name, tmp_path, monkeypatch):
    with hr.Store(shutil.copy(FOLDER / "store.db", tmp_path)) as store:
        written = store.log(name)["time"].max().timestamp()
        monkeypatch.setattr("time.time", lambda: written)  # or else the waits would end one day
        assert STORED[name][1](store[name], REST) == approximately(continued("store")[name])
