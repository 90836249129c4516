import io
import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families
from stores import client_of, dump, held, serve_command, serving, sql

import hedgerow as hr
from hedgerow.cli.serve import serve
from hedgerow.live.service.app import create_app

pytestmark = pytest.mark.on("sqlite", "postgres")
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def client(store):
    store.create("one", hr.Bandit(["a", "b"], seed=0)).choose(request_id="first")
    with serving(store) as client:
        yield client


def test_from_creation_to_the_log(client, store):
    name = 'a/b %2F?#"\r\né'
    url = f"/learners/{quote(name, safe='')}"
    created = client.post("/learners", json={"name": name, "arms": ["=x", "y/z"], "wait": 600, "missing": 0, "seed": 1})
    assert (created.status_code, created.json()["wait"]) == (201, 600)
    assert client.get("/learners").json() == [name, "one"]
    twin = hr.Bandit(["=x", "y/z"], seed=1)
    first = client.post(f"{url}/choose", json={"request_id": "r"}).json()
    assert first == twin.choose()._asdict() == client.post(f"{url}/choose", json={"request_id": "r"}).json()
    assert client.post(f"{url}/choose").json() == twin.choose()._asdict()
    assert client.post(f"{url}/feedback", json={"id": 0, "reward": 1}).json() == {"counted": 1, "repeated": 0}
    batch = {"feedback": [{"request_id": "r", "reward": 1}, {"id": 1, "loss": 0.75}]}
    assert client.post(f"{url}/feedback/batch", json=batch).json() == {
        "counted": 1, "repeated": 1, "results": ["repeated", "counted"], "refused": [],
    }  # fmt: skip
    twin.update_many([0, 1], [0, 0.75])
    assert client.get(f"{url}/probabilities").json()["probabilities"] == twin.probabilities().tolist()
    assert client.post(f"{url}/probabilities", json={"allowed": ["=x"]}).json()["probabilities"] == [1, 0]
    assert client.get(f"{url}/certificate?confidence=0.9").json() == twin.certificate(confidence=0.9).as_dict()
    assert client.post(f"{url}/arms", json={"name": 3}).json()["arms"] == ["=x", "y/z", 3]
    assert client.delete(f"{url}/arms/3").json()["arms"] == ["=x", "y/z"]
    assert client.delete(f"{url}/arms/y%2Fz").json()["arms"] == ["=x"]
    log = client.get(f"{url}/log")
    assert log.headers["content-disposition"].endswith(quote(f"{name}.csv", safe=""))
    assert pl.read_csv(io.BytesIO(log.content))["reward"].to_list() == [1, 0.25]
    assert client.get(f"{url}/log?format=jsonl&start=1").json()["loss"] == 0.75
    assert client.delete(url).status_code == 204
    assert list(store) == ["one"]
    assert client.get("/health").json() == {"status": "ok"}
    assert "openapi.json" in client.get("/", follow_redirects=True).text


def test_experts(client):
    client.post("/learners", json={"name": "two", "arms": 2, "experts": 2, "scale": {"horizon": 100}})
    for advice in ([1, 1], {"0": 1, "1": {"1": 1.0}}, [[0, 1], [0, 1]]):
        assert client.post("/learners/two/choose", json={"advice": advice}).json()["arm"] == 1
    assert "needs advice" in client.post("/learners/two/choose").json()["detail"]
    assert client.get("/learners/two/probabilities").json()["expert_probabilities"] == [0.5, 0.5]
    assert client.post("/learners/two/experts", json={"name": "new"}).json()["experts"] == [0, 1, "new"]
    assert client.delete("/learners/two/experts/0").json()["experts"] == [1, "new"]


