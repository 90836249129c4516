"""Choose a route across a simulated town each day, while the congestion changes."""

import itertools

import numpy as np

import hedgerow as hr

SIDE, DAYS = 6, 3000
generator = np.random.default_rng(0)

# One-way streets run east and south. Add the reverse pairs to make them two-way.
corners = list(itertools.product(range(SIDE), repeat=2))
streets = [(a, b) for a in corners for b in ((a[0] + 1, a[1]), (a[0], a[1] + 1)) if b in corners]
routes = hr.Paths(streets, source=corners[0], target=corners[-1])
driver = hr.Combinatorial(routes, seed=0)

free_flow = generator.uniform(2, 4, len(streets))  # minutes
by_the_map = routes.minimise(free_flow)
driven = by_map_total = 0.0
for day in range(DAYS):
    route = driver.choose()
    if day % 100 == 0:  # the roadworks move
        works = generator.random(len(streets)) < 0.1
    # Everyone else follows the map, so its streets jam the most.
    minutes = free_flow + 4 * works + generator.exponential(0.5 + 2 * by_the_map)
    driven += driver.update(minutes)
    by_map_total += by_the_map @ minutes

print("Last route:", *(streets[street][0] for street in np.flatnonzero(route)), corners[-1])
print(f"Minutes a day: {driven / DAYS:.1f}, against {by_map_total / DAYS:.1f} by the map\n")
print(driver.certificate())
