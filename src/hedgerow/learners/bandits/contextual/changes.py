"""Noticing that an arm's predictions have gone badly wrong, as in an outage.

The errors are summed over stretches of consecutive plays, and a stretch is judged only when all of it has been heard.
So the order in which feedback arrives cannot raise a false alarm.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hedgerow.compiled.jit import inline

STRETCH, _OPEN = 64, 16
"""The plays in a stretch, and the most stretches that can await feedback at once."""
_ALARM = math.sqrt(STRETCH * 16 / 2)  # by Hoeffding's inequality, true predictions pass it with chance 2 / e^16
_LEAST_PLAYS = 128  # before them, an arm's predictions are expected to be wrong
_PATIENCE = 2**17  # plays, after which a stretch is taken never to be heard in full
WATCH = np.dtype((np.record, [
    ("plays", "i8"), ("first_play", "i8", (_OPEN,)), ("unheard", "i8", (_OPEN,)), ("error", "f8", (_OPEN,)),
]))  # fmt: skip


@inline
def count_play(watch: Any, experience: float) -> int:
    """Number a play of this arm, whose model has learnt from `experience` plays."""
    play: int = watch.plays
    slot = play // STRETCH % _OPEN
    is_free = watch.unheard[slot] == 0 or play - watch.first_play[slot] > _PATIENCE
    if play % STRETCH == 0 and is_free and experience >= _LEAST_PLAYS:
        watch.first_play[slot], watch.unheard[slot], watch.error[slot] = play, STRETCH, 0.0
    watch.plays += 1
    return play


@inline
def has_changed(watch: Any, play: int, error: float) -> bool:
    """Take in a play's loss less its prediction. After an alarm, the plays so far raise no other."""
    slot = play // STRETCH % _OPEN
    if watch.unheard[slot] == 0 or watch.first_play[slot] != play - play % STRETCH:
        return False
    watch.unheard[slot] -= 1
    watch.error[slot] += error
    if watch.unheard[slot] > 0 or abs(watch.error[slot]) < _ALARM:
        return False
    for other in range(_OPEN):
        watch.unheard[other] = 0
    return True
