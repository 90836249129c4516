"""What only a server can do to a store. The cluster, the relay and the replicas are all these tests' own."""

import contextlib
import random
import select
import socket
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from stores import ARMS, client_of, connect, same, serve_command, serving, sql
from typer.testing import CliRunner

import hedgerow as hr
from hedgerow.cli import app
from hedgerow.live.service import committer
from hedgerow.live.store.backend import postgres_connections
from hedgerow.live.store.backend.opening import is_address
from hedgerow.live.store.backend.postgres_url import read_url

pytestmark = pytest.mark.on("postgres")


class Relay:
    """Passes connections on to the cluster. It can cut one at its next commit, before or after the server hears it."""

    def __init__(self, port):
        self.cut, self._target, self._stopping = None, port, threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self._thread = self._listener.getsockname()[1], threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def _run(self):
        peers = {}
        while not self._stopping.is_set():
            for ready in select.select([self._listener, *peers], [], [], 0.02)[0]:
                if ready is self._listener:
                    client, server = ready.accept()[0], socket.create_connection(("127.0.0.1", self._target))
                    peers |= {client: server, server: client}
                elif ready in peers and not self._pass_on(ready, peers[ready]):
                    other = peers.pop(ready)
                    del peers[other]
                    ready.close()
                    other.close()
        for each in (self._listener, *peers):
            each.close()

    def _pass_on(self, source, target):
        with contextlib.suppress(ConnectionError):
            data = source.recv(2**20)
            if self.cut and data.endswith(b";COMMIT\0"):
                if self.cut == "after":
                    target.sendall(data)
                    target.recv(2**20)
                self.cut = None
                return False
            target.sendall(data)
            return bool(data)


@pytest.mark.parametrize("cut", ["before", "after"])
def test_a_connection_dropped_during_a_commit_is_a_503_and_the_retry_counts_once(store, cluster, cut):
    twin = hr.Bandit(ARMS, seed=0)
    bandit = store.create("one", twin)
    with Relay(cluster.port) as relay, hr.Store(cluster.url(port=relay.port)) as far, serving(far) as client:
        relay.cut = cut
        lost = client.post("/learners/one/choose", json={"request_id": "r"})
        assert (lost.status_code, lost.headers["retry-after"]) == (503, "1")
        assert "may or may not have counted" in lost.text
        assert bandit.decisions == (cut == "after")
        assert client.post("/learners/one/choose", json={"request_id": "r"}).json() == twin.choose()._asdict()

        relay.cut, feedback = cut, {"request_id": "r", "reward": 1}
        assert client.post("/learners/one/feedback", json=feedback).status_code == 503
        assert client.post("/learners/one/feedback", json=feedback).json()["counted"] == (cut == "before")
        twin.update(0, reward=1)
        assert client.post("/learners/one/choose").json() == twin.choose()._asdict()
    assert (bandit.decisions, bandit.certificate()) == (2, twin.certificate())


def test_clients_outlast_a_crashed_server_and_a_killed_replica(store, location, cluster):
    bandit, answers, statuses = store.create("one", hr.Bandit(ARMS)), {}, set()
    finishing, deadline = threading.Event(), time.monotonic() + 120

    def play(worker):
        order = random.Random(worker)

        def post(action, **body):
            while time.monotonic() < deadline:
                with contextlib.suppress(httpx.TransportError):
                    answer = order.choice(clients).post(f"/learners/one/{action}", json=body)
                    statuses.add(answer.status_code)
                    assert cluster.password not in answer.text
                    if answer.status_code != 503:
                        return answer.raise_for_status().json()
                time.sleep(0.02)
            raise TimeoutError

        for number in range(10_000):
            if finishing.is_set():
                return
            request = f"{worker}-{number}"
            decision = post("choose", request_id=request)
            post("feedback", request_id=request, reward=number % 2)
            answers[request] = (*decision.values(), number % 2)

    def wait_until(condition):
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def let_them_work():
        goal = len(answers) + 30
        wait_until(lambda: len(answers) >= goal)

    with (
        serve_command(location) as first, serve_command(location) as second, client_of(first.address) as to_first,
        client_of(second.address) as to_second, ThreadPoolExecutor(6) as pool,
    ):  # fmt: skip
        clients = [to_first, to_second]
        players = [pool.submit(play, worker) for worker in range(6)]
        try:
            let_them_work()
            cluster.crash()
            try:
                wait_until(lambda: 503 in statuses)
                health = to_second.get("/health")
                assert (health.status_code, health.json()) == (503, {"detail": "the database is unavailable"})
                assert "hedgerow_store_up 0" in to_second.get("/metrics").text
                page = to_second.get("/learners/one/status")
                assert (page.status_code, cluster.password in page.text) == (503, False)
            finally:
                cluster.start()
            let_them_work()
            first.kill()
            let_them_work()
        finally:
            finishing.set()
        for player in players:
            player.result()
        second.terminate()
        assert cluster.password not in second.greeting + "".join(second.communicate(timeout=60))
    log = store.log("one").select("request_id", "id", "arm", "probability", "reward")
    assert {request: tuple(rest) for request, *rest in log.rows()} == answers
    assert (statuses, len(log), bandit.certificate().rounds) == ({200, 503}, len(answers), len(answers))
    assert same(bandit.rebuild(), bandit.copy())


