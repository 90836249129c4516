"""Changing, trimming, copying and backing up a store that is in use."""

import copy
import datetime
import json
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from stores import ARMS, dump, play, same, serving, sql
from typer.testing import CliRunner

import hedgerow as hr
from hedgerow.cli import app
from hedgerow.live.store import stored, trimming
from hedgerow.live.store.backend import copying, schema

pytestmark = pytest.mark.on("sqlite", "postgres")


def command(*words):
    result = CliRunner().invoke(app, ["store", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_a_change_of_options_is_an_event_that_every_worker_sees(store, location, clock):
    twin = hr.Bandit(ARMS, wait=10, missing=0, seed=0)
    bandit, other = store.create("one", twin), hr.Store(location)["one"]
    other.choose()
    clock.now += 8
    other.choose()
    clock.now += 3
    bandit.configure(floor=0.2, wait=100, missing="drop")
    bandit.configure(floor=0.2)
    assert (other.floor, other.wait, other.missing) == (0.2, 100, "drop")
    clock.now += 50
    with pytest.raises(hr.UnknownDecision, match="expired"):  # it was overdue before the change
        other.update(0, reward=1)
    assert other.update(1, reward=1)
    play(other, 200, rates=(0, 1, 0))
    assert bandit.probabilities().min() >= 0.2 - 1e-12
    other.choose()
    clock.now += 101
    assert store.log("one")["status"].gather([0, 1, -1]).to_list() == ["expired", "heard", "dropped"]
    (change,) = other.changes()
    assert change == {
        "time": datetime.datetime.fromtimestamp(1.7e9 + 11, datetime.UTC), "step": 4, "change": "configure",
        "old": {"floor": 0, "wait": 10, "missing": 0}, "new": {"floor": 0.2, "wait": 100, "missing": "drop"},
    }  # fmt: skip
    assert same(bandit.rebuild(), other.copy())


@pytest.mark.on("sqlite")
def test_describe_shows_every_option_and_exist_ok_names_each_difference(store):
    options = {"potential": hr.Shannon(), "estimator": "implicit", "bounds": (0, 2), "floor": 0.1, "discount": 0.99}
    options |= {"wait": 5, "missing": 1, "resampling_cap": 7}
    bandit = store.create("one", hr.Bandit(ARMS, scale=hr.Tuned(horizon=9), **options))
    assert bandit.describe().items() >= {**options, "arms": ARMS, "tuning": hr.Tuned(horizon=9)}.items()
    store.create("one", hr.Bandit(ARMS, scale=hr.Tuned(horizon=9), **options), exist_ok=True)  # a warning would raise
    with pytest.warns(UserWarning, match=r"stored: floor is 0.1, not 0.2; wait is 5.0, not 6.0$"):
        store.create("one", hr.Bandit(ARMS, scale=bandit.tuning, **options | {"floor": 0.2, "wait": 6}), exist_ok=True)
    with pytest.warns(UserWarning, match="it is a Bandit, not a BanditWithExperts"):
        assert store.create("one", hr.BanditWithExperts(2, ARMS), exist_ok=True).floor == 0.1


@pytest.mark.on("sqlite")
def test_a_copys_wait_is_still_in_seconds(store, monkeypatch):
    learner, now = store.create("one", hr.Bandit(ARMS, wait=600, missing=0)).copy(), time.time()
    for _ in range(1000):
        learner.choose()
    learner.update(0, reward=1)
    learner = copy.deepcopy(learner)
    monkeypatch.setattr("time.time", lambda: now + 700)
    with pytest.raises(hr.UnknownDecision, match="wait=600 seconds"):
        learner.update(1, reward=1)
    learner.choose()
    assert (learner.pending, learner.expired) == (1, 999)


def test_a_user_keeps_their_arm_while_it_is_in_play(store, location):
    bandit, other = store.create("one", hr.Bandit(ARMS, seed=0)), hr.Store(location)["one"]
    first = [bandit.choose(user=user) for user in range(20)]
    again = [other.choose(user=str(user)) for user in range(20)]
    assert {decision.arm for decision in first} == set(ARMS)
    assert again == [(decision.id + 20, decision.arm, 1.0) for decision in first]
    assert store.log("one")["available"][20] == json.dumps([first[0].arm])
    assert other.update(again[0], reward=1)

    rest = [arm for arm in ARMS if arm != first[0].arm]
    moved = bandit.choose(rest, user=0)
    assert moved.probability < 1
    assert other.choose(user=0).arm == moved.arm
    bandit.remove(moved.arm)
    assert {other.choose(user=0).arm for _ in range(10)} in [{arm} for arm in bandit.arms]
    assert same(bandit.rebuild(), other.copy())


def test_late_feedback_is_counted_once_and_not_learnt(store, clock):
    bandit = store.create("one", hr.Bandit(ARMS, wait=10, missing=0))
    bandit.choose()
    clock.now += 25
    bandit.choose()
    for _ in range(2):
        with pytest.raises(hr.UnknownDecision, match="expired"):
            bandit.update_many([1, 0], rewards=[1, 1])
    assert (bandit.late, bandit.slowest, bandit.pending) == (1, 25, 1)
    late, counted = bandit.update_each([(0, None, None, 1), (1, None, None, 1)])
    assert (isinstance(late, hr.UnknownDecision), counted) == (True, True)
    assert store.log("one")["reward"].to_list() == [0, 1]


@pytest.mark.parametrize(("allowed", "most_bytes"), [(10, 1000), (5000, 15_000), (9990, 2000)])
def test_a_decision_among_many_arms_is_small(store, allowed, most_bytes):
    arms = [f"arm-{number}" for number in range(10_000)]
    twin, chosen = (
        hr.Bandit(arms, seed=0),
        [arms[at] for at in sorted(random.Random(0).sample(range(1, 10_000), allowed))],
    )
    bandit = store.create("one", twin)
    for learner in (twin, bandit):
        learner.remove(arms[0])
    assert bandit.choose(chosen) == twin.choose(chosen)
    ticket = store._database.run("SELECT available, ticket_facts, ticket_numbers FROM decisions")
    for learner in (twin, bandit):
        learner.update(0, reward=1)
    rows = ticket + store._database.run("SELECT facts, numbers FROM events")
    assert sum(len(cell) for row in rows for cell in row) < most_bytes
    assert json.loads(store.log("one")["available"][0]) == chosen
    assert np.array_equal(bandit.rebuild().probabilities(), twin.probabilities())


def test_the_longest_names_fit(store):
    name = "".join(chr(code) for code in random.Random(0).sample(range(0x20000, 0x2A000), 1000))
    bandit = store.create(name, hr.Bandit([name, 2**63 - 1, "%s ? {given} \\ $1"]))
    for arm in bandit.arms:
        assert bandit.choose([arm], request_id=arm, user=name) == bandit.choose(request_id=arm)
    assert store.log(name)["arm"].to_list() == list(map(str, bandit.arms))


def test_a_backlog_is_settled_in_short_turns_while_other_learners_are_served(store, clock, monkeypatch):
    slow = store.create("slow", hr.Bandit(ARMS, wait=10, missing=0))
    store.create("quick", hr.Bandit(ARMS))
    with store.batch():
        for _ in range(300):
            slow.choose()
    clock.now += 11
    started, served, expire = threading.Event(), threading.Event(), stored.expire

    def one_at_a_time_until_served(replica, now, most):
        started.set()
        return expire(replica, now, most) if served.wait(0.02) else expire(replica, now, 1)

    monkeypatch.setattr(stored, "expire", one_at_a_time_until_served)
    with serving(store) as client, ThreadPoolExecutor(1) as pool:
        status = pool.submit(client.get, "/learners/slow")
        assert started.wait(60)
        assert client.post("/learners/quick/choose").status_code == 200
        assert not status.done()
        served.set()
        assert status.result().json()["expired"] == 300


def size(location):
    if isinstance(location, str):
        return sql(location, "SELECT pg_total_relation_size('events') + pg_total_relation_size('decisions')")[0][0]
    return sum(path.stat().st_size for path in location.parent.iterdir())


def test_trimming_frees_the_space_and_leaves_the_learner_as_it_was(store, location, clock, monkeypatch):
    monkeypatch.setattr(trimming, "_AT_ONCE", 400)
    bandit, behind = store.create("one", hr.Bandit(ARMS, seed=0)), hr.Store(location)["one"]
    untouched = store.create("two", hr.Bandit(ARMS))
    untouched.update(untouched.choose(), reward=1)
    waiting = bandit.choose(request_id="waiting", user="u")
    decisions = bandit._write(lambda replica: stored.choose_each(replica, [stored.Question()] * 2000))
    behind.update_many(decisions[:-1], rewards=[number % 2 for number in range(1999)])
    bandit.update(decisions[-1], reward=1)
    clock.now += 3 * 86_400
    play(bandit, 20)
    before, log, full = bandit.copy(), store.log("one"), size(location)

    assert command("trim", location, "--older-than", "2 days", "--learner", "one") == "Trimmed 2,001 decisions\n"
    assert size(location) < full / 3
    assert store.log("one").equals(log[2001:])
    assert (bandit.decisions, bandit.trimmed, len(store.log("two"))) == (2021, 2001, 1)
    for learner in (bandit.copy(), bandit.rebuild(), behind.copy(), hr.Store(location)["one"].copy()):
        assert same(learner, before)
    assert bandit.update(request_id="waiting", reward=1)
    with pytest.raises(hr.UnknownDecision, match="trimmed"):
        bandit.update(5, reward=1)

    clock.now += 1
    assert store.trim(datetime.timedelta(0), shrink=False) == 21
    assert (store.log("one").is_empty(), sql(location, "SELECT count(*) FROM decisions")) == (True, [(0,)])
    assert behind.choose(user="u") == (2021, waiting.arm, 1)
    assert store.log("one")["id"].to_list() == [2021]
    assert same(bandit.rebuild(), behind.copy())


def test_a_batch_outlives_a_refusal_to_shrink(store):
    bandit = store.create("one", hr.Bandit(ARMS))
    with store.batch():
        bandit.choose()
        with pytest.raises(hr.StoreError, match="within a batch"):
            store.trim(600)
    assert bandit.decisions == 1


@pytest.mark.on("sqlite")
@pytest.mark.parametrize("age", ["30", "1m", "1ms", "-1d", "d", "nan"])
def test_an_unclear_age_trims_nothing(store, age):
    with pytest.raises(ValueError, match="such as 90s"):
        command("trim", store.path, f"--older-than={age}")


def test_a_trim_does_not_pay_again_for_earlier_ones(store, monkeypatch):
    monkeypatch.setattr(trimming, "_AT_ONCE", 10)
    bandit, writes, write = store.create("one", hr.Bandit(ARMS)), [], store._database.write
    waiting = bandit.choose()
    bandit.update_many([bandit.choose() for _ in range(300)], rewards=[1] * 300)
    assert store.trim(0, shrink=False) == 301
    play(bandit, 5)
    monkeypatch.setattr(store._database, "write", lambda *given: writes.append(given) or write(*given))
    assert store.trim(0, shrink=False) == 5
    assert len(writes) < 10
    assert bandit.update(waiting, reward=1)


def test_a_backup_and_its_copy_back_are_whole(store, location, tmp_path, clock, monkeypatch):
    monkeypatch.setattr(copying, "_PAGE", 7)
    bandit = store.create("one", hr.Bandit([*ARMS, 7, "007"], wait=10, missing=0))
    bandit.choose()
    clock.now += 20
    store.trim(1)
    for user in range(30):
        bandit.choose(bandit.arms[user % 3 :], request_id=user, user=user % 20)
    bandit.update_many(range(1, 11), rewards=np.random.default_rng(0).random(10))
    bandit.remove("b")
    assert "floor: 0.0 -> 0.1\nwait: 10.0 -> 60.0" in command("configure", location, "one", "--floor=.1", "--wait=1min")
    rows, log, learner = dump(store), store.log("one"), bandit.copy()

    command("backup", location, tmp_path / "backup.db")
    with pytest.raises(ValueError, match="already has the learner 'one', so nothing was copied"):
        command("copy", tmp_path / "backup.db", location)
    store.delete("one")
    assert command("copy", tmp_path / "backup.db", location).startswith("Copied 1 learner")

    def without_keys(tables):
        return [sorted(repr(row[1:5] if len(row) == 6 else row[1:]) for row in table) for table in tables]

    assert without_keys(dump(store)) == without_keys(rows)
    assert store.log("one").equals(log)
    assert same(bandit.copy(), learner) and same(bandit.rebuild(), learner)
    assert command("show", location) == "one: 4 arms, 31 decisions, 20 pending\n"
    assert bandit.update(request_id=29, reward=1)


@pytest.mark.parametrize("fixture", ["store_v1.db", "v1/store.db"])
def test_a_version_1_store_is_copied_whole_and_left_as_it_is(store, fixtures, fixture, tmp_path, clock):
    path = shutil.copy(fixtures / fixture, tmp_path / "old.db")
    with hr.Store(path, create=False) as old:
        assert old.copy_to(store) == list(old)
        for name in old:
            assert store.log(name).equals(old.log(name))
        assert path.read_bytes() == (fixtures / fixture).read_bytes()
        for name in old:
            pending = old.log(name).filter(status="pending")["id"]
            for each in (old, store):
                assert each[name].update_many(pending, rewards=[1] * len(pending)) == len(pending)
            assert same(store[name].copy(), old[name].copy())


@pytest.mark.on("sqlite")
def test_a_migrated_file_has_the_columns_of_a_new_one(store, fixtures, tmp_path):
    columns = "SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c ORDER BY 1, c.cid"
    with hr.Store(shutil.copy(fixtures / "store_v1.db", tmp_path)) as old:
        with hr.Store(old.path) as other:
            other.trim(0)
        assert old.log("plain").is_empty()  # it has noticed the upgrade
        assert sql(old.path, "PRAGMA user_version") == [(schema.VERSION,)]
        assert sql(old.path, columns) == sql(store.path, columns)
    for table, (_, copied) in schema.TABLES.items():
        assert ["learner", *copied] == [name for each, name, _ in sql(store.path, columns) if each == table]
