"""Time hedgerow beside its peers on one core, and print the ratios as Markdown.

python benchmarks/run.py [SUITE ...] [--data FOLDER]
"""

from __future__ import annotations

import argparse
import importlib
import os
from pathlib import Path

from harness import Row


def figure(value: float) -> str:
    """Three significant digits, with no exponent unless the value is tiny."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 1000 else f"{rounded:g}"


def cells(row: Row) -> list[str]:
    ours = f"{figure(row.ours)} {row.unit}".strip()
    if row.theirs is None:
        return [row.work, ours, "", "", "", ""]
    ratio = row.theirs / row.ours
    target = "" if row.target is None else f"{figure(row.target)}× {'met' if ratio >= row.target else 'MISSED'}"
    return [row.work, ours, str(row.peer), figure(row.theirs), f"{figure(ratio)}×", target]


def main() -> None:
    suites = sorted(path.stem.removeprefix("suite_") for path in Path(__file__).parent.glob("suite_*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(suites)}; all by default")
    parser.add_argument("--data", help="a folder of real tables, for the suites that measure accuracy")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(suites):
        parser.error(f"unknown suite {min(unknown)}; choose from {', '.join(suites)}")

    # All of this must precede the first import of NumPy or JAX.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", JAX_PLATFORMS="cpu", JAX_ENABLE_X64="1")
    if arguments.data:
        os.environ["HEDGEROW_DATA"] = arguments.data
    if hasattr(os, "sched_setaffinity"):
        cores = os.sched_getaffinity(0)
        os.environ["HEDGEROW_ALL_CORES"] = ",".join(map(str, cores))  # for rows that measure scaling
        os.sched_setaffinity(0, {max(cores)})

    for suite in arguments.suites or suites:
        print(f"\n## {suite}\n\n| work | hedgerow | against | theirs | ratio | target |\n" + "|---" * 6 + "|")
        for row in importlib.import_module(f"suite_{suite}").rows():
            print("| " + " | ".join(cells(row)) + " |", flush=True)


if __name__ == "__main__":
    main()