def test_refusals_name_the_cause_and_change_nothing(client, store):
    client.post("/learners/one/feedback", json={"id": client.post("/learners/one/choose").json()["id"], "loss": 0})
    before, together = dump(store), '{"all_or_nothing": true, "feedback": [{"id": 0, "loss": 1}, %s]}'
    for path, body, status, cause in [
        ("/one/feedback", '{"id": 0, "reward": NaN}', 422, "reward: .*finite"),
        ("/one/feedback", '{"id": 0, "reward": 1e999}', 422, "reward: .*finite"),
        ("/one/feedback", '{"id": 0, "reward": 5}', 422, r"bounds \(0, 1\)"),
        ("/one/feedback", '{"id": 0, "rewards": 1}', 422, "rewards: Extra"),
        ("/one/feedback", '{"id": 9, "reward": 1}', 404, "unknown decision id 9"),
        ("/one/feedback", '{"id": 1, "loss": 1}', 409, "already has the loss 0"),
        ("/one/feedback", '{"id": 0,', 422, "not JSON"),
        ("/one/feedback", b"\xff\xfe\xfd", 400, "parsing the body"),
        ("/one/feedback", "[" * 100_000, 400, "parsing the body"),
        ("/one/feedback", " " * (2**20 + 1), 413, "1,048,576 bytes"),
        ("/one/feedback", iter([b" " * 2**19] * 3), 413, "1,048,576 bytes"),
        ("/one/feedback/batch", together % '{"id": 9, "loss": 1}', 404, "id 9"),
        ("/one/feedback/batch", together % '{"id": 0, "loss": "1"}', 422, r"^feedback\.1\.loss: .*number"),
        ("/one/choose", '{"allowed": []}', 422, "allowed is empty"),
        ("/none/choose", "{}", 404, "unknown learner 'none'"),
        ("", '{"name": "..", "arms": 2}', 422, "no URL can spell"),
        ("", '{"name": "two", "arms": ["a", 1.5]}', 422, r"^arms\.1: [^;]*string, or [^;]*integer$"),
        ("", '{"name": "one", "arms": 2}', 409, "already exists"),
        ("", '{"name": "two", "arms": 1000000000}', 422, "10000"),
        ("", '{"name": "two", "arms": 2, "wait": 5}', 422, "wait requires missing"),
    ]:
        answer = client.post(f"/learners{path}", content=body, headers=JSON)
        assert answer.status_code == status, (path, answer.text)
        assert re.search(cause, answer.json()["detail"])
    assert client.post("/learners/one/feedback", data={"id": 0, "reward": 1}).status_code == 415
    assert dump(store) == before


ODD = [
    None,
    True,
    -1,
    0,
    0.5,
    1e-320,
    1e308,
    10**400,
    float("nan"),
    "",
    "x",
    "\ud800",
    "\0",
    [],
    [[]],
    [1, "a"],
    {"": {}},
]
VALID = {
    "NewLearner": {"name": "new", "arms": 2},
    "Feedback": {"id": 0, "reward": 1},
    "Batch": {"feedback": []},
    "Member": {"name": "new"},
}


def test_every_field_of_the_openapi_schema_survives_odd_values(client, store):
    store.create("two", hr.BanditWithExperts(2, ["a", "b"])).choose(["a", "b"])
    schema, sent, before = client.get("/openapi.json").json(), 0, dump(store)
    for template, operations in schema["paths"].items():
        for method, operation in operations.items():
            requests = []
            for parameter in operation.get("parameters", ()):
                for text in ("nan", "-1", "9" * 30, "%00", "%ff", "1e-320"):
                    place = f"{{{parameter['name']}}}"
                    path = template.replace(place, text) if place in template else f"{template}?{place[1:-1]}={text}"
                    requests.append((path, {}))
            if "requestBody" in operation:
                model = re.search(r"schemas/(\w+)", json.dumps(operation["requestBody"]))[1]
                fields = schema["components"]["schemas"][model]["properties"]
                requests += [(template, odd) for odd in ODD]
                requests += [(template, {**VALID.get(model, {}), field: odd}) for field in fields for odd in ODD]
                if "advice" in fields:
                    advised = template.replace("{name}", "two")
                    requests += [
                        (advised, {"advice": advice}) for odd in ODD for advice in (odd, [odd, odd], [[odd, 1]] * 2)
                    ]
            for path, body in requests:
                path = path.replace("{name}", "one").replace("{member}", "none")
                answer = client.request(method, path, content=json.dumps(body), headers=JSON)
                sent += 1
                assert answer.status_code < 500, (method, path, body)
                if answer.status_code == 201:
                    url = f"/learners/{answer.json()['name']}"
                    assert client.post(f"{url}/choose").status_code < 500, body
                    assert client.post(f"{url}/feedback", json={"id": 0, "loss": 1}).status_code < 500, body
                    assert client.get(f"{url}/certificate").status_code == 200, body
                    client.delete(url)
                if answer.is_success:
                    before = dump(store)
                else:
                    assert answer.json()["detail"]
                    assert dump(store) == before, (method, path, body)
    assert sent > 700


