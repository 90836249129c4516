"""`hedgerow audit` and its report, as a user runs them."""

import html
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hedgerow as hr
from hedgerow.cli import main

QUICK = "--rounds 12 --search 24 --samples 500"
OWN = """
import numpy as np
import hedgerow as hr
from scipy import special, stats

print("loading")
def weights(totals):
    return special.softmax(-0.5 * totals)
noise = hr.Noise(stats.logistic())
learner = hr.Hedge(3, scale=4)
"""
PROBE = """<iframe src="audit.html" width="400" height="600" onload="const page = this.contentDocument;
document.body.textContent = JSON.stringify([page.body.textContent, page.scripts.length,
  [...page.images].map(image => image.naturalWidth > 0),
  page.documentElement.scrollWidth - page.documentElement.clientWidth])"></iframe>"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text(OWN)

    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["hedgerow", "audit", *arguments.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or 0, capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("arguments", "verdict"),
    [
        *((name, "holds") for name in ("", "Fréchet", "exp3", "tsallis-inf", "exp4", "ogd", "combinatorial")),
        ("objective-perturbation", "holds"),
        ("bandit --potential logbarrier --experts 3", "holds"),
        ("bandit:frechet:scale=9", "holds"),
        ("exp3 --potential tsallis", "holds"),
        ("fixed-share", "unclaimed"),
        ("gaussian", "unclaimed"),
        ("ftl", "unstable"),
        ("hedge --scale 2 --level 0.1", "violated"),
        ("own.py:weights --level 0.5", "holds"),
        ("own.py:weights --level 0.3", "violated"),
        ("own.py:noise", "unclaimed"),
        ("own.py:learner", "holds"),
    ],
)
def test_the_verdict_sets_the_exit_status(run, arguments, verdict):
    status, out = run(f"{arguments} {QUICK} --json")
    assert (json.loads(out)["verdict"], status) == (verdict, 3 if verdict in ("violated", "unstable") else 0)


@pytest.mark.parametrize("name", ["Experts:Gamma:scale=4", "ftl", "exp4:clip=0.1", "adahedge"])
def test_a_name_means_the_same_in_python(run, name):
    printed = json.loads(run(f"{name} {QUICK} --json")[1])
    expected = hr.audit(name, rounds=12, search=24, samples=500).as_dict()
    assert printed["verdict"] == expected["verdict"]
    assert printed["levels"] == pytest.approx(expected["levels"])  # the order of sums depends on where arrays lie


def test_a_table_and_a_saved_learner_give_the_librarys_result(run):
    Path("losses.csv").write_text("round;b;a\n1;0,5;1\n\n2;3;0\n")
    learner = hr.Experts(["a", "b"], prior=[9, 1], scale=2.0)
    learner.save("learner.hedgerow")
    found = json.loads(run("learner.hedgerow --losses losses.csv --search 12 --json")[1])
    assert found == hr.audit(learner, [[1, 0.5], [0, 3]], search=12).as_dict()


def test_the_summary_names_the_witness_and_writes_the_report(run):
    out = run(f"hedge --scale 2 --level 0.1 {QUICK} --report audit.html")[1]
    for text in (out, Path("audit.html").read_text(encoding="utf-8")):
        assert all(part in text for part in ("claim is violated", "went from", "Lemma 3.1", "not a privacy guarantee"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("hedgehog", "unknown learner 'hedgehog'; choose from hedge, exp3"),
        ("exp3 --potential cauchy", "unknown potential"),
        ("ogd --potential shannon", "--potential does not apply to ogd"),
        ("ucb", "no stability to audit"),
        ("ftl --scale 2", "--scale does not apply"),
        ("--delta 1", "delta must be"),
        ("--gamma 0.5", "gamma must be"),
        ("--experts 0", "--experts must be"),
        ("own.py:missing", "defines no 'missing'"),
        ("--report audit.txt", "must end in .html"),
        ("--losses bad.csv", "bad.csv, line 3, column 'b'"),
    ],
)
def test_bad_input_gives_one_line(run, arguments, cause):
    Path("bad.csv").write_text("a,b\n0,1\n1,\n")
    message, out = run(arguments)
    assert cause in message
    assert "\n" not in message + out


def test_thinning_keeps_the_worst_round():
    losses = np.full((1500, 2), 0.01)
    losses[1234, 0] = 1
    result = hr.audit(lambda totals: np.exp(-totals) / np.exp(-totals).sum(), losses, search=0)
    drawn = hr.audit_report(result).figures["Stability per round"].axes[0].lines[0].get_xydata()
    assert len(drawn) <= 1000
    assert drawn[drawn[:, 1].argmax()].tolist() == [1235, result.measured]


def test_chromium_draws_the_report_and_names_stay_text(chromium, tmp_path):
    name = "<script>alert(1)</script>"
    hr.audit_report(hr.audit(hr.Hedge([name, "b"], scale=3.0), rounds=20, search=12)).save(tmp_path / "audit.html")
    (tmp_path / "probe.html").write_text(PROBE)
    flags = ["--headless", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
    flags += ["--allow-file-access-from-files", "--dump-dom", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *flags, (tmp_path / "probe.html").as_uri()]
    dumped = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    text, *seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dumped, re.DOTALL)[1]))
    assert name in text
    assert seen == [0, [True, True], 0]


def test_a_table_is_read_with_the_flags_of_the_other_commands(run):
    Path("losses.csv").write_text("id;note;a;b\n1;x;0,250;1,000\n2;y;0,500;0,125\n", encoding="utf-16-le")
    flags = "--losses losses.csv --ignore id,note --decimal comma --encoding utf-16-le"
    status, printed = run(f"hedge --scale 2 --search 0 --json {flags}")
    assert status == 0
    assert json.loads(printed)["regret"] == pytest.approx(
        hr.audit(hr.Hedge(2, scale=2), [[0.25, 1], [0.5, 0.125]]).regret
    )
    assert "name it with --losses" in run("hedge --decimal comma")[0]
