"""The default method. A forecast is made in four steps, in these modules:

1. `members`     five ways to weight the models: the median, a trusted middle, and MLpol at three scopes;
2. `correction`  a Shannon leader mixes the five, a ridge regression predicts that mixture's error, and a
                 second leader decides how much of the correction to take;
3. `shaping`     `intervals` from past errors, the range of counts and probabilities, and the order of quantiles;
4. `safety_net`  if the result has trailed the models for too long, regret matching takes over. It gives the guarantee.

`issuing` takes those steps, `yardsticks` and `learning` say what an outcome teaches,
and `kernel` is the loop over both. `constants` has every constant, and `state` all that is remembered.
`live_net` is step 4 for learners that a daily run replays.
"""