@pytest.mark.on("sqlite")
def test_without_a_token_no_web_page_can_drive_it(client, store):
    """Every request goes to this test's own server. Only its headers differ."""
    before, own = dump(store), str(client.base_url).rstrip("/")
    for headers in (
        {"Host": "shop.example"},
        {"Host": "127.0.0.1.shop.example"},
        {"Host": "shop.example", "Origin": "http://shop.example"},
        {"Origin": "http://shop.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert client.post("/learners/one/choose", headers=headers).status_code == 403
        assert client.get("/learners/one/log", headers=headers).status_code == 403
    assert dump(store) == before
    for headers in ({"Origin": own, "Sec-Fetch-Site": "same-origin"}, {"Host": "localhost"}, {"Host": "[::1]:80"}):
        assert client.post("/learners/one/choose", headers=headers).status_code == 200


@pytest.mark.parametrize("root_path", ["", "/behind/a/proxy"])
@pytest.mark.on("sqlite")
def test_a_token_is_required_once_set(store, root_path):
    with serving(store, root_path, token="s3cret") as client:
        for given in ("", "Bearer", "Bearer s3cre", "Basic s3cret"):
            assert client.get("/learners", headers={"Authorization": given}).status_code == 401
        assert client.get("/learners", headers={"Authorization": "Bearer s3cret", "Host": "shop.example"}).json() == []
        assert client.get("/health").status_code == client.head("/health").status_code == 200
        assert client.get("/openapi.json").json()["security"] == [{"token": []}]
    with pytest.raises(ValueError, match="token must be"):
        create_app(store, token="")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "shop.example"])
@pytest.mark.parametrize("token", [None, ""])
def test_other_addresses_need_a_token(tmp_path, monkeypatch, host, token):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it tried to listen"))
    with pytest.raises(ValueError, match="needs a token"):
        serve(tmp_path / "store.db", host=host, token=token)
    assert not list(tmp_path.iterdir())


def test_a_held_database_is_a_503_until_it_is_free(store, location):
    store.create("one", hr.Bandit(2))
    with serving(hr.Store(location, timeout=0.05)) as client:
        with held(location):
            for answer in (client.post("/learners/one/choose"), client.get("/health")):
                assert answer.status_code == 503
                assert "held by another program" in answer.json()["detail"]
        assert client.post("/learners/one/choose").json()["id"] == 0


def test_a_damaged_log_is_a_503(client, store, location):
    sql(location, "UPDATE decisions SET id = 5")
    answer = client.get("/learners/one/log")
    assert answer.status_code == 503
    assert "damaged" in answer.json()["detail"]


def test_a_request_id_may_be_a_number(client):
    client.post("/learners/one/choose", json={"request_id": 1041})
    assert client.post("/learners/one/feedback", json={"request_id": "1041", "loss": 1}).json()["counted"] == 1


def test_a_refusal_does_not_harm_the_requests_that_share_its_commit(client, store):
    def play(number):
        decision = client.post("/learners/one/choose").json()
        return client.post(
            "/learners/one/feedback", json={"id": decision["id"], "reward": 2 * (number % 2)}
        ).status_code

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(play, range(100))) == [200, 422] * 50
    assert (store["one"].decisions, store["one"].certificate().rounds) == (101, 50)


def assert_stops_cleanly(server):
    complaints = [line for line in server.communicate(timeout=60)[1].splitlines() if "compiling" not in line]
    assert (complaints, server.returncode) == ([], 0)


@pytest.mark.skipif(os.name != "posix", reason="it sends Ctrl-C as a signal")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_one_command_starts_it_and_a_signal_stops_it_cleanly(tmp_path, stop):
    with serve_command(cwd=tmp_path) as server:
        with client_of(server.address) as client:
            client.post("/learners", json={"name": "one", "arms": 2}).raise_for_status()
        server.send_signal(stop)
        assert_stops_cleanly(server)
    assert not (tmp_path / "hedgerow.db-wal").exists()
    assert list(hr.Store(tmp_path / "hedgerow.db")) == ["one"]


