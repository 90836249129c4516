"""A run as a list of events: issue this row's forecast, learn that row's outcome.

Every method is one kernel over such a list, so stepping, whole tables and late outcomes share one code path:

    play(events, groups, forecasts, outcomes, predictions, notes, lanes, scalars, levels, loss, explained)

Row r belongs to group `groups[r]`, whose state is `lanes[group]` (a few numbers an expert) and `scalars[group]`.
Both start as zeros. Issuing changes no state: it writes `predictions[r]`, and in `notes[r]` whatever else learning
will need. One row of notes serves all when each outcome follows its own forecast at once. If `explained` has rows,
issuing the k-th event also writes the experts' weights to `explained[k]`.
"""

from __future__ import annotations

from hedgerow.compiled.jit import lean_kernel
from hedgerow.support.checks import Integers

ISSUE, LEARN, LEARN_TIED = range(3)
"""An event is `KINDS * row + kind`. A tied outcome has the same time as the one learnt before it."""
KINDS = 4
LEARNT, UNPROVEN = -2, -1
"""The last scalars of a method with a guarantee: how many outcomes it has learnt, which is also its one note, and
whether anything has happened that the proof excludes."""


@lean_kernel
def interleave(
    to_issue: Integers, to_learn: Integers, groups: Integers, times: Integers, cutoffs: Integers, events: Integers
) -> None:
    """Merge rows sorted by (group, cutoff) with rows sorted by (group, time): each outcome as soon as it is due."""
    issued, previous = 0, -1
    for learnt in range(len(to_learn)):
        row = to_learn[learnt]
        group, time = groups[row], times[row]
        while issued < len(to_issue):
            upcoming = to_issue[issued]
            if groups[upcoming] > group or (groups[upcoming] == group and cutoffs[upcoming] >= time):
                break
            events[issued + learnt] = KINDS * upcoming + ISSUE
            issued += 1
        tied = previous >= 0 and groups[previous] == group and times[previous] == time
        events[issued + learnt] = KINDS * row + (LEARN_TIED if tied else LEARN)
        previous = row
    for rest in range(issued, len(to_issue)):
        events[rest + len(to_learn)] = KINDS * to_issue[rest] + ISSUE
