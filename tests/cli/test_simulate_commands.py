import base64
import json
import re
import signal
import socket
import subprocess
import sys

import polars as pl
import pytest

import hedgerow as hr
from hedgerow.cli import main

SMALL = ["--rounds", "200", "--seeds", "4"]
HOSTILE = "<img src=x onerror=document.title='hit'>$\\frac$"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run the command line here, and give its exit code or message, and its output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["hedgerow", *arguments])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, capsys.readouterr().out

    return run


def test_json_and_files_hold_the_librarys_result(run):
    code, out = run("simulate", *SMALL, "--learners", "exp3,ftl", "--json", "--out", "a.parquet", "--report", "a.html")
    expected = hr.simulate(["exp3", "ftl"], rounds=200, seeds=4)
    assert code == 0 and json.loads(out) == expected.as_dict()
    assert pl.read_parquet("a.parquet").equals(expected.frame)


def test_late_feedback_a_changing_rival_and_a_script(run, tmp_path):
    (tmp_path / "own.py").write_text(
        "print('loading')\nclass First:\n    def __init__(self, arms, seed): ...\n"
        "    def choose(self): return 0\n    def update(self, arm, loss): ...\n"
    )
    flags = [*SMALL, "--environments", "switch", "--delay", "5", "--batch", "10", "--switches", "any"]
    found = json.loads(run("simulate", *flags, "--learners", "thompson,ucb,own.py:First", "--json")[1])
    expected = hr.simulate(["thompson", "ucb"], "switch", rounds=200, seeds=4, delay=5, batch=10, switches=1)
    assert found["results"][:2] == expected.as_dict()["results"]
    assert found["differences"][:1] == expected.differences().to_dicts()
    assert found["results"][2]["regret"] == pytest.approx(6.6)
    out = run("simulate", *flags, "--learners", "thompson,ucb", "--report", "a.html")[1]
    for text in (" ".join(out.split()), (tmp_path / "a.html").read_text("utf-8")):
        assert all(part in text for part in ("batches of 10, 5 rounds late", "at most 1 switch", "less the first"))


def test_the_summary_and_csv_on_standard_output(run):
    out = run("simulate", *SMALL, "--learners", "ftl", "--environments", "alternating", "--arms", "2")[1]
    assert re.search(r"ftl +full +99\.75 ", out)
    out = run("simulate", *SMALL, "--points", "3", "--out", "-")[1]
    assert pl.read_csv(out.encode()).shape == (24, 8)


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n3,9\n8,2\n1,7\n",
        "Costs\r\n\r\nRound;a;b\r\n1;3,0;9\r\n\r\n2;8;2\r\n3;1;7\r\n",
        ",a,b\n0,3,9\n1,8,2\n2,1,7",
    ],
)
def test_a_table_as_people_save_it(run, tmp_path, text):
    (tmp_path / "costs.csv").write_bytes(text.encode())
    out = run("simulate", "--losses", "costs.csv", "--bounds", "0", "10", "--learners", "ftl", "--json")[1]
    (row,) = json.loads(out)["results"]
    assert (row["environment"], row["arms"], row["round"]) == ("costs.csv", 2, 3)
    assert (row["regret"], row["best_loss"]) == pytest.approx((6 + 8 + 4 - 12, 12))


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("a,b\n0,1\n0,7\n", [], "costs.csv, line 3, column 'b': the loss '7.0' is outside the bounds (0, 1)"),
        ("a,b\n0,1\n0,1\n,1\n", [], "costs.csv, line 4, column 'a': the loss is missing"),
        ("a,b\n0,1\n0,1\n0,x\n", [], "costs.csv, line 4, column 'b': 'x' is not a number"),
        ("a,b\n" + "1,2\n" * 6 + "6,12\n", ["--bounds", "0", "99"], "line 8: this row is the total of the others"),
        ("a,b\n0,1\n", ["--ignore", "a"], "two or more arms"),
        ("a,b\n0,1\n", ["--ignore", "c"], "no column 'c' to ignore"),
        ("a,b\n0,1\n", ["--out", "costs.csv"], "would overwrite the input"),
        ("a,b\n0,1\n", ["--learners", "ucb2"], "choose from hedge"),
        ("a,b\n0,1\n", ["--report", "nowhere/a.html"], "there is no folder"),
    ],
)
def test_bad_input_is_one_line(run, tmp_path, text, flags, message):
    (tmp_path / "costs.csv").write_text(text)
    code, out = run("simulate", "--losses", "costs.csv", *flags)
    assert message in code and "\n" not in code and not out


@pytest.mark.parametrize("command", ["simulate", "reproduce"])
def test_an_unreachable_scheduler_is_named(run, monkeypatch, command):
    monkeypatch.setattr("hedgerow.support.executors.CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        assert f"cannot reach a Dask scheduler at {address}" in run(command, "--scheduler", address)[0]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_stops_the_command_and_writes_nothing(tmp_path):
    command = [sys.executable, "-m", "hedgerow", "simulate", "--rounds", str(10**11), "--out", "a.csv"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("Simulating") for line in process.stderr)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()
        assert "Traceback" not in process.stderr.read()
    assert not list(tmp_path.iterdir())


def test_a_regret_above_its_guarantee_is_reported(monkeypatch):
    monkeypatch.setattr("hedgerow.learners.bandits.bounds.guarantee", lambda *given: 1.0)
    page = hr.simulation_report(hr.simulate("exp3", "stochastic", rounds=500))
    assert not page.good and page.verdict == "The mean regret of exp3 in stochastic is above its guarantee."


def test_the_figure_ends_at_the_final_regret_however_many_points():
    result = hr.simulate("hedge", "alternating", rounds=1234, points=1234)
    line = hr.simulation_report(result).figures["alternating"].axes[0].lines[0]
    assert len(line.get_xdata()) <= 500
    assert line.get_xydata()[-1].tolist() == [1234, result.summary["regret"].item()]


def test_the_reports_in_a_browser(chromium, tmp_path):
    result = hr.simulate({HOSTILE: "exp3", "_hedge": "hedge"}, {HOSTILE: "switch"}, rounds=200, seeds=3)
    pages = {"Simulation": hr.simulation_report(result)}
    pages["The papers, reproduced"] = hr.reproduction_report(hr.reproduce("lecture-2", quick=True))
    for title, page in pages.items():
        page.save(tmp_path / "report.html")
        flags = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={tmp_path}/profile"]
        command = [chromium, *flags, "--dump-dom", (tmp_path / "report.html").as_uri()]
        dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
        assert f"<title>{title}</title>" in dom and "<img src=" not in dom
        (image,) = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', dom)
        drawing = base64.b64decode(image).decode()
        assert (
            ("_hedge" in drawing and "&lt;img src=x" in dom)
            if title == "Simulation"
            else "control: follow-the-leader" in drawing
        )
