import pickle
import shutil
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from stores import ARMS, held, same, sql

import hedgerow as hr
from hedgerow.live.store import decision_log, replica
from hedgerow.live.store.backend import schema

pytestmark = pytest.mark.on("sqlite", "postgres")


@pytest.mark.parametrize("experts", [False, True])
def test_a_stored_bandit_is_the_bandit_in_memory(store, location, experts, monkeypatch):
    """Two connections take turns at masks, changes of arms and late feedback, across snapshots and restarts."""
    monkeypatch.setattr(replica, "SNAPSHOT_EVERY", 37)
    options = {"seed": 1, "floor": 0.01, "bounds": (-1, 3)}
    twin = hr.BanditWithExperts(["x", "y"], ARMS, **options) if experts else hr.Bandit(ARMS, **options)
    store.create("one", twin)
    random, waiting, handles = np.random.default_rng(0), [], [store["one"], hr.Store(location)["one"]]
    changes = {40: ("add", "d"), 70: ("remove", "a"), 120: ("add", "a")}
    changes |= {50: ("add_expert", "z"), 90: ("remove_expert", "x")} if experts else {}
    for t in range(200):
        if t % 45 == 0:
            handles[1] = hr.Store(location)["one"]
        stored = handles[t > 60 and random.random() < 0.5]
        if t in changes:
            for learner in (twin, stored):
                getattr(learner, changes[t][0])(changes[t][1])
        arguments = [twin.arms[1:] if t % 3 == 0 else None]
        if experts:
            count = len(twin.experts)
            advice = random.choice(twin.arms, count) if t % 2 else random.dirichlet([1] * len(twin.arms), count)
            arguments.insert(0, advice)
        assert stored.probabilities(*arguments).tolist() == twin.probabilities(*arguments).tolist()
        waiting.append(twin.choose(*arguments))
        assert stored.choose(*arguments) == waiting[-1]
        while waiting and random.random() < 0.5:
            decision, reward = waiting.pop(random.integers(len(waiting))), random.uniform(-1, 3)
            twin.update(decision, reward=reward)
            assert stored.update(decision, reward=reward)
    assert (stored.certificate(), stored.arms, stored.pending) == (twin.certificate(), twin.arms, twin.pending)
    assert same(stored.rebuild(), stored.copy())
    assert len(sql(location, "SELECT step FROM snapshots")) == 2


def test_the_log(store):
    bandit = store.create("one", hr.Bandit(ARMS, bounds=(0, 10), seed=0))
    assert store.log("one").is_empty()
    made = [bandit.choose(), bandit.choose(["b"], request_id="mine"), bandit.choose()]
    bandit.update(0, loss=3)
    bandit.update(request_id="mine", reward=4)
    log = store.log("one")
    assert log.select("id", "arm", "probability").rows() == made
    assert log.select("loss", "reward", "status", "request_id", "available").rows() == [
        (3, 7, "heard", None, None),
        (6, 4, "heard", "mine", '["b"]'),
        (None, None, "pending", None, None),
    ]
    assert store.log("one", start=2)["id"].to_list() == [2]
    assert store.log("one", start=9).is_empty()


def test_the_log_follows_changes_of_arms_across_pages(store, monkeypatch):
    monkeypatch.setattr(decision_log, "_PAGE", 2)
    bandit = store.create("one", hr.Bandit([1]))
    for change, arm in ((bandit.add, 2), (bandit.remove, 1), (bandit.add, 1), (bandit.remove, 2)):
        bandit.choose()
        change(arm)
    bandit.choose()
    assert store.log("one")["available"].to_list() == ["[1]", None, "[2]", None, "[1]"]
    assert store.log("one", start=2).select("arm", "available").row(0) == (2, "[2]")
    with pytest.raises(ValueError, match="look the same"):
        bandit.add("2")


