import html
import json
import os
import re
import subprocess
from urllib.parse import quote

import pytest
from fastapi.responses import HTMLResponse
from stores import ARMS, play, serving

import hedgerow as hr
from hedgerow.live.service import charts, create_app
from hedgerow.live.store import activity

NAME = '</title><script>document.title = 1</script> {{ 7 * 7 }} "&amp;'
ODD_ARMS = ["<img src=x onerror=alert(1)>", "x" * 300, 7]
PROBE = """<iframe src="/learners/%s/status" style="width: 360px" onload="const page = contentDocument;
document.body.textContent = JSON.stringify({title: page.title, text: page.body.innerText,
  elements: page.querySelectorAll('script, img').length,
  fetched: contentWindow.performance.getEntriesByType('resource'),
  drawn: [...page.querySelectorAll('svg')].map(chart => chart.getBBox().height > 0 && chart.clientWidth > 200),
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth})"></iframe>"""


def words(answer):
    return " ".join(html.unescape(re.sub(r"<style>.*</style>|<[^>]*>", " ", answer.text, flags=re.DOTALL)).split())


def test_a_browser_draws_it_at_a_phones_width_and_names_stay_text(store, chromium, tmp_path, monkeypatch):
    def with_probe(*arguments, **options):
        app = create_app(*arguments, **options)
        app.get("/probe/status")(lambda: HTMLResponse(PROBE % quote(NAME, safe="")))
        return app

    monkeypatch.setattr("stores.create_app", with_probe)
    bandit = store.create(NAME, hr.Bandit(ODD_ARMS, floor=0.2, seed=0))
    with store.batch():
        for _ in range(300):
            decision = bandit.choose()
            bandit.update(decision, reward=float(decision.arm == ODD_ARMS[0]))
    bandit.add("<b>new</b>")
    bandit.remove("<b>new</b>")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --no-proxy-server --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    with serving(store, token="s3cret") as client:
        address = f"http://anyone:s3cret@127.0.0.1:{client.base_url.port}/probe/status"
        command = [chromium, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", address]
        dumped = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dumped, re.DOTALL)[1]))
    text = seen.pop("text")
    assert seen == {"title": f"{NAME} · hedgerow", "elements": 0, "fetched": [], "drawn": [True] * 2, "overflow": 0}
    assert all(part in text for part in (NAME, f"The winner is {ODD_ARMS[0]}", "<b>new</b> was removed"))


def test_it_obeys_the_token_and_a_browsers_password_only_reads(store):
    store.create("one", hr.Bandit(ARMS))
    with serving(store, token="s3cret") as client:
        for path in ("/status", "/learners/one/status", "/learners/one/standings", "/metrics"):
            assert client.get(path).status_code == client.get(path, auth=("s3cret", "")).status_code == 401
            assert client.get(path, auth=("anyone", "s3cret")).status_code == 200
            assert client.get(path, headers={"Authorization": "Bearer s3cret"}).status_code == 200
        assert client.get("/status").headers["www-authenticate"].startswith("Basic")
        assert client.post("/learners/one/choose", auth=("anyone", "s3cret")).status_code == 401


@pytest.mark.on("sqlite", "postgres")
def test_it_tells_of_changes_and_of_pending_and_late_feedback(store, clock):
    bandit = store.create("a/b", hr.Bandit(ARMS, wait=10, missing=0, floor=0.05, seed=0))
    with serving(store) as client:
        assert "No arm leads yet" in words(client.get("/learners/a%2Fb/status"))
        play(bandit, 200, rates=(0.2, 1, 0.4))
        play(bandit, 100, rates=(0.2, 0, 0.4))
        late = bandit.choose()
        clock.now += 42
        bandit.update_each([(late, None, None, 1)])
        bandit.configure(wait=20)
        bandit.choose()
        text = words(client.get("/learners/a%2Fb/status"))
        assert 'href="learners/a%2Fb/status"' in client.get("/status").text
        assert client.get("/learners/none/status").status_code == 404
    for part in (
        "A change was seen in b", "1 decision awaits feedback", "too late for 1 decision", "slowest took 42.0 seconds",
        "wait went from 10 to 20", "Periods with pending decisions are left out",
    ):  # fmt: skip
        assert part in text


@pytest.mark.on("sqlite", "postgres")
def test_the_charts_agree_with_the_log(store, monkeypatch):
    monkeypatch.setattr(activity, "MOST_READ", 30)
    bandit = store.create("one", hr.Bandit(10, floor=0.1, seed=0))
    with store.batch():
        for number in range(150):
            bandit.update(bandit.choose(), reward=number / 1000)
    periods, log = activity.periods(store._replicas.find("one"), 0), store.log("one")
    bands = charts.share_bands(periods, bandit.arms)
    for x, start in enumerate((20, 70, 120)):
        part, heights = log[start : start + 30], {b.arm: bar.height for b in bands for bar in b.bars if bar.x == x}
        assert periods[x].mean_reward == pytest.approx(part["reward"].mean())
        assert sum(heights.values()) == pytest.approx(100)
        assert all(heights[arm] == pytest.approx(100 * (part["arm"] == arm).mean()) for arm in heights.keys() - {None})
    curve = charts.reward_curve([0.0, None, 0.05], (0, 1))
    assert (curve.high, [point[:2] for point in curve.points]) == (0.06, [(0.5, 100), (2.5, pytest.approx(100 / 6))])