def test_a_batch_learns_its_good_items_and_reports_each_bad_one(client, store, clock):
    bandit = store.create("two", hr.Bandit(2, wait=10, missing=0))
    bandit.choose(request_id="late")
    clock.now += 11
    for _ in range(3):
        bandit.choose()
    items = [
        {"id": 1, "reward": 1}, {"request_id": "late", "reward": 1}, {"id": 2, "reward": "1"}, {"id": 2, "reward": 5},
        {"id": 9, "reward": 1}, None, {"id": 1, "reward": 1}, {"id": 1, "reward": 0}, {"id": 3, "loss": 1},
    ]  # fmt: skip
    answer = client.post("/learners/two/feedback/batch", json={"feedback": items})
    receipt = answer.json()
    assert (answer.status_code, receipt["counted"], receipt["repeated"]) == (200, 2, 1)
    assert receipt["results"] == ["counted", *["refused"] * 5, "repeated", "refused", "counted"]
    statuses = {refusal["index"]: refusal["status"] for refusal in receipt["refused"]}
    assert statuses == {1: 409, 2: 422, 3: 422, 4: 404, 5: 422, 7: 409}
    assert receipt["refused"][0]["request_id"] == "late"
    assert "expired after wait=10" in receipt["refused"][0]["detail"]
    assert store.log("two")["reward"].to_list() == [0, 1, None, 0]


def test_options_over_http(client, store):
    same = client.post("/learners", json={"name": "one", "arms": ["a", "b"], "exist_ok": True})
    assert (same.status_code, same.json()["differences"]) == (200, [])
    assert client.patch("/learners/one", json={"floor": 0.25, "wait": 60, "missing": 0}).json()["floor"] == 0.25
    assert client.patch("/learners/one", json={"wait": None, "missing": None}).json()["floor"] == 0.25
    assert client.patch("/learners/one", json={"floor": 0.6}).status_code == 422
    assert [change["new"]["wait"] for change in client.get("/learners/one/changes").json()] == [None, 60]
    other = client.post("/learners", json={"name": "one", "arms": ["a", "c"], "exist_ok": True}).json()
    assert other["differences"] == ["arms is ['a', 'b'], not ['a', 'c']", "floor is 0.25, not 0.0"]


def test_requests_that_arrive_together_agree_on_a_request_id_and_a_user(client, store):
    store.create("two", hr.Bandit(50))

    def ask(number):
        body = {"request_id": number // 2, "user": "u"}
        return client.post(f"/learners/{'two' if number % 5 else 'none'}/choose", json=body)

    with ThreadPoolExecutor(20) as pool:
        answers = [answer.json() for answer in pool.map(ask, range(40)) if answer.status_code != 404]
    assert (len(answers), len({answer["arm"] for answer in answers}), store["two"].decisions) == (32, 1, 20)


def samples(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


@pytest.mark.on("sqlite")
def test_metrics(client, store):
    name = 'a"} 1\n\\'
    store.create(name, hr.Bandit([name]))
    client.post("/learners/one/choose")
    client.post("/learners/none/choose")
    client.get("/nothing")
    assert samples(client).items() >= {
        ("hedgerow_store_up",): 1, ("hedgerow_decisions_total", "one"): 2, ("hedgerow_pending", "one"): 2,
        ("hedgerow_arm_probability", name, name): 1, ("hedgerow_request_seconds_count", "choose", "200"): 1,
        ("hedgerow_request_seconds_count", "choose", "404"): 1, ("hedgerow_request_seconds_count", "none", "404"): 1,
    }.items()  # fmt: skip


@pytest.mark.on("sqlite")
@pytest.mark.parametrize("damage", ["DELETE FROM snapshots", "UPDATE snapshots SET state = x'00'"])
def test_a_damaged_learner_hides_no_others_metrics(client, store, location, damage):
    store.create("first", hr.Bandit(2))
    sql(location, f"{damage} WHERE learner = (SELECT learner FROM learners WHERE name = 'first')")
    assert samples(client).items() >= {("hedgerow_store_up",): 0, ("hedgerow_decisions_total", "one"): 1}.items()


@pytest.mark.on("sqlite")
@pytest.mark.skipif(os.name != "posix", reason="it stops the service with a signal")
def test_workers_share_the_store_the_token_and_the_metrics(store):
    store.create("one", hr.Bandit(2))
    with serve_command(store.path, "--workers=2", "--token=s3cret") as server, client_of(server.address) as client:
        assert client.post("/learners/one/choose").status_code == 401
        client.headers.update({"Authorization": "Bearer s3cret", "Connection": "close"})
        with ThreadPoolExecutor(8) as pool:
            ids = pool.map(lambda _: client.post("/learners/one/choose").json()["id"], range(80))
            assert sorted(ids) == list(range(80))
        deadline = time.monotonic() + 30  # a worker counts a request only after it has answered
        while samples(client)["hedgerow_request_seconds_count", "choose", "200"] != 80:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        server.terminate()
        assert_stops_cleanly(server)
