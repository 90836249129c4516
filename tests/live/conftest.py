import types

import pytest

import hedgerow as hr
from hedgerow.live.store.backend.sqlite import SQLite


@pytest.fixture
def store(tmp_path):
    with hr.Store(tmp_path / "store.db") as store:
        yield store


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=1.7e9)
    monkeypatch.setattr(SQLite, "now", lambda _: clock.now)
    return clock
