"""The store, the service and evaluation under load and faults. It uses a temporary folder and loopback only.

    python benchmarks/run.py live
    python benchmarks/suite_live.py [kills fairness commits backlog service evaluation]

HEDGEROW_LIVE_SCALE=0.05 shrinks every part. TMPDIR chooses the disk. A fault that loses or repeats a call raises.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import multiprocessing
import os
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Row, race

SCALE = float(os.environ.get("HEDGEROW_LIVE_SCALE", "1"))
ARMS = ["small", "medium", "large"]
PATIENCE = 120  # seconds that any one part may take before it is called stuck


def scaled(count: int) -> int:
    return max(int(count * SCALE), 4)


def require(condition: bool, fault: str) -> None:
    if not condition:
        raise RuntimeError(fault)


@contextlib.contextmanager
def all_cores():
    cores = os.environ.get("HEDGEROW_ALL_CORES")
    if cores is None:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, set(map(int, cores.split(","))))
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def new_router(path: Path | str, **options):
    import hedgerow as hr

    return hr.Store(path).create("router", hr.Bandit(ARMS, seed=0, **options))


def play(router) -> None:
    decision = router.choose()
    router.update(decision.id, reward=decision.id % 3 / 2)


def start(target, *arguments):
    """Forked, as a pre-loading web server would, so a worker is at work within milliseconds."""
    process = multiprocessing.get_context("fork").Process(target=target, args=arguments, daemon=True)
    process.start()
    return process


def work_until_killed(router, receipts: Path, count: int) -> None:
    """Resume at the first request that has no receipt for its feedback, which retries whatever was in flight."""
    with receipts.open("a+b", buffering=0) as file:
        file.seek(0)
        whole = file.read().rpartition(b"\n")
        file.truncate(len(whole[0] + whole[1]))
        for number in range(whole[0].count(b"heard"), count):
            request, reward = f"{receipts.name}-{number}", number % 5 / 4
            decision = router.choose(request_id=request)
            file.write(json.dumps(["chose", request, *decision]).encode() + b"\n")
            router.update(decision.id, reward=reward)
            file.write(json.dumps(["heard", request, reward]).encode() + b"\n")


def kills(folder: Path, url: str | None = None, each: int = scaled(5000)):
    import hedgerow as hr
    from hedgerow.saving.archive import to_bytes

    router, chance = new_router(url or folder / "kills.db"), random.Random(0)
    jobs = [(router, folder / f"worker{number}", each) for number in range(4)]
    router.probabilities()

    def progress():
        return sum(path.stat().st_size for path in folder.glob("worker*"))

    with all_cores():
        workers, killed = [start(work_until_killed, *job) for job in jobs], 0
        while any(worker.exitcode != 0 for worker in workers):
            # Kills are spaced by work done, about 50 decisions, so that a busy machine gets no more of them.
            goal, deadline = progress() + chance.randrange(10_000), time.monotonic() + PATIENCE
            while progress() < goal and any(worker.is_alive() for worker in workers):
                require(time.monotonic() < deadline, "the workers are stuck")
                time.sleep(chance.uniform(0, 0.01))
            victim = chance.randrange(4)
            workers[victim].kill()
            workers[victim].join()
            require(workers[victim].exitcode <= 0, "a worker failed")
            if workers[victim].exitcode:
                workers[victim], killed = start(work_until_killed, *jobs[victim]), killed + 1

    log = router.store.log("router")
    logged = {row["request_id"]: row for row in log.iter_rows(named=True)}
    require(killed > 0, "no worker was killed")
    require(len(logged) == len(log) == 4 * each, f"{len(log)} decisions were logged for {4 * each} requests")
    wrong = 0
    for _, receipts, _ in jobs:
        for kind, request, *facts in map(json.loads, receipts.read_text().splitlines()):
            fields = ["id", "arm", "probability"] if kind == "chose" else ["reward"]
            wrong += facts != [logged[request][field] for field in fields]
    require(not wrong, f"{wrong} acknowledged calls differ from the log")

    twin = hr.Bandit(ARMS, seed=0)
    steps = sorted((row[step], step, row) for row in logged.values() for step in ("step", "settled_step"))
    for _, step, row in steps:
        if step == "step":
            require(twin.choose() == (row["id"], row["arm"], row["probability"]), "a replayed decision differs")
        else:
            twin.update(row["id"], reward=row["reward"])
    require(twin.certificate() == router.certificate(), "replaying the log gives another learner")
    require(to_bytes(router.rebuild()) == to_bytes(router.copy()), "replaying the events gives another learner")
    yield Row(f"calls lost or repeated: {len(log):,} decisions, 4 processes, {killed} kills", wrong, unit="calls")


def work_for(router, name: str, seconds: float) -> None:
    end, number = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        router.choose(request_id=f"{name}-{(number := number + 1)}")


def fairness(folder: Path):
    router = new_router(folder / "fair.db")
    router.probabilities()
    with all_cores():
        workers = [start(work_for, router, name, max(4 * SCALE, 1)) for name in "abcd"]
        for worker in workers:
            worker.join(PATIENCE)
    require(all(worker.exitcode == 0 for worker in workers), "a writer failed")
    names = router.store.log("router")["request_id"].str.head(1)
    least = min((names == name).mean() for name in "abcd")
    require(least > 0.05, f"a writer was starved, with {least:.1%} of the commits")
    yield Row("least share of the commits among 4 contending processes (25% is even)", 100 * least, unit="%")


def fill(router, count: int, *, heard: bool = True) -> None:
    for first in range(0, count, 5000):
        with router.store.batch():
            ids = [router.choose().id for _ in range(min(5000, count - first))]
            if heard:
                router.update_many(ids, rewards=[number % 3 / 2 for number in ids])


def commits(folder: Path):
    import hedgerow as hr

    many, waiting = scaled(1_000_000), scaled(100_000)
    young, old = new_router(folder / "young.db"), new_router(folder / "old.db")
    idle, busy = (new_router(folder / name, wait=86_400, missing=0) for name in ("idle.db", "busy.db"))
    fill(young, 1000)
    fill(old, many // 250 * 250 + 250)  # as far past a snapshot as the young one, so opening replays alike
    fill(busy, waiting, heard=False)

    def opening(router):
        with hr.Store(router.store.path) as store:
            store["router"].probabilities()

    times = race(lambda: opening(old), lambda: opening(young))
    yield Row(f"open a store of {many:,} decisions", times[0], "one of 1,000", times[1], 1 / 1.5)

    with contextlib.closing(sqlite3.connect(folder / "bare.db", isolation_level=None)) as bare:
        bare.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        bare.execute("CREATE TABLE bare (number)")

        def two_commits():
            bare.execute("INSERT INTO bare VALUES (1)")
            bare.execute("INSERT INTO bare VALUES (2)")

        # Each batch spans a snapshot, so that its cost is counted.
        rounds = [two_commits, *(lambda router=router: play(router) for router in (young, old, idle, busy))]
        works = [lambda step=step: [step() for _ in range(250)] for step in rounds]
        floor, early, late, none, lots = race(*works, rounds=250, clock=time.perf_counter)
    yield Row("durable choose + update, by the clock", early, "two bare SQLite commits", floor, 1 / 5)
    yield Row(f"the same after {many:,} decisions", late, "after 1,000", early, 1 / 1.5)
    yield Row(f"the same with {waiting:,} pending", lots, "with none", none, 1 / 1.5)


def backlog(folder: Path):
    import hedgerow as hr

    overdue, quick = scaled(30_000), new_router(folder / "backlog.db")
    slow = quick.store.create("slow", hr.Bandit(ARMS, wait=86_400, missing=0))
    fill(slow, overdue, heard=False)
    slow.configure(wait=0)
    play(quick)
    waits = []
    with ThreadPoolExecutor(1) as pool:
        status = pool.submit(slow.describe)
        while not waits or not status.done():
            before = time.perf_counter()
            quick.choose()
            waits.append(time.perf_counter() - before)
    require(status.result()["expired"] == overdue, "the backlog was not settled")
    yield Row(
        f"longest choose while another learner settles {overdue:,} overdue decisions", 1e3 * max(waits), unit="ms"
    )


EMPTY_SERVICE = """
import socket, fastapi, uvicorn
app = fastapi.FastAPI()
@app.post("/learners/router/{action}")
async def empty():
    return fastapi.Response(b'{"id":0}', media_type="application/json")
listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, proxy_headers=False)).run([listener])
"""


@contextlib.contextmanager
def serving(*arguments: str):
    environment = {name: value for name, value in os.environ.items() if name != "HEDGEROW_TOKEN"}
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            yield int(re.search(r"http://127\.0\.0\.1:(\d+)", server.stdout.readline())[1])
        finally:
            server.kill()


async def client(port: int, rounds: int, name: str = "router") -> None:
    """A bare HTTP client, because a library's would cost more than the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def post(action: str, body: str):
        head = f"POST /learners/{name}/{action} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        answer = await reader.readuntil(b"\r\n\r\n")
        require(answer.startswith(b"HTTP/1.1 200"), f"the service answered {answer[:40]!r}")
        return json.loads(await reader.readexactly(int(re.search(rb"content-length: (\d+)", answer)[1])))

    with contextlib.closing(writer):
        for _ in range(rounds):
            decision = await post("choose", "{}")
            await post("feedback", json.dumps({"id": decision["id"], "reward": decision["id"] % 2}))


def load(port: int, rounds: int) -> None:
    async def crowd():
        await asyncio.wait_for(asyncio.gather(*(client(port, rounds) for _ in range(50))), PATIENCE)

    asyncio.run(crowd())


def service(folder: Path):
    served, direct, rounds = new_router(folder / "served.db"), new_router(folder / "direct.db"), scaled(20)
    command = ("-m", "hedgerow", "serve", str(served.store.path), "--port", "0")
    with all_cores(), serving(*command) as port, serving("-c", EMPTY_SERVICE) as empty_port:
        runs = []
        ours, empty, store = race(
            lambda: runs.append(load(port, rounds)), lambda: load(empty_port, rounds),
            lambda: [play(direct) for _ in range(50 * rounds)], rounds=100 * rounds, clock=time.perf_counter,
        )  # fmt: skip
    require(served.certificate().rounds == served.decisions == 50 * rounds * len(runs), "the service lost calls")
    peer = f"the slower of an empty endpoint ({empty:.0f}) and the store alone ({store:.0f})"
    yield Row("a request from 50 clients at once, no errors, by the clock", ours, peer, max(empty, store), 1 / 2)


