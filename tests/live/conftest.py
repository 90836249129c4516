import types

import pytest

import hedgerow as hr
from hedgerow.live.store import decision_log, stored


@pytest.fixture
def store(tmp_path):
    with hr.Store(tmp_path / "store.db") as store:
        yield store


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=1.7e9, time=lambda: clock.now)
    for module in (stored, decision_log):
        monkeypatch.setattr(module, "time", clock)
    return clock
