import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from convex_parts import Disc, constraints_of, small_domains

import hedgerow as hr
from hedgerow.domains.convex import as_region
from hedgerow.domains.solver import TOLERANCE, minimise, quadratic


@pytest.mark.parametrize("domain", small_domains(4), ids=repr)
def test_projection_minimiser_and_diameter_meet_their_definitions(domain):
    generator = np.random.default_rng(0)
    points = generator.normal(size=(200, 4)) * 10.0 ** generator.uniform(-2, 2, (200, 1))
    inside = np.array([domain.project(point) for point in points])
    corners = np.array([domain.minimise(point) for point in points])
    known = np.vstack((inside, corners))
    limits = constraints_of(domain)
    for point, nearest, corner in zip(points, inside, corners, strict=True):
        assert ((known - nearest) @ (point - nearest)).max() < 1e-9
        assert corner @ point <= (known @ point).min() + 1e-9
        for constraint in limits.get("constraints", ()):
            assert constraint["fun"](nearest) > -1e-12
            assert constraint["type"] == "ineq" or constraint["fun"](nearest) < 1e-12
    assert (domain.limits[0] <= known).all() and (known <= domain.limits[1]).all()
    widest = np.linalg.norm(known[:, None] - known, axis=2).max()
    assert 0.98 * domain.diameter < widest <= domain.diameter + 1e-12
    np.testing.assert_allclose(domain.extremes(points)[:, 0], (points * corners).sum(axis=1), atol=1e-12)


@pytest.mark.parametrize("size", [1e-200, 1e99])
def test_extreme_directions_stay_in_the_domain(size):
    np.testing.assert_allclose(hr.Ball(2).minimise([3 * size, 4 * size]), [-0.6, -0.8])
    np.testing.assert_array_equal(hr.Simplex(3).minimise([size, -size, -size]), [0, 0.5, 0.5])
    assert hr.Simplex(3).project([size, size, -size]).sum() == pytest.approx(1)


@pytest.mark.parametrize("seed", range(40))
def test_quadratics_converge_whatever_their_rank_and_units(seed):
    generator = np.random.default_rng(seed)
    for dim in (1, 2, 5, 12):
        for domain, _ in itertools.product(small_domains(dim), range(8)):
            rows = generator.normal(size=(generator.integers(2 * dim), dim)) * 10.0 ** generator.uniform(-4, 4, dim)
            rows[:, 0] = rows[:, -1] if generator.random() < 0.3 else rows[:, 0]
            tilt = generator.normal(size=len(rows)) @ rows * 10.0 ** generator.uniform(-3, 3)
            tilt += generator.normal(size=dim) * generator.choice([0, 1e-9, 1e-4, 1, 1e4])
            hessian, point = rows.T @ rows, domain.project(generator.normal(size=dim))
            assert quadratic.call(domain.kind, domain.limits, hessian, 0.0, tilt, point) <= TOLERANCE
            np.testing.assert_allclose(domain.project(point), point, atol=1e-12)


@pytest.mark.parametrize("domain", [*small_domains(3), Disc(3)], ids=repr)
def test_the_solver_finds_a_minimum_at_a_kink(domain):
    generator, region = np.random.default_rng(1), as_region(domain)
    rows, best = generator.normal(size=(8, 3)), (region.centre() + region.project([0.3, -0.1, 0.4])) / 2

    def objective(point):
        errors = rows @ (point - best)
        return np.abs(errors).sum(), np.sign(errors) @ rows

    np.testing.assert_allclose(minimise(objective, region, region.minimise([1, 2, 3]), 10.0), best, atol=1e-6)


def test_the_solver_says_when_it_fails():
    def wrong_gradient(point):
        return point @ point, np.array([1.0, 0.0])

    with pytest.raises(hr.ConvergenceError, match="did not converge"):
        minimise(wrong_gradient, hr.Ball(2), np.zeros(2), 1.0)


@pytest.mark.parametrize("seed", range(30))
def test_paths_are_the_cheapest_of_all_simple_paths(seed):
    generator = np.random.default_rng(seed)
    pairs = generator.integers(7, size=(16, 2))  # with loops, parallel edges and dead ends
    edges = [(0, 3), (3, 6), *map(tuple, (np.sort(pairs) if seed % 2 else pairs).tolist())]
    graph = nx.MultiDiGraph([(tail, head, item, {}) for item, (tail, head) in enumerate(edges)])
    routes = [sorted(item for *_, item in path) for path in nx.all_simple_edge_paths(graph, 0, 6)]
    paths = hr.Paths(edges, 0, 6)
    assert paths.signed_costs or seed % 2 == 0
    assert paths.size >= max(map(len, routes))
    assert not paths.same_size or {paths.size} == set(map(len, routes))
    for costs in generator.normal(size=(10, len(edges))):
        costs = costs if paths.signed_costs else np.maximum(costs, 0)
        action = paths.minimise(costs)
        assert np.flatnonzero(action).tolist() in routes
        assert action @ costs == pytest.approx(min(costs[route].sum() for route in routes))


