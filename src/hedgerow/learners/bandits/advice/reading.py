"""Reading experts' advice into the arrays that `advice_kernels` takes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hedgerow.learners.bandits.advice.kernels import first_fault
from hedgerow.learners.core.roster import Roster
from hedgerow.support.checks import Floats, as_floats

_FLOAT = np.dtype(np.float64)
_TOLERANCE = 1e-4  # on the sum of a distribution, which single precision or printing may have rounded


def as_advice(advice: Any, experts: Roster, arms: Roster) -> Floats:
    """One round's advice as experts × 1 of positions, or experts × arms of probabilities."""
    if type(advice) is np.ndarray and advice.shape == (len(experts.names),):
        if _are_positions(advice, arms):
            return _from_positions(advice.astype(np.float64), arms)
        advice = advice.tolist()
    elif hasattr(advice, "columns"):
        advice = _from_frame(advice, experts, arms)
    elif type(advice) is not list:
        advice = experts.in_order(advice, "advice")
    if type(advice) is not list and isinstance(advice, np.ndarray) and advice.ndim == 2:
        table = np.array(as_floats(advice, "advice", (len(experts), len(arms))))
    else:
        if type(advice) is not list and (isinstance(advice, str) or not isinstance(advice, Iterable)):
            raise ValueError(f"advice must give an arm or a distribution for each expert, not {advice!r}")
        entries = advice if type(advice) is list else list(advice)
        if len(entries) != len(experts.names):
            raise ValueError(f"advice has {len(entries)} entries for {len(experts)} experts")
        try:
            return _from_positions(np.fromiter(map(arms.positions.__getitem__, entries), _FLOAT, len(entries)), arms)
        except (KeyError, TypeError):
            table = np.array([_distribution(entry, arms) for entry in entries])
    return _checked(table, experts, arms)


def _from_frame(frame: Any, experts: Roster, arms: Roster) -> Any:
    """A frame has a column for each arm, and a row for each expert: in order, or as a pandas index names them."""
    table = np.asarray(arms.in_order(frame, "advice", 0.0))
    if not hasattr(frame, "iloc"):
        return table
    numbers = type(frame.dtypes)(range(len(frame)), index=frame.index)  # a Series, with no import of pandas
    return table[np.asarray(experts.in_order(numbers, "advice"))]


def as_run_advice(advice: Any, experts: Roster, arms: Roster, rounds: int) -> Floats:
    """Advice for many rounds, with the rounds as a first axis."""
    if isinstance(advice, list | tuple) and len(advice) == rounds > 0 and not _is_regular(advice):
        tables = [as_advice(row, experts, arms) for row in advice]
        if len({table.shape for table in tables}) > 1:
            tables = [t if t.shape[1] == len(arms) else 1.0 * (t == np.arange(len(arms))) for t in tables]
        return np.array(tables)
    try:
        given = np.asarray(experts.in_order(advice, "advice", columns=True))
    except ValueError as error:
        raise ValueError(f"advice must be rounds × experts of arms, or rounds × experts × arms: {error}") from None
    if given.shape == (rounds, len(experts)):
        if _are_positions(given, arms):
            return _from_positions(given.astype(np.float64, order="C"), arms)
        positions = np.array([arms.position(name) for name in given.ravel().tolist()], dtype=np.float64)
        return _from_positions(positions.reshape(given.shape), arms)
    return _checked(np.array(as_floats(given, "advice", (rounds, len(experts), len(arms)))), experts, arms)


def _is_regular(rows: Any) -> bool:
    """Whether these rounds of advice make one array of numbers, with no names to match."""
    try:
        return not hasattr(rows[0], "keys") and not hasattr(rows[0], "columns") and np.asarray(rows).dtype.kind in "iuf"
    except ValueError:  # arms beside distributions
        return False


def _are_positions(names: Any, arms: Roster) -> bool:
    """Whether these are valid names of arms that are named by their positions. Worth asking only of many names."""
    if names.size < 64 or names.dtype.kind not in "iu" or arms.names != list(range(len(arms))):
        return False
    return bool(names.min() >= 0 and names.max() < len(arms))


def _from_positions(positions: Floats, arms: Roster) -> Floats:
    """With one arm, a single column is read as probabilities."""
    return positions[..., None] if len(arms.names) > 1 else positions[..., None] + 1


def _distribution(entry: Any, arms: Roster) -> Floats:
    if isinstance(entry, Mapping | Iterable) and not isinstance(entry, str):
        return as_floats(arms.in_order(entry, "advice", 0.0), "an expert's advice", (len(arms),))
    return np.array(np.arange(len(arms)) == arms.position(entry), dtype=np.float64)


def _checked(table: Floats, experts: Roster, arms: Roster) -> Floats:
    rows = table.reshape(-1, len(arms))
    fault = first_fault(rows, _TOLERANCE)
    if fault >= 0:
        when = f" in round {fault // len(experts)}" if table.ndim == 3 else ""
        raise ValueError(
            f"the advice of expert {experts.names[fault % len(experts)]!r}{when} is no distribution: "
            f"its least entry is {rows[fault].min():g} and its sum is {rows[fault].sum():g}"
        )
    return table