def test_retries_count_once(store, location):
    bandit = store.create("one", hr.Bandit(ARMS))
    first = bandit.choose(request_id="r")
    assert bandit.choose(request_id="r") == first
    assert [bandit.update(first.id, reward=0.3), bandit.update(first.id, reward=0.3)] == [True, False]
    assert hr.Store(location)["one"].choose(request_id="r") == first
    with pytest.raises(hr.UnknownDecision, match=r"already has the reward 0\.3"):
        bandit.update(first.id, reward=0.4)
    assert bandit.update_many([first, bandit.choose().id, 1], rewards=[0.3, 1, 1]) == 1
    assert (bandit.decisions, bandit.certificate().rounds) == (2, 2)


@pytest.mark.parametrize(("missing", "status", "rounds"), [(0, "expired", 1201), ("drop", "dropped", 1)])
def test_wait_is_in_seconds(store, clock, missing, status, rounds):
    bandit = store.create("one", hr.Bandit(ARMS, wait=10, missing=missing))
    with store.batch():
        for _ in range(1201):
            bandit.choose()
    clock.now += 10
    bandit.update(0, reward=1)
    assert bandit.pending == 1200
    clock.now += 1
    with pytest.raises(hr.UnknownDecision, match="expired after wait=10 seconds"):
        bandit.update(1, reward=1)
    before = store.log("one").drop("settled_step")
    assert before.select("status", "reward").row(1) == (status, None if missing else 0)
    assert (bandit.certificate().rounds, bandit.expired, bandit.pending) == (rounds, 1200, 0)
    assert store.log("one").drop("settled_step").equals(before)
    assert same(bandit.rebuild(), bandit.copy())


def test_a_clock_set_back_delays_only_the_decisions_made_before(store, clock):
    bandit = store.create("one", hr.Bandit(ARMS, wait=10, missing=0))
    bandit.choose()
    clock.now -= 1000
    bandit.choose()
    assert store.log("one")["provisional"].all()
    clock.now += 11
    assert (bandit.pending, bandit.expired) == (1, 1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda b: b.update(0, reward=float("nan")), "nan is not a number within the bounds"),
        (lambda b: b.update(0, reward=5), r"bounds \(0, 1\)"),
        (lambda b: b.update(0), "exactly one of loss and reward"),
        (lambda b: b.update(7, reward=1), "unknown decision id 7"),
        (lambda b: b.update(10**30, reward=1), "unknown decision id"),
        (lambda b: b.update(request_id="no", reward=1), "unknown request_id"),
        (lambda b: b.update_many([0, 7], rewards=[1, 1]), "unknown decision id 7"),
        (lambda b: b.update_many([0, 0], rewards=[1, 0]), "already has"),
        (lambda b: b.choose(["z"]), "unknown arm 'z'"),
        (lambda b: b.choose(advice=["a"]), "no experts"),
        (lambda b: b.choose(request_id="\ud800"), "cannot be stored"),
        (lambda b: b.add("a"), "already exists"),
        (lambda b: b.add(" a"), "look the same"),
        (lambda b: b.add(2**70), "64-bit"),
        (lambda b: b.remove("z"), "unknown arm"),
        (lambda b: b.add_expert("x"), "no experts"),
        (lambda b: b.store["two"], "unknown learner 'two'; the store has 'one'"),
        (lambda b: b.store.create("one", hr.Bandit(2)), "already exists"),
        (lambda b: b.store.create("", hr.Bandit(2)), "must be text"),
        (lambda b: b.store.create("two", hr.Bandit([1, "1"])), "look the same"),
        (lambda b: b.store.create("two", hr.Bandit(2, missing=0)), "missing needs wait"),
        (lambda b: b.choose(request_id=True), "must be text"),
        (lambda b: b.store.create("two", "bandit"), "not a str"),
        (lambda b: b.choose(user=""), "user must be text"),
        (lambda b: b.choose(context=[1]), "takes no context"),
        (lambda b: b.configure(floor=0.5), "floor must be"),
        (lambda b: b.configure(floor=0.1, wait=5), "wait requires missing"),
        (lambda b: b.configure(missing=0), "missing needs wait"),
        (lambda b: b.configure(bounds=(0, 2)), "can be changed, not bounds"),
        (lambda b: b.store.trim(-1), "older_than"),
    ],
)
def test_bad_input_changes_nothing(store, call, cause):
    bandit = store.create("one", hr.Bandit(ARMS))
    bandit.choose()
    before, log = bandit.copy(), store.log("one")
    with pytest.raises(ValueError, match=cause):
        call(bandit)
    assert same(bandit.copy(), before)
    assert store.log("one").equals(log)
    assert list(store) == ["one"]


