"""What docs/papers.md and docs/sources.md cite must exist."""

import inspect
import operator
import re
from pathlib import Path

import hedgerow as hr
from hedgerow.simulation.theorems import experiments

TESTS = Path(__file__).parent
PAGE = (TESTS.parent / "docs" / "sources.md").read_text(encoding="utf-8")


def test_the_public_names_and_their_arguments_exist():
    cited = re.findall(r"`hr\.([\w.]+)(?:\((\w+)=)?", PAGE)
    assert len(cited) > 30
    for name, argument in cited:
        found = operator.attrgetter(name)(hr)
        assert not argument or argument in inspect.signature(found).parameters


def test_the_tests_exist():
    cited = re.findall(r"`([\w/]+\.py)::(\w+)`", PAGE)
    assert len(cited) == PAGE.count("::") > 20
    assert not [name for file, name in cited if f"\ndef {name}(" not in (TESTS / file).read_text(encoding="utf-8")]


def test_every_experiment_is_described_with_its_controls():
    lines = (TESTS.parent / "docs" / "papers.md").read_text(encoding="utf-8").replace("\\*", "*").splitlines()
    for experiment in experiments():
        rows = " ".join(line for line in lines if line.startswith(f"| {experiment.theorem} |"))
        assert all(control.name in rows for control in experiment.controls), experiment.title
