"""A whole process that does one small job: with nothing compiled, and again."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Row

EXAMPLE = Path(__file__).parents[1] / "examples" / "economy.csv"
JOBS = {
    "`hedgerow --help`": ["-m", "hedgerow", "--help"],
    "`hedgerow combine` on the example": ["-m", "hedgerow", "combine", str(EXAMPLE)],
    "an `Experts` step": ["-c", "import hedgerow as hr; hr.Experts(2).update([0, 1])"],
    "a `Bandit` step": ["-c", "import hedgerow as hr; b = hr.Bandit(2); b.update(b.choose().id, loss=1)"],
    "a `LinearModel` step": ["-c", "import hedgerow as hr; hr.LinearModel(2).update([0, 1], 1)"],
}


def seconds(arguments: list[str], cache: str) -> float:
    environment = os.environ | {"NUMBA_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def rows() -> Iterator[Row]:
    for name, arguments in JOBS.items():
        with tempfile.TemporaryDirectory() as cache:
            yield Row(f"{name}, first run", seconds(arguments, cache), unit="s")
            yield Row("the same, later runs", min(seconds(arguments, cache) for _ in range(3)), unit="s")
