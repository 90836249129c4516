"""Where the learners start: from nothing, or from an earlier method's weights."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hedgerow.forecasting.methods.auto.constants import BENEFIT_OF_DOUBT, CAUTION, LEAST_GAP, MEDIAN_PRIOR, RIDGE
from hedgerow.forecasting.methods.auto.state import (
    AWAKE,
    CORRECTING,
    EXCESS,
    EXCUSED,
    HORIZON_MLPOL,
    MEAN_ERROR,
    MEDIAN,
    MEMBERS,
    MET,
    MIDDLE,
    MIXING,
    REGRETS,
    VARIANCES,
    State,
)
from hedgerow.forecasting.methods.method import rearranged
from hedgerow.learners.core import leader_kernels
from hedgerow.potentials.regularizers import Shannon
from hedgerow.support.checks import Floats, Integers

_MEMBERS_PRIOR = np.where(np.arange(MEMBERS) == MEDIAN, MEDIAN_PRIOR, (1 - MEDIAN_PRIOR) / (MEMBERS - 1))
_UNPROVEN = 0.01
"""The prior of a choice that the earlier method did not have."""
_INHERITED_ROUNDS = 10.0
"""An earlier method's weights count as this many rounds of evidence."""


def _leader(prior: Floats, cushion: float) -> tuple[Any, Floats]:
    """The record and the table of a self-tuned Shannon leader. With no losses yet, its weights are the prior."""
    state, table = np.zeros((), leader_kernels.STATE), np.zeros((leader_kernels.ROWS, len(prior)))
    state["scale_per_gap"] = CAUTION / Shannon().constants(len(prior)).reach
    state["cushion"], state["scale"] = cushion, cushion * state["scale_per_gap"]
    state["has_prior"] = state["hold"] = state["discount"] = state["total_weight"] = 1
    table[leader_kernels.OFFSETS], table[leader_kernels.WEIGHTS] = Shannon().offsets(prior), prior
    return state, table


@functools.cache
def _first_leaders() -> tuple[Any, Floats, Floats]:
    (mixing, mixing_table), (correcting, correcting_table) = (
        _leader(prior, LEAST_GAP) for prior in (_MEMBERS_PRIOR, np.array([0.5, 0.5]))
    )
    return np.array([mixing, correcting], leader_kernels.STATE), mixing_table, correcting_table


def new_leaders(pools: int) -> tuple[Any, Floats, Floats]:
    """For each pool: its two leaders' records, the mixing leader's table, and the correcting leader's."""
    leaders, mixing_table, correcting_table = (np.repeat(first[None], pools, axis=0) for first in _first_leaders())
    return leaders, mixing_table, correcting_table


def _means(values: Floats, owners: Integers, count: int) -> Floats:
    sums = np.zeros((count, values.shape[1]))
    np.add.at(sums, owners, values)
    return np.asarray(sums / np.maximum(np.bincount(owners, minlength=count), 1)[:, None])


def start_from(state: State, inherited: Mapping[str, Floats], sources: Integers) -> None:
    """Give blank learners the first groups' weights, and carry over their regrets, which no guarantee covered.

    `inherited` has groups × experts of "weights", "regrets" and "rounds_awake", and each group's "bias" and
    "regret_to_mean".
    """
    groups = len(inherited["weights"])
    weights, regrets, rounds_awake = (
        rearranged(inherited[name], groups, sources, axis=1) for name in ("weights", "regrets", "rounds_awake")
    )
    series, has_learnt = state.groups["series"][:groups], rounds_awake.any(axis=1)
    np.add.at(state.rivals[:, EXCUSED, :-2], series, regrets)
    np.add.at(state.rivals[:, EXCUSED, -1], series, inherited["regret_to_mean"])
    np.maximum.at(state.rivals[:, MET, :-2], series, np.sign(rounds_awake))
    np.maximum.at(state.rivals[:, MET, -1], series, has_learnt)
    state.series["excused"] = np.hypot.reduce(np.maximum(state.rivals[:, EXCUSED], 0), axis=1)

    weights, series = weights[has_learnt], series[has_learnt]
    pools, known = state.series["pool"][series], sources >= 0
    for tables, owners in (
        (state.series_tables, series),
        (state.pool_tables, pools),
        (state.horizon_tables[:, 0], pools),
    ):
        heirs = np.unique(owners)
        relative = _means(weights, owners, len(tables))[heirs] * known.sum()
        relative[:, ~known] = 1.0
        # These sums give each kind of learner those weights.
        tables[heirs, VARIANCES] = _INHERITED_ROUNDS
        tables[heirs, REGRETS] = BENEFIT_OF_DOUBT * math.sqrt(_INHERITED_ROUNDS + 1) * (relative - 1)
        if tables.shape[1] > AWAKE:
            tables[heirs, AWAKE] = _INHERITED_ROUNDS
            tables[heirs, EXCESS] = -math.sqrt(_INHERITED_ROUNDS) * np.log(relative + 0.01)

    # The correction starts out adding each series' mean error in full, and that starts as the old bias.
    state.series["mean_error"] = _means(inherited["bias"][has_learnt, None], series, len(state.series))[:, 0]
    state.horizons["coefficients"][pools, 0, MEAN_ERROR] = 1.0
    state.horizons["gram"][pools, 0, MEAN_ERROR, MEAN_ERROR] = state.horizons["moments"][pools, 0, MEAN_ERROR] = (
        5 * RIDGE
    )
    state.leaders[pools, CORRECTING], state.correcting_tables[pools] = _leader(
        np.array([_UNPROVEN, 1 - _UNPROVEN]), 1.0
    )

    # The other members would not give those weights, and so must earn their place.
    prior = np.where(np.isin(np.arange(MEMBERS), (MEDIAN, MIDDLE, HORIZON_MLPOL)), _UNPROVEN, (1 - 3 * _UNPROVEN) / 2)
    state.leaders[pools, MIXING], state.mixing_tables[pools] = _leader(prior, 1.0)
    state.pools["rounds"][pools] = _INHERITED_ROUNDS
