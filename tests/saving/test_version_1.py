"""What release 0.1.0 wrote opens whole, and carries on as that release did."""

import contextlib
import pickle
import pickletools
import shutil
import sqlite3

import pytest
from version_1 import FOLDER, HALF, LEARNERS, NEXT_DAY, OWN, ROUNDS, STATES, STORED, adapters, continued, run_day

import hedgerow as hr
from hedgerow.forecasting.daily import migrations

PICKLED = LEARNERS | OWN | adapters()
REST = range(HALF, ROUNDS)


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
    assert play(learner, REST) == approximately(continued(name))
    assert play(hr.load(tmp_path / "again"), REST) == approximately(continued(name))


@pytest.mark.parametrize("name", PICKLED)
def test_an_old_pickle_carries_on_and_its_next_one_names_no_inner_module(name):
    learner, play = hr.load_pickle(FOLDER / f"{name}.pickle"), PICKLED[name][1]
    again = pickle.dumps(learner)
    assert play(learner, REST) == approximately(continued(name))
    assert play(pickle.loads(again), REST) == approximately(continued(name))
    modules = {text for _, text, _ in pickletools.genops(again) if str(text).startswith("hedgerow")}
    assert modules - {f"hedgerow.integrations.{name.partition('_')[0]}"} == {"hedgerow"}


@pytest.mark.parametrize("name", STATES)
def test_a_daily_state_carries_on_at_the_new_version(name, tmp_path):
    state = shutil.copy(FOLDER / f"{name}.state", tmp_path)
    assert run_day(state, NEXT_DAY, STATES[name]) == approximately(continued(name))
    with contextlib.closing(sqlite3.connect(state)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (migrations.VERSION,)
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(ValueError, match="version 99; upgrade hedgerow"):
        run_day(state, NEXT_DAY, STATES[name])


@pytest.mark.parametrize("name", STORED)
def test_a_store_carries_on_with_its_pending_decisions(name, tmp_path, monkeypatch):
    with hr.Store(shutil.copy(FOLDER / "store.db", tmp_path)) as store:
        written = store.log(name)["time"].max().timestamp()
        monkeypatch.setattr("time.time", lambda: written)  # or else the waits would end one day
        assert STORED[name][1](store[name], REST) == approximately(continued("store")[name])
