"""Each theorem of the two papers as an experiment: a hard sequence, the theorem's algorithms, and ordinary ones.

The bounds are written out here, apart from the learners' own certificates, so that each checks the other.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from hedgerow.simulation.theorems import advice, bandits, convex, experts, lecture
from hedgerow.simulation.theorems.experiment import Experiment


def experiments(theorems: str | Iterable[str] | None = None) -> list[Experiment]:
    """Those of these theorems, or of all, in the papers' order. "4.2" names all three parts of that theorem."""
    every = [each for module in (convex, experts, bandits, advice, lecture) for each in module.experiments()]
    known = dict.fromkeys(each.theorem for each in every)
    wanted = set()
    for name in [theorems] if isinstance(theorems, str | float) else theorems or known:
        found = {theorem for theorem in known if _key(theorem).startswith(_key(name))}
        if not found:
            raise ValueError(f"unknown theorem {name!r}; choose from {', '.join(known)}")
        wanted |= found
    return [each for each in every if each.theorem in wanted]


def _key(name: object) -> str:
    return ".".join(re.findall(r"lecture|\d+", str(name).lower())) + "."
