"""The search for neighbours, against all the distances."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparse_gp_sklearn._neighbors import NeighborIndex, _Product

SHAPES = {
    "normal": lambda rng, n, d: rng.normal(size=(n, d)),
    "ties": lambda rng, n, d: rng.integers(0, 2, (n, d)).astype(float),
    "offset": lambda rng, n, d: 1e9 + rng.normal(size=(n, d)),
    "far-clusters": lambda rng, n, d: rng.normal(size=(n, d)) + 1e7 * rng.integers(0, 3, (n, 1)),
    "heavy-tails": lambda rng, n, d: rng.standard_cauchy((n, d)) ** 5,
    "tiny": lambda rng, n, d: 1e-60 * rng.normal(size=(n, d)),
    "constant": lambda rng, n, d: np.ones((n, d)),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("closeness", [1e-9, 0.01, 0.1])
def test_close_queries_find_what_each_finds_alone(shape, closeness):
    rng = np.random.default_rng(0)
    points = SHAPES[shape](rng, 3000, 4)
    index, queries = _Product(points), points[0] + closeness * (points[1:40] - points[0])
    assert_array_equal(
        index.search(queries, 9)[1], [index.search(q[None], 9)[1][0] for q in queries]
    )


@pytest.mark.parametrize("search", [NeighborIndex, _Product])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(3))
def test_the_search_is_exact_and_ignores_the_batch(search, shape, seed):
    rng = np.random.default_rng(seed)
    n, d, k = [(300, 2, 300), (2500, 12, 33), (1100, 60, 1)][seed]
    points, queries = np.split(SHAPES[shape](rng, n + 20, d), [n])
    index = search(points)
    squares, numbers = index.search(queries, k)
    every = ((queries[:, None] - points) ** 2).sum(axis=-1)
    assert_allclose(squares, np.sort(every, axis=1)[:, :k], rtol=1e-13)
    assert_allclose(squares, np.take_along_axis(every, numbers, axis=1), rtol=1e-13)
    assert all(len(set(row)) == k for row in numbers)
    assert_array_equal(index.search(queries[7:8], k)[1], numbers[7:8])


@pytest.mark.parametrize("d", [1, 20])
def test_distances_that_overflow_still_name_rows(d):
    points = np.random.default_rng(0).normal(size=(600, d))
    queries = np.outer([1e20, 1e160, -1e308, np.inf] * 3, np.ones(d))
    for index in (NeighborIndex(points), NeighborIndex(np.vstack([points[1:], queries[2]]))):
        assert np.isin(index.nearest(queries, 600), np.arange(600)).all()
        assert sorted(index.order(queries)) == list(range(12))


def test_the_product_serves_many_dimensions_and_the_tree_few():
    rng = np.random.default_rng(0)
    assert _Product(rng.normal(size=(20_000, 20))).beats_a_tree()
    assert not _Product(rng.normal(size=(20_000, 2)) @ rng.normal(size=(2, 20))).beats_a_tree()
