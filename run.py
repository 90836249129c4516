"""Set up a private environment in .venv, then run the example, the tests, or any hedgerow command.

python run.py example          combine the forecasts in examples/economy.csv
python run.py test [ARGS]      run the tests
python run.py check            lint, type-check, and build the manual
python run.py combine FILE     any other words go to the hedgerow command
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
PYTHON = PROGRAMS / "python"
EXTRAS = {"test": "[test]", "check": "[test,lint,docs]", "serve": "[postgres,serve]", "store": "[postgres]"}


def call(*command: object, folder: Path | None = ROOT) -> None:
    if status := subprocess.call([str(word) for word in command], cwd=folder):
        sys.exit(status)


def install(extras: str) -> None:
    """Install the project, unless this environment already has it for today's pyproject.toml."""
    done = ENVIRONMENT / hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + extras.encode()).hexdigest()
    if not done.exists():
        print(f"Installing into {ENVIRONMENT} ...", file=sys.stderr)
        if not (ENVIRONMENT / "pyvenv.cfg").exists():
            venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
        call(PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", f".{extras}")
        done.touch()


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036  (this script is what an older Python meets first)
        sys.exit("hedgerow needs Python 3.11 or later")
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    task, *arguments = sys.argv[1:]
    install(EXTRAS.get(task, ""))
    if task == "example":
        call(PYTHON, "-m", "hedgerow", "combine", "examples/economy.csv", *arguments)
    elif task == "test":
        call(
            PYTHON, "-m", "pytest", "--quiet", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile", *arguments
        )
    elif task == "check":
        call(PROGRAMS / "ruff", "check", ".")
        call(PROGRAMS / "ruff", "format", "--check", ".")
        call(PROGRAMS / "mypy")
        call(PROGRAMS / "lint-imports")
        call(PROGRAMS / "zensical", "build", "--strict")
    else:
        call(PYTHON, "-m", "hedgerow", task, *arguments, folder=None)


if __name__ == "__main__":
    main()
