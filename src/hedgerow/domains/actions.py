"""Sets of 0/1 vectors that are too many to list, each with a fast way to find its cheapest member."""

from __future__ import annotations

import abc
import graphlib
from collections.abc import Callable, Hashable, Iterable
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.compiled.direct import Direct
from hedgerow.domains import search
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Coded, Fields
from hedgerow.support.checks import Floats, Integers, as_count, as_floats, require_finite

MOST_ITEMS = 10_000_000
Edges: TypeAlias = Iterable[tuple[Hashable, Hashable]]

_cheapest = Direct(search.cheapest)


class ActionSet(Storable, abc.ABC):
    """What `Combinatorial` chooses from."""

    items: int
    """The length of an action."""
    size: int
    """At least the number of ones in any action."""
    same_size: bool = True
    """Whether every action has exactly `size` ones."""
    signed_costs: bool = True
    """Whether the minimiser is exact for negative costs too."""

    _saved: ClassVar[Fields] = {
        "items": "items",
        "size": "size",
        "same_size": "same_size",
        "signed_costs": "signed_costs",
    }

    def minimise(self, costs: ArrayLike) -> Integers:
        """The action with the least total cost."""
        costs = require_finite(as_floats(costs, "costs", (self.items,)), "costs")
        if not self.signed_costs and costs.min() < 0:
            raise ValueError(f"costs[{costs.argmin()}] is {costs.min():g}; these actions need costs of at least 0")
        return self.cheapest(costs)

    @abc.abstractmethod
    def cheapest(self, costs: Floats) -> Integers:
        """`minimise`, for costs that are known to be valid."""


class CompiledActions(ActionSet):
    """A built-in set, which kernels search by its `kind`, `starts` and `arcs`."""

    kind: int
    starts: Integers
    arcs: Integers

    _saved: ClassVar[Fields] = {
        "starts": "starts",
        "arcs": "arcs",
        "kind": Coded(
            "kind", subset=search.SUBSET, acyclic_path=search.ACYCLIC_PATH, path=search.PATH, tree=search.TREE
        ),
    }

    def cheapest(self, costs: Floats) -> Integers:
        action = np.zeros(self.items, np.int64)
        costs = as_floats(costs, "costs", (self.items,))
        _cheapest.call(self.kind, self.size, self.starts, self.arcs, costs, action)
        return action

    def _link(self, nodes: int, tails: Integers, heads: Integers, items: Integers) -> None:
        order = np.argsort(tails, kind="stable")
        self.starts = np.searchsorted(tails[order], np.arange(nodes + 1)).astype(np.int64)
        self.arcs = np.column_stack((heads[order], items[order])).astype(np.int64)


class Subsets(CompiledActions):
    """Every way to take exactly `size` of `items`.

    >>> Subsets(4, 2).minimise([3, 1, 4, 1])
    array([0, 1, 0, 1])
    """

    def __init__(self, items: int, size: int) -> None:
        self.items = as_count(items, "items", most=MOST_ITEMS)
        self.size = as_count(size, "size", most=self.items)
        self.kind, self.starts, self.arcs = search.SUBSET, np.zeros(1, np.int64), np.zeros((0, 2), np.int64)

    def __repr__(self) -> str:
        return f"Subsets({self.items}, {self.size})"


class Paths(CompiledActions):
    """Every path from `source` to `target` that visits no node twice. Item i is the i-th (tail, head) edge.

    Edges are directed, so list a two-way street twice. Where the routes contain a cycle, costs must not be negative.

    >>> Paths([("a", "b"), ("b", "c"), ("a", "c")], "a", "c").minimise([1, 1, 3])
    array([1, 1, 0])
    """

    def __init__(self, edges: Edges, source: Hashable, target: Hashable) -> None:
        if hasattr(edges, "is_directed") and not edges.is_directed():
            raise ValueError("the graph is undirected; give graph.to_directed(), whose edges are then the items")
        numbers, tails, heads = _number(edges)
        for role, node in (("source", source), ("target", target)):
            if not isinstance(node, Hashable) or node not in numbers:
                raise ValueError(f"the {role} {node!r} is not an end of any edge")
        first, last = numbers[source], numbers[target]
        if first == last:
            raise ValueError(f"the source and the target are both {source!r}")
        usable = np.flatnonzero((heads != first) & (tails != last) & (tails != heads))
        reached = _reached(len(numbers), tails[usable], heads[usable], first)
        if last not in reached:
            raise ValueError(f"the target {target!r} cannot be reached from {source!r}; edges run from tail to head")
        between = np.intersect1d(reached, _reached(len(numbers), heads[usable], tails[usable], last))
        usable = usable[np.isin(tails[usable], between) & np.isin(heads[usable], between)]
        self.items = len(tails)
        order = self._measure(tails[usable], heads[usable], last)
        if order is None:
            order = [first, *np.setdiff1d(between, [first, last]), last]
            self.kind, self.size, self.same_size, self.signed_costs = search.PATH, len(order) - 1, False, False
        rank = np.zeros(len(numbers), np.int64)
        rank[order] = np.arange(len(order))
        self._link(len(order), rank[tails[usable]], rank[heads[usable]], usable)

    def _measure(self, tails: Integers, heads: Integers, last: int) -> list[int] | None:
        """Order the nodes along the edges and count the edges of the paths, unless there is a cycle."""
        before: dict[int, list[int]] = {}
        for tail, head in zip(tails.tolist(), heads.tolist(), strict=True):
            before.setdefault(head, []).append(tail)
        try:
            order = list(graphlib.TopologicalSorter(before).static_order())
        except graphlib.CycleError:
            return None
        fewest, most = {order[0]: 0}, {order[0]: 0}
        for node in order[1:]:
            fewest[node] = 1 + min(fewest[tail] for tail in before[node])
            most[node] = 1 + max(most[tail] for tail in before[node])
        self.kind, self.size, self.same_size = search.ACYCLIC_PATH, most[last], fewest[last] == most[last]
        return order

    def __repr__(self) -> str:
        return f"Paths(<{self.items:,} edges, {'acyclic' if self.signed_costs else 'with cycles'}>)"