@pytest.mark.parametrize("seed", range(10))
def test_subsets_trees_and_assignments_match_brute_force(seed):
    generator = np.random.default_rng(seed)
    costs = generator.integers(-3, 4, 12).astype(float)
    for size in (1, 5, 12):
        action = hr.Subsets(12, size).minimise(costs)
        assert (action.sum(), action @ costs) == (size, np.sort(costs)[:size].sum())
    edges = [(0, 1), (1, 2), (2, 3), (3, 4), *generator.integers(5, size=(8, 2)).tolist()]
    graph = nx.MultiGraph([(*edge, {"weight": cost}) for edge, cost in zip(edges, costs, strict=True)])
    action = hr.SpanningTrees(edges).minimise(costs)
    assert nx.is_tree(nx.MultiGraph([edges[item] for item in np.flatnonzero(action)])) and action.sum() == 4
    assert action @ costs == nx.minimum_spanning_tree(graph).size("weight")
    cheapest = min(costs.reshape(3, 4)[range(3), order].sum() for order in itertools.permutations(range(4), 3))
    assert hr.Assignments(3, 4).minimise(costs) @ costs == cheapest


def test_a_graph_or_a_frame_stands_for_its_edges():
    grid = nx.grid_2d_graph(3, 3)  # its nodes are pairs, and must not be taken for edges
    costs, streets = np.arange(24.0) % 7, list(grid.to_directed().edges)
    assert hr.SpanningTrees(grid).items == 12
    for edges in (grid.to_directed(), pd.DataFrame(streets, columns=["from", "to"])):
        action = hr.Paths(edges, (0, 0), (2, 2)).minimise(costs)
        np.testing.assert_array_equal(action, hr.Paths(streets, (0, 0), (2, 2)).minimise(costs))
    with pytest.raises(ValueError, match="undirected"):
        hr.Paths(grid, (0, 0), (2, 2))


def test_a_quadratic_matches_scipy():
    generator = np.random.default_rng(3)
    rows, tilt = generator.normal(size=(9, 6)), 3 * generator.normal(size=6)
    hessian = rows.T @ rows
    for domain in small_domains(6):
        point = domain.centre()
        quadratic.call(domain.kind, domain.limits, hessian, 0.5, tilt, point)
        theirs = scipy.optimize.minimize(
            lambda w: w @ hessian @ w / 2 + w @ w / 4 + tilt @ w, domain.centre(), **constraints_of(domain)
        )
        np.testing.assert_allclose(point, theirs.x, atol=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hr.Box([0, 2], [1, 1]), r"empty: low\[1\]"),
        (lambda: hr.Box([], []), "dimension"),
        (lambda: hr.Box([0, 0], [1, np.inf]), r"high\[1\] is inf"),
        (lambda: hr.Box([0, 0], [1, 1, 1]), "shape"),
        (lambda: hr.Ball(2, radius=-1), "radius"),
        (lambda: hr.Ball(0), "dim"),
        (lambda: hr.Simplex(0), "dim"),
        (lambda: hr.Ball(2).project([np.nan, 0]), "nan"),
        (lambda: hr.Subsets(3, 4), "size"),
        (lambda: hr.Paths([("a", "b"), ("c", "b")], "a", "c"), "'c' cannot be reached"),
        (lambda: hr.Paths([("a", "b")], "a", "z"), "target 'z'"),
        (lambda: hr.Paths([("a", "b")], "a", "a"), "both 'a'"),
        (lambda: hr.Paths([], 0, 1), "edges"),
        (lambda: hr.Paths([(0, 1, 2)], 0, 1), "pairs"),
        (lambda: hr.Paths([(0, 1), (1, 2), (2, 1), (2, 3)], 0, 3).minimise([1, -1, 1, 1]), "at least 0"),
        (lambda: hr.SpanningTrees([(0, 1), (2, 3)]), "no spanning tree"),
        (lambda: hr.RegularizedLeader([0, 1]), "domain must be"),
    ],
)
def test_bad_sets_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
