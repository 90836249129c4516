"""Kernels that find the cheapest combinatorial action.

A graph is `starts` and `arcs`: node n's arcs are the rows from `starts[n]` up to `starts[n + 1]`, and each holds the
node at its other end and its item. A path runs from the first node to the last.
"""

from __future__ import annotations

import heapq
import math

import numpy as np

from hedgerow.compiled.jit import kernel
from hedgerow.support.checks import Floats, Integers

SUBSET, ACYCLIC_PATH, PATH, TREE = range(4)


@kernel
def cheapest(kind: int, size: int, starts: Integers, arcs: Integers, costs: Floats, action: Integers) -> None:
    """Set the cheapest action's items to 1 in `action`, which holds zeros."""
    if kind == SUBSET:
        _smallest(size, costs, action)
        return
    nodes = len(starts) - 1
    distances, links = np.empty(nodes), np.empty((nodes, 2), np.int64)
    if kind == ACYCLIC_PATH:
        distances[nodes - 1] = 0.0
        for node in range(nodes - 2, -1, -1):
            least, taken = math.inf, starts[node]
            for arc in range(starts[node], starts[node + 1]):
                distance = distances[arcs[arc, 0]] + costs[arcs[arc, 1]]
                taken = arc if distance < least else taken
                least = min(least, distance)
            distances[node], links[node, 0], links[node, 1] = least, arcs[taken, 0], arcs[taken, 1]
    else:
        _grow(kind, starts, arcs, costs, distances, links)
    if kind == TREE:
        for node in range(1, nodes):
            action[links[node, 1]] = 1
        return
    node, end = (0, nodes - 1) if kind == ACYCLIC_PATH else (nodes - 1, 0)
    while node != end:
        action[links[node, 1]] = 1
        node = links[node, 0]


@kernel
def _smallest(size: int, costs: Floats, action: Integers) -> None:
    kept = [(-costs[0], 0)]
    for item in range(1, len(costs)):
        if item < size or -costs[item] > kept[0][0]:
            if item >= size:
                heapq.heappop(kept)
            heapq.heappush(kept, (-costs[item], item))
    for _, item in kept:
        action[item] = 1


@kernel
def _grow(kind: int, starts: Integers, arcs: Integers, costs: Floats, keys: Floats, links: Integers) -> None:
    """Dijkstra's algorithm for a path and Prim's for a tree; they differ only in a node's key."""
    for node in range(len(keys)):
        keys[node] = math.inf
    frontier = [(0.0, 0)]
    while frontier:
        key, node = heapq.heappop(frontier)
        if kind == PATH and node == len(keys) - 1:
            return
        if keys[node] == -math.inf:
            continue
        keys[node] = -math.inf  # settled
        for arc in range(starts[node], starts[node + 1]):
            other, item = arcs[arc, 0], arcs[arc, 1]
            offer = costs[item] + (key if kind == PATH else 0.0)
            if offer < keys[other]:
                keys[other], links[other, 0], links[other, 1] = offer, node, item
                heapq.heappush(frontier, (offer, other))
