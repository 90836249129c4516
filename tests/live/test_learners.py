"""Standings and contexts in a store and over HTTP."""

import json

import numpy as np
import pytest
from stores import ARMS, same, serving

import hedgerow as hr
from hedgerow.live.store import replica

pytestmark = pytest.mark.on("sqlite", "postgres")
FEATURES = ["device", "age"]


@pytest.mark.parametrize("missing", [0, "drop"])
@pytest.mark.parametrize("kind", ["default", "papers", "contextual"])
def test_replicas_agree_through_snapshots_expiry_and_changes(store, location, clock, monkeypatch, kind, missing):
    """The twin is told by hand what the store should tell its learner, and is never saved or replayed."""
    monkeypatch.setattr(replica, "SNAPSHOT_EVERY", 23)
    options = {"wait": 5, "missing": missing, "seed": 0, "potential": "tsallis" if kind == "papers" else None}
    options = {name: value for name, value in options.items() if value is not None}
    twin = hr.ContextualBandit(ARMS, FEATURES, **options) if kind == "contextual" else hr.Bandit(ARMS, **options)
    handles, random, tickets = [store.create("one", twin), hr.Store(location)["one"]], np.random.default_rng(0), {}
    changes = {30: ("add", ["d"], {}), 50: ("configure", [], {"floor": 0.05}), 70: ("remove", ["a"], {})}
    for t in range(120):
        clock.now += 1
        if t % 25 == 0:
            handles[1] = hr.Store(location)["one"]
        stored = handles[random.integers(2)]
        if t - 6 in tickets:
            twin.drop(tickets.pop(t - 6)) if missing == "drop" else twin.settle(tickets.pop(t - 6), 1.0)
        if t in changes:
            for learner in (twin, stored):
                getattr(learner, changes[t][0])(*changes[t][1], **changes[t][2])
        context = {"device": f"d{random.integers(2 + t // 40)}", "age": random.normal() if t % 5 else None}
        given = [context] * (kind == "contextual") + [twin.arms[1:] if t % 4 == 0 else None]
        if t % 7 == 0:  # a read changes nothing
            stored.probabilities(*given), stored.certificate(), stored.copy()
        arm, tickets[t] = twin.issue(*given)
        assert stored.choose(*given) == (t, arm, tickets[t][1])
        if random.random() < 0.7:
            number, loss = random.choice(list(tickets)), random.random()
            twin.settle(tickets.pop(number), loss)
            assert stored.update(number, loss)
    assert stored.certificate() == twin.certificate()
    assert kind == "contextual" or stored.standings(0.9) == twin.standings(0.9)
    assert same(handles[0].rebuild(), handles[1].copy())


@pytest.mark.on("sqlite")
def test_a_copy_does_not_wait_for_the_stores_pending_decisions(store):
    stored = store.create("one", hr.ContextualBandit(ARMS, 1, wait=600, missing=0))
    stored.choose([1.0])
    learner = stored.copy()
    learner.update(learner.choose([1.0]), reward=1)
    assert (learner.certificate().rounds, stored.certificate().rounds) == (1, 0)


def test_a_contextual_bandit_over_http(store):
    twin = hr.ContextualBandit(ARMS, FEATURES, seed=0)
    contexts = [{"device": "phone", "age": 31}, ["=desk", None], {"device": True, "age": 0.5}]
    with serving(store) as client:
        created = client.post("/learners", json={"name": "one", "arms": ARMS, "features": FEATURES, "seed": 0}).json()
        assert (created["kind"], created["features"]) == ("ContextualBandit", FEATURES)
        for number, context in enumerate(contexts):
            assert (
                client.post("/learners/one/choose", json={"context": context}).json() == twin.choose(context)._asdict()
            )
            client.post("/learners/one/feedback", json={"id": number, "reward": number / 2})
            twin.update(number, reward=number / 2)
        chances = client.post("/learners/one/probabilities", json={"context": contexts[0]}).json()
        assert chances["probabilities"] == twin.probabilities(contexts[0]).tolist()
        assert client.get("/learners/one/probabilities").json()["probabilities"] is None
        assert client.get("/learners/one/certificate?model_error=0").json() == twin.certificate(model_error=0).as_dict()
        for answer, cause in [
            (client.post("/learners/one/choose"), "needs a context"),
            (client.post("/learners/one/choose", json={"context": {"colour": 1}}), "colour"),
            (client.get("/learners/one/standings"), "only a Bandit"),
            (client.get("/learners/one/certificate?confidence=0.9"), "takes model_error"),
            (client.post("/learners", json={"name": "x", "arms": 2, "features": 2, "experts": 2}), "does not apply"),
        ]:
            assert answer.status_code == 422
            assert cause in answer.json()["detail"]
        assert "no one arm wins" in " ".join(client.get("/learners/one/status").text.split())
    assert list(map(json.loads, store.log("one")["context"])) == list(map(twin.plain_context, contexts))
    assert set(hr.evaluate(store["one"])) == set(ARMS)


def test_standings_over_http(store):
    twin = hr.Bandit(ARMS, floor=0.2, seed=0)
    twin.run([[1, 0, 1]] * 300)
    store.create("one", twin)
    with serving(store) as client:
        standings = client.get("/learners/one/standings?confidence=0.9").json()
        assert client.get("/learners/one/standings?confidence=2").status_code == 422
    assert (standings, standings["winner"]) == (twin.standings(0.9).as_dict(), "b")