def test_create_takes_a_trained_learner_but_no_pending_decisions_or_code(store):
    learner = hr.Bandit(ARMS)
    decision = learner.choose()
    with pytest.raises(ValueError, match="1 pending"):
        store.create("one", learner)
    learner.update(decision, loss=1)
    assert same(store.create("one", learner).copy(), learner)
    with pytest.warns(UserWarning, match="arms is"):
        assert store.create("one", hr.Bandit(9), exist_ok=True).arms == ARMS

    class Mine(hr.Shannon):
        pass

    with pytest.raises(ValueError, match="built-in potential"):
        store.create("two", hr.Bandit(2, potential=Mine()))


def test_a_batch_is_all_or_nothing(store, location):
    bandit = store.create("one", hr.Bandit(ARMS, seed=0))
    with pytest.raises(KeyboardInterrupt), store.batch():
        first = bandit.choose()
        raise KeyboardInterrupt
    other = hr.Store(location)["one"]
    assert other.choose(["a"]).id == first.id == 0
    assert same(bandit.copy(), other.copy())
    with store.batch(), pytest.raises(hr.StoreError, match="another Store"):
        bandit.choose()
        other.choose()


def test_a_learner_made_again_starts_afresh_everywhere(store, location):
    other = hr.Store(location).create("one", hr.Bandit(["old"]))
    other.choose()
    store.delete("one")
    store.create("one", hr.Bandit(["new"])).choose()
    assert other.choose() == (1, "new", 1.0)


def test_names_stay_text(store, tmp_path):
    arms = ["=1+1", "'=1+1", "@x", "-1", "007", "NA", 'a,"b"\nc', "'; DROP TABLE events; --", "é"]
    bandit = store.create(arms[7], hr.Bandit(arms))
    for arm in arms:
        bandit.update(bandit.choose([arm], request_id=arm), reward=1)
    assert store.log(arms[7])["arm"].to_list() == arms
    store.export(arms[7], tmp_path / "log.csv")
    text = (tmp_path / "log.csv").read_text(encoding="utf-8")
    assert ",=" not in text and ",@" not in text
    assert hr.evaluate(tmp_path / "log.csv").as_dict() == hr.evaluate(bandit).as_dict()
    assert set(hr.evaluate(bandit)) == set(arms)


def test_threads_share_a_store_and_take_turns(store):
    bandit = store.create("one", hr.Bandit(ARMS))
    handles, ready = [bandit, bandit, pickle.loads(pickle.dumps(bandit)), bandit], threading.Barrier(4)

    def work(handle):
        ready.wait()
        count = 0
        while (decision := handle.choose()).id < 400:
            count += handle.update(decision, reward=0.5)
        return count

    with ThreadPoolExecutor(4) as pool:
        counts = list(pool.map(work, handles))
    assert sum(counts) == bandit.certificate().rounds == 400
    assert min(counts) > 0
    assert same(bandit.rebuild(), bandit.copy())


def test_opening_replays_only_the_tail(store, location):
    bandit = store.create("one", hr.Bandit(ARMS))
    with store.batch():
        for _ in range(300):
            bandit.update(bandit.choose(), reward=1)
    sql(location, "DELETE FROM events WHERE step <= 500")
    assert same(hr.Store(location)["one"].copy(), bandit.copy())
    with pytest.raises(hr.StoreError, match="is missing"):
        bandit.rebuild()