def test_a_learner_waits_for_no_other_and_a_stalled_one_is_a_503(store, location, monkeypatch):
    monkeypatch.setattr(committer, "STALLED_SECONDS", 1)
    stuck = store.create("stuck", hr.Bandit(ARMS))
    store.create("free", hr.Bandit(ARMS))
    with serving(hr.Store(location, timeout=0.01)) as client, ThreadPoolExecutor(1) as pool:
        with store.batch():
            stuck.choose()
            waiting = pool.submit(client.post, "/learners/stuck/choose", json={"request_id": "r"})
            assert "not answering" in waiting.result().text  # and no lock error, though `timeout` is long past
            assert client.post("/learners/free/choose").json()["id"] == 0
        assert client.post("/learners/stuck/choose", json={"request_id": "r"}).json()["id"] == 1


def test_reads_of_a_stalled_learner_hold_up_no_other_call(store, location, monkeypatch):
    monkeypatch.setattr(committer, "STALLED_SECONDS", 1)
    stuck = store.create("stuck", hr.Bandit(ARMS))
    store.create("free", hr.Bandit(ARMS)).describe()
    paths = ["/learners/stuck", "/learners/stuck/status", "/metrics", "/status"] * 8
    with serving(hr.Store(location)) as client, ThreadPoolExecutor(len(paths)) as pool:
        with store.batch():
            stuck.choose()
            assert {answer.status_code for answer in pool.map(client.get, paths)} == {503}
            for path in ("/health", "/learners", "/learners/free"):
                assert client.get(path).status_code == 200
        assert any(client.get("/learners/stuck").json().get("decisions") == 1 for _ in range(30))


def test_a_frozen_writer_is_cut_off(location, monkeypatch):
    monkeypatch.setattr(postgres_connections, "_SESSION", postgres_connections._SESSION.replace("'30s'", "'1s'"))
    frozen = hr.Store(location)
    bandit = frozen.create("one", hr.Bandit(ARMS))
    with ThreadPoolExecutor(1) as pool, pytest.raises(hr.StoreError, match="unavailable"), frozen.batch():
        bandit.choose()
        assert pool.submit(lambda: hr.Store(location)["one"].choose()).result(60).id == 0
    assert bandit.choose().id == 1


def test_batches_that_cross_do_not_deadlock(store, location):
    for name in "xy":
        store.create(name, hr.Bandit(ARMS))

    def work(names):
        with hr.Store(location) as own:
            for _ in range(10):
                with own.batch():
                    for name in names:
                        own[name].choose()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, ["xy", "yx"]))
    assert store["x"].decisions == store["y"].decisions == 20


def test_expiry_follows_the_servers_clock(store, monkeypatch):
    bandit, before = store.create("one", hr.Bandit(ARMS, wait=600, missing=0)), time.time()
    monkeypatch.setattr("time.time", lambda: before - 86_400)
    bandit.choose()
    monkeypatch.setattr("time.time", lambda: before + 86_400)
    assert store.log("one")["status"].to_list() == ["pending"]
    assert bandit.update(0, reward=1)
    assert store.log("one")["time"][0].timestamp() >= before - 1


