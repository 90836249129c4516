import os
import types

import psycopg
import pytest
from cluster import Cluster, find_programs

import hedgerow as hr
from hedgerow.live.store.backend.postgres import Postgres
from hedgerow.live.store.backend.sqlite import SQLite


def pytest_generate_tests(metafunc):
    """`store` and `location` are on each database that the nearest mark `on` names, or else on SQLite."""
    mark = metafunc.definition.get_closest_marker("on")
    if mark and "location" in metafunc.fixturenames:
        metafunc.parametrize("location", mark.args, indirect=True)


@pytest.fixture(scope="session")
def cluster():
    """CI installs PostgreSQL, so there its absence is a failure."""
    programs = find_programs()
    if programs is None:
        reason = "PostgreSQL's initdb was not found; on Debian, run: apt-get install postgresql"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with Cluster(programs) as cluster:
        yield cluster


@pytest.fixture
def url(cluster):
    """Of a database with no store in it."""
    with psycopg.connect(cluster.url(), autocommit=True) as connection:
        connection.execute("DROP SCHEMA IF EXISTS hedgerow CASCADE")
    return cluster.url()


@pytest.fixture
def location(request, tmp_path):
    is_server = getattr(request, "param", "sqlite") == "postgres"
    return request.getfixturevalue("url") if is_server else tmp_path / "store.db"


@pytest.fixture
def store(location):
    with hr.Store(location) as store:
        yield store


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=1.7e9)
    for database in (SQLite, Postgres):
        monkeypatch.setattr(database, "now", lambda _: clock.now)
    return clock
