"""The default bandit's own state, and all that it does outside its kernels."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from hedgerow.learners.bandits.arms.thompson import kernels
from hedgerow.learners.bandits.arms.thompson.gate import BUDGET, FIRST_BUDGET
from hedgerow.learners.bandits.arms.thompson.reserve import Reserve
from hedgerow.learners.bandits.arms.thompson.state import ARM, ROWS, SHARES, STATE, STEPS, WEIGHTS
from hedgerow.learners.bandits.arms.timeline import Timeline
from hedgerow.learners.bandits.bounds import CUSHION, HOLD
from hedgerow.learners.bandits.sampling import new_tree
from hedgerow.learners.core.leader import Leader, Measured
from hedgerow.learners.core.leader_kernels import LOSSES
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields, Record, Records, Rows
from hedgerow.support.checks import Flags, Floats


def guarantee(arms: int, decisions: int, floor: float = 0.0, delay: int = 0) -> float:
    """A bound on the expected regret, if each decision is heard within `delay` later ones."""
    if arms == 1:
        return 0.0
    if arms * floor >= 1:
        return float(decisions)
    gate = BUDGET * math.sqrt(arms * decisions) + FIRST_BUDGET * arms + delay
    leaders, inflation = 2 if delay else 1, 1 / (1 - arms * floor)
    gaps = math.sqrt(leaders * math.log(arms) * inflation * (arms + delay) * decisions)
    gaps += leaders * (inflation * (delay + 1) - 1)
    reserve = HOLD * (leaders * CUSHION + gaps) + gaps
    return min(gate + reserve + arms * floor * decisions, float(decisions))


class Sampler(Storable):
    """Thompson sampling and its gate, and the reserve once the gate has closed."""

    _saved: ClassVar[Fields] = {
        "state": Record("states", STATE),
        "arms": Records("arms", ARM),
        "table": Rows("table", ROWS, weights=WEIGHTS, steps=STEPS),
        "tree": "tree",
        "reserve": "reserve",
    }

    def __init__(self, arms: int, discount: float) -> None:
        self.states: Any = np.zeros(1, STATE)
        state = self.states[0]
        state.discount, state.mean_reward, state.variance = discount, 0.5, 0.25
        state.doubt = state.upset = state.level = state.upset_level = 1.0
        self.reserve: Reserve | None = None
        self._resize(np.zeros(arms, ARM))

    def _restore(self) -> None:
        if self.table.shape != (ROWS, len(self.arms)) or self.tree.shape != new_tree(len(self.arms)).shape:
            raise ValueError("its sampler's arrays do not fit together")

    def _resize(self, arms: Any) -> None:
        self.arms, self.table, self.tree = arms, np.zeros((ROWS, len(arms))), new_tree(len(arms))
        self.start_again()

    @property
    def arrays(self) -> tuple[Any, Any, Floats, Floats]:
        """As kernels take them."""
        return self.states, self.arms, self.table, self.tree

    def start_again(self) -> None:
        """Have the next decision solve for the weights afresh."""
        self.states[0].is_fitted = False

    def add(self) -> None:
        """Append an arm, against which there is no regret yet."""
        newcomer: Any = np.zeros(1, ARM)
        newcomer["own_regret"] = -self.states[0].common_regret
        self._resize(np.append(self.arms, newcomer).view(ARM))
        if self.reserve is not None:
            self.reserve.add()

    def remove(self, position: int) -> None:
        """Drop an arm."""
        self._resize(np.delete(self.arms, position))
        if self.reserve is not None:
            self.reserve.remove(position)

    def shares(self, leader: Leader, scalars: Any, timeline: Timeline, allowed: Floats, flags: Flags | None) -> Floats:
        """The next decision's probabilities, before the floor. It works on copies, so that a read changes nothing."""
        states, table, tree = self.states.copy(), self.table.copy(), self.tree.copy()
        if not kernels.is_open(states, self.arms, table, tree, scalars, timeline.clocks, allowed):
            return (self.reserve or Reserve(len(self.arms))).shares(leader, flags)
        if not len(allowed):
            return np.asarray(table[WEIGHTS] / states[0].total_weight)
        shares = np.zeros(len(self.arms))
        shares[allowed.astype(np.intp)] = table[SHARES, : len(allowed)]
        return shares

    def draw_in_reserve(
        self, leader: Leader, scalars: Any, timeline: Timeline, allowed: Floats, flags: Flags | None
    ) -> kernels.Draw:
        """What `kernels.draw` gives, when the gate is closed."""
        reserve = self.reserve = self.reserve or Reserve(len(self.arms))
        shares = reserve.shares(leader, flags)
        arm, probability, share, number = kernels.draw_from(shares, scalars, timeline.clocks, timeline.queue, allowed)
        reserve.count_decision(number)
        return arm, probability, share, number

    def measure(self, leader: Leader, scalars: Any, timeline: Timeline) -> Measured:
        """The estimated regret against the arm played most of late, and the budgets that bound it.

        The estimates against arms that are seldom played are mostly noise, so their greatest would say little.
        """
        state, bandit = self.states[0], scalars[0]
        arm = int((self.arms["count"] + self.arms["past_information"]).argmax())
        pending = bandit.issued - bandit.heard - timeline.clock.dropped
        leaders = [leader, self.reserve.second] if self.reserve else []
        pending -= sum(self.reserve.unheard) if self.reserve else 0
        # The gate counts each pending decision at its worst, which is 1 on average.
        regret = float(state.common_regret + self.arms[arm].own_regret - pending)
        penalty = float(kernels.budget(self.states, bandit.issued))
        stability = max(regret - penalty, 0.0)  # only under a discount
        for each in leaders:
            measured = each.measure()
            regret += float(each.state.own_loss - each.table[LOSSES, arm])
            penalty, stability = penalty + measured.penalty, stability + measured.stability
        return Measured(regret, penalty, stability, 0.0, 0.0)