def test_the_log_is_the_authority_when_a_replayed_draw_differs(store, location, monkeypatch):
    bandit = store.create("one", hr.Bandit(ARMS, seed=0))
    made = [bandit.choose(request_id=str(number)) for number in range(10)]
    bandit.update_many(made[:5], rewards=[0] * 5)
    issue = hr.Bandit.issue
    monkeypatch.setattr(hr.Bandit, "issue", lambda self, allowed: issue(self) and ("a", (0, 0.9, 0.9, 3, None)))
    elsewhere = hr.Store(location)["one"]
    assert elsewhere.choose(request_id="7") == made[7]
    elsewhere.update_many(made[5:], rewards=[0] * 5)
    assert same(elsewhere.copy(), bandit.copy())


@pytest.mark.on("sqlite")
def test_a_full_disk_loses_nothing(store):
    bandit = store.create("one", hr.Bandit(ARMS))
    store._database.run("PRAGMA max_page_count = 1")  # SQLite takes this as the present size
    made = []
    with pytest.raises(hr.StoreError, match="disk is full"):
        for _ in range(1000):
            made.append(bandit.choose())
    with pytest.raises(hr.StoreError, match="full"), store.batch():
        for _ in range(500):
            with pytest.raises(hr.StoreError):
                for _ in range(1000):
                    bandit.choose()
    store.close()
    assert bandit.choose().id == len(made)
    assert same(bandit.rebuild(), bandit.copy())


def test_another_programs_lock_is_reported(store, location):
    store.create("one", hr.Bandit(ARMS))
    bandit = hr.Store(location, timeout=0.05)["one"]
    with held(location), pytest.raises(hr.StoreError, match="held by another program"):
        bandit.choose()
    assert bandit.choose().id == 0


@pytest.mark.parametrize("harm", ["text", "foreign", "newer", "cut", "zeroed", "event", "ticket", "snapshot"])
@pytest.mark.on("sqlite")
def test_a_bad_file_is_named_and_left_alone(store, harm):
    store.create("one", hr.Bandit(ARMS)).choose()
    store.close()
    path, content = store.path, store.path.read_bytes()
    if harm in ("text", "cut", "zeroed"):
        spoilt = {"text": b"a,b\n" * 99, "cut": content[:9000], "zeroed": content[:4096].ljust(len(content), b"\0")}
        path.write_bytes(spoilt[harm])
    else:
        statements = {
            "foreign": "PRAGMA application_id = 0",
            "newer": "PRAGMA user_version = 99",
            "event": "UPDATE events SET facts = '[\"add\", 1]'",
            "ticket": "UPDATE decisions SET ticket_facts = '[99, 0.5, 0.5, 3]'",
            "snapshot": "UPDATE snapshots SET state = substr(state, 1, 999)",
        }
        sql(path, statements[harm])
    before = path.read_bytes()
    cause = {"foreign": "not a hedgerow store", "newer": "upgrade hedgerow"}.get(harm, "damaged")
    with pytest.raises(hr.StoreError, match=rf"store\.db.*{cause}"), hr.Store(path) as reopened:
        reopened["one"].update(0, reward=1)
    assert path.read_bytes() == before


@pytest.mark.on("sqlite")
def test_an_export_cannot_replace_the_store(store):
    store.create("one", hr.Bandit(ARMS))
    with pytest.raises(ValueError, match="the store itself"):
        store.export("one", store.path)


def test_paths_that_are_no_store(tmp_path):
    for path, options in ((tmp_path / "no" / "x.db", {}), (tmp_path, {}), (tmp_path / "x.db", {"create": False})):
        with pytest.raises(hr.StoreError, match="cannot be opened"):
            hr.Store(path, **options)
    with pytest.raises(hr.StoreError, match="path of a file"):
        hr.Store(":memory:")
    assert not list(tmp_path.iterdir())


@pytest.mark.on("sqlite")
def test_commits_wait_for_the_disk_and_so_do_a_backups(store, tmp_path):
    store.create("one", hr.Bandit(ARMS)).choose()
    store.backup(tmp_path / "copy ?#%.db")
    for each in (store, hr.Store(tmp_path / "copy ?#%.db")):
        assert each._database.run("SELECT * FROM pragma_journal_mode, pragma_synchronous") == [("wal", 2)]
        assert each["one"].update(0, reward=1)