def test_the_servers_defaults_do_not_weaken_it(location):
    settings = "-c synchronous_commit=off -c default_transaction_isolation=serializable -c extra_float_digits=0"
    with hr.Store(f"{location}?options={settings.replace('=', '%3D').replace(' ', '%20')}") as store:
        assert store._database.run("SHOW synchronous_commit") == [("on",)]
        assert store._database.run("SHOW transaction_isolation") == [("read committed",)]
        bandit = store.create("one", hr.Bandit(ARMS))
        assert bandit.choose(request_id="r") == bandit.choose(request_id="r")


def test_it_keeps_to_its_own_schema(location):
    with pytest.raises(hr.StoreError, match="not a hedgerow store"):
        hr.Store(location, create=False)
    with connect(location) as other:
        other.execute("CREATE TABLE public.events (theirs TEXT); CREATE SCHEMA second")
        try:
            hr.Store(location.replace("postgresql", "postgresql+psycopg")).create("one", hr.Bandit(2)).choose()
            hr.Store(f"{location}?options=-csearch_path%3Dsecond").create("two", hr.Bandit(2))
            assert list(hr.Store(location.replace("postgresql", "postgres"))) == ["one"]
            assert sql(location, "SELECT name FROM second.learners") == [("two",)]
            assert sql(location, "SELECT * FROM public.events") == []
        finally:
            other.execute("DROP TABLE public.events; DROP SCHEMA second CASCADE")


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://tester:SECRET@{server}/postgres",
        "postgresql://tester@{server}/postgres?password=SECRET",
        "postgresql://tester:a@SECRET@{server}/postgres",
        "postgresql://tester:a/SECRET@{server}/postgres",
        "postgresql://tester:SECRET%zz@{server}/postgres",
        "postgresql://tester:SECRET x@{server}/postgres",
        "postgresql://tester@{server}/postgres?password=a&SECRET",
        "postgresql://{server}?password=a@SECRET",
        "postgresql:/tester:SECRET@{server}/postgres",
        "'postgresql://tester:SECRET@{server}/postgres'",
        "mysql://tester:SECRET@{server}/postgres",
        "tester:SECRET@{server}/postgres",
        "user=tester password=SECRET",
        "postgresql://tester@{server}/postgres&password=SECRET",
        "postgresql://tester@{server}/postgres;pwd=SECRET",
        "postgresql://tester%3ASECRET@{server}/postgres",
        "postgresql://tester@{server}/postgres?sslmode=require%26password%3DSECRET",
        "jdbc:postgresql://tester:SECRET@{server}/postgres",
        "DATABASE_URL=postgresql://tester:SECRET@{server}/postgres",
        "postgresql//tester:SECRET@{server}/postgres",
        "tester:a/SECRET@{server}/postgres",
        "Username=tester;Password=SECRET",
    ],
)
def test_a_password_reaches_no_error(cluster, template, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    address = template.format(server=f"127.0.0.1:{cluster.port}")
    with pytest.raises(hr.StoreError) as refusal:
        hr.Store(address)
    assert "SECRET" not in "".join(traceback.format_exception(refusal.value))
    for command in (["store", "show"], ["evaluate"]):
        result = CliRunner().invoke(app, [*command, address])
        assert isinstance(result.exception, hr.StoreError)
        assert "SECRET" not in f"{result.output}{result.exception}"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", ["C:/Users/a@b/x.db", "C:\\a@b\\x.db", "/backups/12:30@north.db", "passwords.db"])
def test_an_odd_path_is_not_taken_for_an_address(path):
    assert not is_address(path)


def test_a_well_formed_url_may_hold_any_password():
    given = read_url("postgresql://me%40corp:password%3Da%3Ab%40c@[::1]:5432/a%40b?options=-csearch_path%3Dx")
    assert (given["user"], given["password"], given["dbname"]) == ("me@corp", "password=a:b@c", "a@b")


def test_a_password_is_in_no_name(store, location, cluster):
    bandit = store.create("one", hr.Bandit(ARMS))
    bandit.update(bandit.choose(), reward=1)
    assert repr(bandit) == f"Store('postgresql://tester@127.0.0.1:{cluster.port}/postgres')['one']"
    result = CliRunner().invoke(app, ["evaluate", location], catch_exceptions=False)
    assert (result.exit_code, cluster.password in result.output) == (0, False)
