"""What the tests of the store and the service share."""

import os
import re
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager

import httpx
import psycopg
import uvicorn

from hedgerow.live.service import create_app
from hedgerow.live.store.backend.schema import TABLES
from hedgerow.saving.archive import to_bytes

ARMS = ["a", "b", "c"]


def same(one, other):
    return to_bytes(one) == to_bytes(other)


def connect(location):
    """As another program would."""
    if isinstance(location, str):
        return psycopg.connect(location, autocommit=True, options="-c search_path=hedgerow")
    return closing(sqlite3.connect(location, isolation_level=None))


def sql(location, statement):
    with connect(location) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def held(location):
    """Another program locks the store."""
    with connect(location) as other:
        other.execute("BEGIN; LOCK learners" if isinstance(location, str) else "BEGIN IMMEDIATE")
        yield


def dump(store):
    return [store._database.run(f"SELECT * FROM {table} ORDER BY 1, 2") for table in ("learners", *TABLES)]


def play(bandit, rounds, rates=(0.2, 0.8, 0.4)):
    """Rounds whose rewards depend on the arm alone."""
    with bandit.store.batch():
        for _ in range(rounds):
            decision = bandit.choose()
            bandit.update(decision, reward=rates[ARMS.index(decision.arm)])


def client_of(address):
    return httpx.Client(base_url=address, trust_env=False, timeout=120)


@contextmanager
def serving(store, root_path="", **options):
    app = create_app(store, **options)
    server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, ws="none", root_path=root_path))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        with client_of(f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}") as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def serve_command(*arguments, cwd=None):
    """`hedgerow serve` on a free port. Its `greeting` is the line that it printed, with its `address`."""
    command = [sys.executable, "-m", "hedgerow", "serve", "--port", "0", *arguments]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HEDGEROW_")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=cwd, env=environment, **pipes) as server:
        try:
            server.greeting = server.stdout.readline()
            server.address = re.search(r"http://127\.0\.0\.1:\d+", server.greeting)[0]
            yield server
        finally:
            server.terminate()  # which stops its workers too