MEASURE = """
import json, re, resource, sys, time
{setup}
start = time.process_time()
{work}
seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
if sys.platform == "linux":  # where the figure above starts from that of the parent
    peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 2**10
print(json.dumps([seconds, peak, value]))
"""
OURS = MEASURE.format(setup="from hedgerow import evaluate", work="value = evaluate(sys.argv[1])[3].snips.value")
PANDAS = MEASURE.format(
    setup="import pandas",
    work="""log = pandas.read_csv(sys.argv[1])
weight = 1 / log.probability
gain = weight * log.reward
sums = pandas.DataFrame({"w": weight, "x": gain, "ww": weight**2, "xx": gain**2, "wx": weight * gain}).groupby(log.arm).sum()
value = float(sums.x[3] / sums.w[3])""",  # noqa: E501
)


def evaluation(folder: Path):
    import numpy as np
    import polars as pl

    def measure(program: str, path: Path):
        return json.loads(subprocess.check_output([sys.executable, "-c", program, str(path)], timeout=PATIENCE))

    def seconds(*arguments: str) -> float:
        began = time.perf_counter()
        subprocess.check_output([sys.executable, *arguments], timeout=PATIENCE)
        return time.perf_counter() - began

    generator, size, chances = np.random.default_rng(0), scaled(1_000_000), np.arange(1, 11) / 55
    for name, parts in (("short.csv", 1), ("long.csv", 10)):
        with (folder / name).open("wb") as file:
            for part in range(parts):
                arms = generator.choice(10, size, p=chances)
                log = {"arm": arms, "probability": chances[arms], "reward": 1 * (generator.random(size) < arms / 10)}
                pl.DataFrame(log).write_csv(file, include_header=not part)
    short, long = (measure(OURS, folder / name) for name in ("short.csv", "long.csv"))
    theirs = measure(PANDAS, folder / "long.csv")
    require(abs(long[2] - theirs[2]) < 1e-9, "the estimates differ")
    work, per_row, peer = f"evaluate {10 * size:,} rows of CSV", 1e6 / (10 * size), "pandas, IPS and SNIPS only"
    yield Row(f"{work}, per row", long[0] * per_row, f"{size:,} rows", short[0] * per_row * 10, 1 / 1.5)
    yield Row(f"{work}, per row", long[0] * per_row, peer, theirs[0] * per_row, 2)
    with all_cores():
        command = seconds("-m", "hedgerow", "evaluate", str(folder / "long.csv"))
        script = seconds("-c", PANDAS, str(folder / "long.csv"))
    yield Row("the same by the command, from start to exit, by the clock", command, peer, script, 2, "s")
    yield Row(f"{work}, peak memory", long[1], f"{size:,} rows", short[1], 1 / 1.5, "MB")
    yield Row(f"{work}, peak memory", long[1], peer, theirs[1], unit="MB")


PARTS = {part.__name__: part for part in (kills, fairness, commits, backlog, service, evaluation)}


def rows(names=PARTS):
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            yield from PARTS[name](Path(folder))


if __name__ == "__main__":
    from run import cells

    for row in rows(sys.argv[1:] or PARTS):
        print(" | ".join(cells(row)), flush=True)
