"""What `/metrics` shows: the requests that this service answered, and the learners' counts in the store."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hedgerow.live.store.errors import DamagedLearner, StoreError, UnknownLearner
from hedgerow.live.store.store import Store

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
"""The variable that tells the client where several workers add up their counts."""
MOST_ARMS = 100
"""Larger learners have no series for each arm."""
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_COUNTS = {
    "decisions": (CounterMetricFamily, "hedgerow_decisions", "Decisions made."),
    "pending": (GaugeMetricFamily, "hedgerow_pending", "Decisions that await feedback."),
    "expired": (CounterMetricFamily, "hedgerow_expired", "Decisions that had no feedback within the wait."),
    "late": (CounterMetricFamily, "hedgerow_late_feedback", "Expired decisions whose feedback came afterwards."),
}


class _Learners(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        counts = {fact: family(name, text, labels=["learner"]) for fact, (family, name, text) in _COUNTS.items()}
        chances = GaugeMetricFamily("hedgerow_arm_probability", "An arm's chance now.", labels=["learner", "arm"])
        is_up = True
        try:
            for name in self._store:
                try:
                    self._add(name, counts, chances)
                except DamagedLearner:
                    is_up = False
        except StoreError:  # each further learner would wait for the database in vain
            is_up = False
        yield GaugeMetricFamily("hedgerow_store_up", "Whether every learner could be read.", is_up)
        yield from (*counts.values(), chances)

    def _add(self, name: str, counts: dict[str, Any], chances: GaugeMetricFamily) -> None:
        try:
            facts, probabilities = self._store[name]._overview()
        except UnknownLearner:  # it has just been deleted
            return
        for fact, family in counts.items():
            family.add_metric([name], facts[fact])
        if probabilities is not None and len(probabilities) <= MOST_ARMS:
            for arm, probability in zip(facts["arms"], probabilities, strict=True):
                chances.add_metric([name, str(arm)], probability)


class Metrics:
    """One application's registry."""

    def __init__(self, store: Store) -> None:
        self._registry = CollectorRegistry()
        self.seconds = Histogram(
            "hedgerow_request_seconds", "The time to answer.", ["route", "status"], buckets=_BUCKETS, registry=None
        )
        if SHARED_FOLDER in os.environ:
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        else:
            self._registry.register(self.seconds)
        self._registry.register(_Learners(store))

    def text(self) -> bytes:
        return generate_latest(self._registry)


class Stopwatch:
    """ASGI middleware that times each request. Its labels hold nothing that a client chose."""

    def __init__(self, app: ASGIApp, seconds: Histogram) -> None:
        self._app, self._series = app, functools.cache(seconds.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), 500

        def watch(message: Message) -> Any:
            nonlocal status
            status = message.get("status", status)
            return send(message)

        try:
            return await self._app(scope, receive, watch)
        finally:
            route = getattr(scope.get("route"), "name", "none")
            self._series(route, status).observe(time.perf_counter() - start)
