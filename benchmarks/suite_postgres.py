"""The store and the service on PostgreSQL. It starts a server of its own, in a temporary folder and on loopback.

    python benchmarks/run.py postgres
    python benchmarks/suite_postgres.py [kills replicas neighbours history]

HEDGEROW_LIVE_SCALE=0.05 shrinks every part. In full, `history` needs about 6 GB of disk and some minutes.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import suite_live
from cluster import Cluster, find_programs
from harness import Row, race
from suite_live import ARMS, PATIENCE, all_cores, client, fill, play, require, scaled, serving

CLIENTS = 50


def connect(url: str):
    import psycopg

    return psycopg.connect(url, autocommit=True, options="-c search_path=hedgerow,public")


def new_learner(url: str, name: str = "router"):
    import hedgerow as hr

    return hr.Store(url).create(name, hr.Bandit(ARMS, seed=0, wait=600, missing=0))


def kills(cluster: Cluster):
    with tempfile.TemporaryDirectory() as folder:
        yield from suite_live.kills(Path(folder), cluster.url(), scaled(1000))


def pgbench(cluster: Cluster, commits: int) -> float:
    """Microseconds for each commit, without the time to connect."""
    counts = [f"--client={CLIENTS}", "--jobs=2", f"--transactions={commits}"]
    command = [find_programs() / "pgbench", "--no-vacuum", "--protocol=prepared", "--file=-", *counts, cluster.url()]
    printed = subprocess.check_output(command, input="INSERT INTO bare VALUES (1)", text=True, timeout=PATIENCE)
    return 1e6 / float(re.search(r"tps = ([\d.]+)", printed)[1])


def replicas(cluster: Cluster):
    url, rounds, runs = cluster.url(), scaled(20), []
    router, command = new_learner(url), ("-m", "hedgerow", "serve", url, "--port", "0")
    five = [new_learner(url, f"learner{number}").name for number in range(5)]
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(serving(*command)) for _ in range(2)]
        empty_ports = [stack.enter_context(serving("-c", suite_live.EMPTY_SERVICE)) for _ in range(2)]
        pool = stack.enter_context(ThreadPoolExecutor(CLIENTS))

        def requests(ports, names=("router",)):
            async def crowd():
                clients = (client(ports[number % 2], rounds, names[number % len(names)]) for number in range(CLIENTS))
                await asyncio.wait_for(asyncio.gather(*clients), PATIENCE)

            asyncio.run(crowd())

        def commits(connection):
            for _ in range(2 * rounds):
                connection.execute("INSERT INTO bare VALUES (1)")

        with contextlib.ExitStack() as opened:
            connections = [opened.enter_context(connect(url)) for _ in range(CLIENTS)]
            connections[0].execute("CREATE TABLE public.bare (number INTEGER)")
            ours, bare, empty, spread = race(
                lambda: runs.append(requests(ports)), lambda: list(pool.map(commits, connections)),
                lambda: requests(empty_ports), lambda: requests(ports, five),
                rounds=2 * CLIENTS * rounds, clock=time.perf_counter,
            )  # fmt: skip
    in_c = min(pgbench(cluster, 10 * rounds) for _ in range(3))
    require(router.certificate().rounds == router.decisions == CLIENTS * rounds * len(runs), "the service lost calls")
    work = "a request from 50 clients to two replicas of one learner, by the clock"
    yield Row(work, ours, "a one-row commit from 50 psycopg connections", bare, 1 / 2)
    yield Row("the same", ours, "a one-row commit from 50 pgbench connections", in_c, 1 / 2)
    yield Row("the same", ours, "two empty endpoints, with no database", empty)
    yield Row("the same, spread over five learners", spread, "a one-row commit from 50 psycopg connections", bare)


def neighbours(cluster: Cluster):
    free, held = (new_learner(cluster.url(), name) for name in ("free", "held"))

    def rounds():
        for _ in range(100):
            play(free)

    def while_held():
        with held.store.batch():
            held.choose()
            rounds()

    with connect(cluster.url()) as bare:
        bare.execute("CREATE TABLE public.bare (number INTEGER)")
        commits = lambda: [bare.execute("INSERT INTO bare VALUES (1)") for _ in range(200)]  # noqa: E731
        alone, beside, floor = race(rounds, while_held, commits, rounds=100, clock=time.perf_counter)
    yield Row("durable choose + update from one thread, by the clock", alone, "two bare commits", floor)
    yield Row("the same while another learner's writer holds its turn", beside, "alone", alone, 1 / 1.5)


def lengthen(url: str, name: str, count: int) -> None:
    """Give a learner a long past, made of copies of its first rows. Playing that many rounds would take too long."""
    with connect(url) as server:
        find = "SELECT learner, made, step FROM learners JOIN snapshots USING (learner) WHERE name = %s"
        key, made, step = server.execute(f"{find} ORDER BY step DESC", [name]).fetchone()
        server.execute(f"""
            INSERT INTO decisions (learner, id, request_id, time, arm, probability, roster, step, status, loss, reward)
            SELECT learner, n, 'old-' || n, time, arm, probability, roster, 2 * n, status, loss, reward
            FROM decisions, generate_series({made}, {count - 1}) n WHERE learner = {key} AND id = 0;
            INSERT INTO events SELECT learner, n, facts, numbers, checksum
            FROM events, generate_series({step + 1}, {2 * count}) n WHERE learner = {key} AND step = 1;
            UPDATE snapshots SET made = {count}, step = {2 * count} WHERE learner = {key} AND step = {step};
            ANALYZE; CHECKPOINT
        """)


def history(cluster: Cluster):
    import hedgerow as hr

    with connect(cluster.url()) as server:
        server.execute("CREATE DATABASE young")
    many, young, old = scaled(10_000_000), new_learner(cluster.url("young")), new_learner(cluster.url())
    for learner in (young, old):
        fill(learner, 1000)
    old.store.close()
    lengthen(cluster.url(), "router", many)
    newcomer = old.store.create("newcomer", hr.Bandit(ARMS, wait=600, missing=0))
    fill(newcomer, scaled(20_000))  # which the planner's statistics do not know of
    numbers = itertools.count()

    def rounds(learner):
        for request in itertools.islice(numbers, 250):  # a snapshot's worth
            learner.choose(request_id=request)
            learner.update(request_id=request, reward=request % 2)

    works = (lambda learner=learner: rounds(learner) for learner in (young, old, newcomer))
    early, late, beside = race(*works, rounds=250, clock=time.perf_counter)
    require(old.decisions > many, "the long history was not taken up")
    yield Row(f"choose + update by request_id after {many:,} decisions", late, "after 1,000", early, 1 / 1.5)
    yield Row("the same for a new learner in that database", beside, "after 1,000", early, 1 / 1.5)


PARTS = {part.__name__: part for part in (kills, replicas, neighbours, history)}


def rows(names=PARTS):
    programs = find_programs()
    require(programs is not None, "this suite needs PostgreSQL's initdb")
    for name in names:
        with all_cores(), Cluster(programs) as cluster:
            yield from PARTS[name](cluster)


if __name__ == "__main__":
    from run import cells

    for row in rows(sys.argv[1:] or PARTS):
        print(" | ".join(cells(row)), flush=True)
