import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

import hedgerow as hr

SUITE = Path(__file__).parents[2] / "benchmarks" / "suite_live.py"

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="the workers are forked"),
    pytest.mark.on("sqlite", "postgres"),
]


def test_killed_and_contending_processes_lose_nothing():
    environment = {**os.environ, "HEDGEROW_LIVE_SCALE": "0.04"}
    done = subprocess.run([sys.executable, SUITE, "kills", "fairness"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "800 decisions" in done.stdout


def test_killed_processes_lose_nothing_on_postgres(cluster):
    command = [sys.executable, SUITE.with_name("suite_postgres.py"), "kills"]
    done = subprocess.run(command, env={**os.environ, "HEDGEROW_LIVE_SCALE": "0.1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "400 decisions" in done.stdout


CHILDREN = """
import os, sys, time
import hedgerow as hr

hr.Bandit(2)
for _ in range(4):  # all four find no file, and create the learner
    if not os.fork():
        hr.Store(sys.argv[1]).create("one", hr.Bandit(2), exist_ok=True).choose()
        os._exit(0)
assert [os.wait()[1] for _ in range(4)] == [0] * 4

store = hr.Store(sys.argv[1])
store["one"].choose()
if not os.fork():  # this one writes before and after its parent has closed the file
    for _ in range(10):
        store["one"].choose()
        time.sleep(0.02)
    os._exit(0)
time.sleep(0.1)
store.close()
assert os.wait()[1] == 0
"""


def test_forked_workers(location):
    subprocess.run([sys.executable, "-c", CHILDREN, location], check=True, timeout=300)
    assert hr.Store(location)["one"].decisions == 15


INTERRUPTS = """
import random, signal, sys, threading
import hedgerow as hr
from hedgerow.saving.archive import to_bytes

signal.signal(signal.SIGALRM, signal.default_int_handler)
bandit = hr.Store(sys.argv[1]).create("one", hr.Bandit(3))
bandit.update(bandit.choose(), reward=1)
other, caught = hr.Store(sys.argv[1])["one"], []
for _ in range(int(sys.argv[2])):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(0.0001, 0.004))
        while True:
            bandit.update(bandit.choose(), reward=0.5)
    except KeyboardInterrupt as error:
        caught.append(error)  # as a notebook keeps it, with every frame that it passed through
    for handle in (other, bandit):
        thread = threading.Thread(target=handle.describe, daemon=True)
        thread.start()
        thread.join(20)
        assert not thread.is_alive(), "a lock was left held"
assert to_bytes(bandit.copy()) == to_bytes(other.rebuild())
"""


def test_ctrl_c_at_any_moment_leaves_no_lock_and_no_half_call(location):
    subprocess.run([sys.executable, "-c", INTERRUPTS, location, "200"], check=True, timeout=300)


LIMITED = """
import resource, sys
import hedgerow as hr

bandit = hr.Store(sys.argv[1]).create("one", hr.Bandit(3))
resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))
try:
    while True:
        print(bandit.choose().id)
except hr.StoreError as error:
    print(error)
"""


def test_a_write_that_the_system_refuses_loses_nothing(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", LIMITED, tmp_path / "store.db"], text=True, timeout=300)
    *ids, message = printed.splitlines()
    assert "full" in message
    assert hr.Store(tmp_path / "store.db")["one"].choose().id == len(ids) > 0


FORKED_IN_BATCH = """
import os, sys
import hedgerow as hr

store = hr.Store(sys.argv[1])
bandit = store.create("one", hr.Bandit(2))
with store.batch():
    if hasattr(store, "path"):
        store._database.run("PRAGMA cache_size = 1")  # so that the open transaction reaches the shared log
    for _ in range(300):
        bandit.choose()
    if not os.fork():
        for call in (bandit.choose, lambda: list(store), lambda: hr.Store(sys.argv[1])):
            try:
                call()
            except hr.StoreError as error:
                print(error)
        sys.exit()
    assert os.wait()[1] == 0
    bandit.choose()
"""


def test_a_child_forked_within_a_batch_is_refused_and_harms_nothing(location):
    """Its calls would join a transaction that only its parent can commit, and so be acknowledged and lost."""
    command = [sys.executable, "-c", FORKED_IN_BATCH, location]
    assert subprocess.check_output(command, text=True, timeout=300).count("forked within a batch") == 3
    assert hr.Store(location).log("one")["id"].to_list() == list(range(301))


def test_a_spawned_worker_is_handed_a_stored_bandit(store):
    bandit = store.create("one", hr.Bandit(2))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        decision = pool.submit(bandit.choose, request_id="r").result(300)
    assert bandit.choose(request_id="r") == decision
    assert bandit.update(decision, reward=1)