class SpanningTrees(CompiledActions):
    """Every tree that joins all the nodes of an undirected graph. Item i is the i-th edge.

    >>> SpanningTrees([(0, 1), (1, 2), (0, 2)]).minimise([1, 5, 2])
    array([1, 0, 1])
    """

    def __init__(self, edges: Edges) -> None:
        numbers, left, right = _number(edges)
        tails, heads = np.concatenate((left, right)), np.concatenate((right, left))
        names = list(numbers)
        if len(apart := np.setdiff1d(np.arange(len(names)), _reached(len(names), tails, heads, 0))):
            raise ValueError(f"the graph has no spanning tree: nothing joins {names[0]!r} to {names[apart[0]]!r}")
        self.kind, self.items = search.TREE, len(left)
        self.size = as_count(len(names), "the number of nodes", least=2) - 1
        self._link(len(names), tails, heads, np.tile(np.arange(self.items), 2))

    def __repr__(self) -> str:
        return f"SpanningTrees(<{self.items:,} edges>)"


class Assignments(ActionSet):
    """Every way to pair rows with columns until one side runs out. Item r × columns + c pairs row r with column c.

    >>> Assignments(2).minimise([4, 1, 2, 9])
    array([0, 1, 1, 0])
    """

    _saved: ClassVar[Fields] = {"rows": "rows", "columns": "columns"}

    def __init__(self, rows: int, columns: int | None = None) -> None:
        self.rows = as_count(rows, "rows")
        self.columns = self.rows if columns is None else as_count(columns, "columns")
        self.items = as_count(self.rows * self.columns, "rows × columns", most=MOST_ITEMS)
        self.size = min(self.rows, self.columns)

    def cheapest(self, costs: Floats) -> Integers:
        from scipy.optimize import linear_sum_assignment  # slow to import, and only this class needs it

        action = np.zeros((self.rows, self.columns), np.int64)
        action[linear_sum_assignment(costs.reshape(action.shape))] = 1
        return action.ravel()

    def __repr__(self) -> str:
        return f"Assignments({self.rows}, {self.columns})"


class Actions(ActionSet):
    """Your own set: `minimiser(costs)` returns the cheapest 0/1 vector of length `items`, with at most `size` ones.

    It must be exact, for negative costs too unless `signed_costs=False`. Pass `same_size=True` if every action has
    exactly `size` ones, and `valid` to have each action checked by a function of yours.

    >>> Actions(lambda costs: costs < 0, items=3, size=3).minimise([-1, 2, -3])
    array([1, 0, 1])
    """

    _saved: ClassVar[Fields] = {"minimiser": "minimiser", "valid": "valid"}

    def __init__(
        self, minimiser: Callable[[Floats], ArrayLike], items: int, size: int, *, same_size: bool = False,
        signed_costs: bool = True, valid: Callable[[Integers], bool] | None = None,
    ) -> None:  # fmt: skip
        if not callable(minimiser) or not (valid is None or callable(valid)):
            raise ValueError("minimiser and valid must be functions")
        self.minimiser, self.valid = minimiser, valid
        self.items = as_count(items, "items", most=MOST_ITEMS)
        self.size = as_count(size, "size", most=self.items)
        self.same_size, self.signed_costs = bool(same_size), bool(signed_costs)

    def cheapest(self, costs: Floats) -> Integers:
        answer = as_floats(self.minimiser(costs.copy()), "the minimiser's action", (self.items,))
        if (invalid := (answer != 0) & (answer != 1)).any():
            item = invalid.argmax()
            raise ValueError(f"the minimiser returned an invalid action: entry {item} is {answer[item]:g}, not 0 or 1")
        action, ones = answer.astype(np.int64), np.count_nonzero(answer)
        if ones > self.size or (self.same_size and ones < self.size):
            raise ValueError(f"the minimiser returned an invalid action: it has {ones} ones, and size is {self.size}")
        if self.valid is not None and not self.valid(action.copy()):
            raise ValueError(f"the minimiser returned an invalid action: items {np.flatnonzero(action).tolist()}")
        return action

    def __repr__(self) -> str:
        return f"Actions({self.minimiser!r}, {self.items}, {self.size})"


def _number(edges: Any) -> tuple[dict[Hashable, int], Integers, Integers]:
    """A number for each node, and each edge's two ends by number."""
    if hasattr(edges, "is_directed"):  # iterating over a NetworkX graph gives its nodes, which may be pairs too
        edges = edges.edges()
    elif hasattr(edges, "columns"):
        edges = zip(*(edges[column] for column in edges.columns), strict=True)
    numbers: dict[Hashable, int] = {}
    try:
        ends = [[numbers.setdefault(node, len(numbers)) for node in (tail, head)] for tail, head in edges]
    except (TypeError, ValueError) as error:
        raise ValueError(f"edges must be a list of (tail, head) pairs of nodes: {error}") from None
    as_count(len(ends), "the number of edges", most=MOST_ITEMS)
    tails, heads = np.array(ends, np.int64).T
    return numbers, tails, heads


def _reached(nodes: int, tails: Integers, heads: Integers, start: int) -> Any:
    from scipy.sparse import csgraph, csr_array  # slow to import, and only graphs need it

    graph = csr_array((np.ones(len(tails)), (tails, heads)), shape=(nodes, nodes))
    return csgraph.breadth_first_order(graph, start, return_predecessors=False)
