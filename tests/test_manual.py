"""Every example in the README, the manual and the docstrings runs, and prints what the page shows.

A block marked `output` holds what the `sh` or `python` block before it prints. Lines may be wrapped anew, and `...`
stands for any text.
"""

import contextlib
import doctest
import importlib.util
import io
import pkgutil
import re
import runpy
import shlex
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from typer.testing import CliRunner

import hedgerow
from hedgerow.cli import app

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```output\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if EXAMPLE.search(page.read_text("utf-8"))
]
WITH_EXAMPLES = [
    module.name
    for module in pkgutil.walk_packages(hedgerow.__path__, "hedgerow.")
    if ">>>" in Path(importlib.util.find_spec(module.name).origin).read_text("utf-8")
]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def run_command(line):
    program, *arguments = shlex.split(line, comments=True)
    if program == "python":
        with mock.patch("sys.argv", arguments):
            runpy.run_path(arguments[0], run_name="__main__")
        return
    assert program == "hedgerow", f"put a command that the tests cannot run in a text block: {line}"
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"
    print(result.stdout, end="")


def printed_by(language, code, names):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if language == "python":
            exec(code, names)
        else:
            for line in code.replace("\\\n", " ").splitlines():
                run_command(line)
    return printed.getvalue()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_pages_examples_run_and_print_what_it_shows(page):
    text, names, wrong = page.read_text("utf-8"), {"__name__": "__main__"}, []
    examples = EXAMPLE.findall(text)
    assert text.count("```output") == sum(bool(shown) for *_, shown in examples), "an output has no example above it"
    for language, code, shown in examples:
        printed = printed_by(language, code, names)
        must_match = shown or page.parent.name == "tutorials"
        if must_match and not doctest.OutputChecker().check_output(shown, printed, LOOSELY):
            wrong.append(f"{code}\nprints:\n\n{printed}")
    if wrong:
        pytest.fail("\n".join(wrong), pytrace=False)


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_docstring_examples_are_true(name):
    outcome = doctest.testmod(importlib.import_module(name), extraglobs={"hr": hedgerow, "np": np}, optionflags=LOOSELY)
    assert outcome.attempted > 0
    assert outcome.failed == 0


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^::: [\w.]+\.(\w+)$", (ROOT / "docs/reference.md").read_text("utf-8"), re.MULTILINE)
    assert set(hedgerow.__all__) <= set(listed)