@pytest.mark.on("sqlite")
def test_evaluating_the_file_keeps_this_process_locks(store):
    """Without its locks, another program that closes the file would delete the write-ahead log under us."""
    bandit = store.create("one", hr.Bandit(ARMS))
    bandit.update(bandit.choose(), reward=1)
    hr.evaluate(store.path)
    count = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); print(*c.execute('SELECT count(*) FROM decisions')); c.close()"  # noqa: E501
    for expected in (b"(1,)", b"(2,)"):
        assert subprocess.check_output([sys.executable, "-c", count, store.path]).strip() == expected
        bandit.choose()


@pytest.mark.parametrize("version", range(1, schema.VERSION))
def test_a_store_of_each_version_resumes(fixtures, tmp_path, version):
    with hr.Store(shutil.copy(fixtures / f"store_v{version}.db", tmp_path)) as store:
        for name, advice in (("plain", []), ("advised", [["b", "c"]])):
            learner, log = store[name], store.log(name)
            assert (learner.arms, learner.decisions, learner.pending) == (["b", "c", "d"], 12, 2)
            assert log["reward"].to_list() == [t % 3 / 2 for t in range(2, 12)] + [None] * 2
            assert log["available"][1] == '["b", "c"]'
            # The snapshot still means what the events do.
            assert learner.probabilities(*advice) == pytest.approx(learner.rebuild().probabilities(*advice))
            assert learner.choose(*advice, request_id="r11") == log.select("id", "arm", "probability").row(11)
            assert learner.update(request_id="r11", reward=1)
            assert learner.choose(*advice).id == 12
            assert learner.certificate().rounds == 11
            assert learner.certificate().loss == pytest.approx(log["loss"].sum())
        timed = store["timed"]
        assert (timed.arms, timed.wait, timed.bounds, timed.expired, timed.pending) == ([1, 2], 60, (0, 10), 5, 0)
        assert store.log("timed")["reward"].to_list() == [2, 1, 2, 3, 2, 5, 2, 7, 2, 9]
        assert timed.probabilities() == pytest.approx(timed.rebuild().probabilities())


def test_a_later_release_upgrades_the_file_under_a_running_worker(store, location):
    bandit = store.create("one", hr.Bandit(ARMS))
    on_server = isinstance(location, str)
    sql(location, "UPDATE hedgerow_version SET version = 99" if on_server else "PRAGMA user_version = 99")
    with pytest.raises(hr.StoreError, match="upgrade hedgerow"):
        bandit.choose()
    assert not sql(location, "SELECT * FROM events")


@pytest.mark.parametrize("given", [1041, np.int64(1041), uuid.UUID(int=7)])
def test_a_request_id_may_be_a_number_or_a_uuid(store, given):
    bandit = store.create("one", hr.Bandit(ARMS))
    assert bandit.choose(request_id=given) == bandit.choose(request_id=str(given))
    assert bandit.update(request_id=given, reward=1)
    with pytest.raises(hr.UnknownDecision, match=f"request_id '{given}' already has"):
        bandit.update(request_id=str(given), reward=0)


@pytest.mark.on("sqlite")
def test_a_backup_is_whole_or_absent_and_waits_for_no_writer(store, tmp_path):
    bandit, folder = store.create("one", hr.Bandit(ARMS)), tmp_path / "backups"
    folder.mkdir()
    store.path.chmod(0o600)
    with ThreadPoolExecutor(1) as pool, store.batch():
        bandit.choose()
        pool.submit(store.backup, folder / "good.db").result(60)
    with hr.Store(shutil.copy(folder / "good.db", tmp_path)) as copy:
        assert copy["one"].decisions == 0
    assert (folder / "good.db").stat().st_mode == store.path.stat().st_mode
    store.close()
    content = store.path.read_bytes()
    store.path.write_bytes(content[: 4 * 4096].ljust(len(content), b"\0"))
    with pytest.raises(hr.StoreError, match="damaged"):
        store.backup(folder / "bad.db")
    assert [path.name for path in folder.iterdir()] == ["good.db"]
