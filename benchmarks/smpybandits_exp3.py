"""Print the microseconds that SMPyBandits' Exp3 takes for a round at 10 arms. It needs a SciPy of its own."""

import numpy as np
from harness import race
from SMPyBandits.Policies import Exp3

rewards = (np.random.default_rng(0).random((5000, 10)) > [0.4] + [0.5] * 9).astype(float).tolist()


def play() -> None:
    policy = Exp3(10)
    policy.startGame()
    for row in rewards:
        arm = policy.choice()
        policy.getReward(arm, row[arm])


print(race(play, rounds=len(rewards))[0])
