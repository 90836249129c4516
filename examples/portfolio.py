"""Rebalance a portfolio each day in a simulated market, with no trading costs.

A day's loss is minus the logarithm of that day's growth. So regret is the logarithm of how many times richer the
best constant mix in hindsight ends up, and the certificate bounds it.
"""

import numpy as np

import hedgerow as hr

ASSETS, DAYS = ["cash", "bonds", "shares", "miners", "airlines"], 5000
generator = np.random.default_rng(0)
drift, volatility = np.array([0, 1, 4, 1, -4]) * 1e-4, np.array([0, 3, 10, 25, 20]) * 1e-3
price_ratios = np.exp(drift + volatility * generator.normal(size=(DAYS, len(ASSETS))))

investor = hr.RegularizedLeader(hr.Simplex(len(ASSETS)), regularizer="shannon")
wealth = 1.0
for ratios in price_ratios:
    growth = investor.choose() @ ratios
    wealth *= growth
    investor.update(-ratios / growth)  # the gradient of the day's loss

print("Last mix:", ", ".join(f"{name} {share:.0%}" for name, share in zip(ASSETS, investor.choose(), strict=True)))
print(f"Wealth: {wealth:.2f}; equal shares: {price_ratios.mean(axis=1).prod():.2f}", end="; ")
print(f"best single asset: {price_ratios.prod(axis=0).max():.2f}\n")
print(investor.certificate())
