import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from distributed import Client

import hedgerow as hr
from hedgerow.simulation import scheduling

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
TABLE = np.random.default_rng(1).random((20_000, 3))


def simulate(**options):
    return hr.simulate(["exp3", "tsallis-inf", "hedge"], ["drifting", TABLE], rounds=20_000, seeds=6, **options)


@pytest.fixture
def cluster(tmp_path, request):
    """A scheduler and two workers, each a process started as the manual says."""
    processes, file = [], tmp_path / "scheduler.json"
    settings = os.environ | getattr(request, "param", {})

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", file, *LOOPBACK]
        processes.append(subprocess.Popen(command, cwd=tmp_path, env=settings, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port", "0")
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path)
        deadline = time.monotonic() + 120
        while not (file.exists() and file.read_text().endswith("}")):
            assert time.monotonic() < deadline, "the scheduler did not start"
            time.sleep(0.1)
        address = json.loads(file.read_text())["address"]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            yield address, client, processes[1:], processes[0]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_worker_killed_mid_run_changes_nothing(cluster, monkeypatch):
    address, client, workers, _ = cluster
    expected, killed_at = simulate(), []

    def kill_while_both_work(done, total):
        if not killed_at and done > total / 10 and all(client.processing().values()):
            workers[0].kill()
            killed_at.append(done / total)

    monkeypatch.setattr(scheduling, "REMOTE_SECONDS", 0.005)  # so that runs are handed on part-way
    result = simulate(scheduler=address, progress=kill_while_both_work)
    assert killed_at[0] < 0.9
    assert len(client.nthreads()) == 1
    assert result.frame.equals(expected.frame) and result.runs.equals(expected.runs)
    assert hr.reproduce("lecture-1", executor=client).frame.equals(hr.reproduce("lecture-1").frame)


def test_any_executor_gives_the_same_result():
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as executor:
        assert simulate(executor=executor).frame.equals(simulate().frame)


@pytest.mark.parametrize("cluster", [{"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}], indirect=True)
def test_work_that_kills_its_worker_and_a_scheduler_that_dies_are_named(cluster):
    address, _, _, scheduler = cluster
    with pytest.raises(ConnectionError, match="workers keep dying"):
        hr.simulate("hedge", hr.Adversary(2, lambda *_: os._exit(1)), seeds=1, scheduler=address)

    def kill(done, total):
        if done:
            scheduler.kill()

    with pytest.raises(ConnectionError, match="lost the Dask scheduler"):
        hr.simulate("hedge", "stochastic", rounds=10**10, seeds=2, scheduler=address, progress=kill)
