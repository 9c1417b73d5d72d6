"""Both optimisers: they find bounded optima, and never call a failure convergence."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparse_gp_sklearn._search.optimisers import Point, Status, Stopping, lbfgs, trust_region

H = np.array([[50.0, 45.0], [45.0, 60.0]])
PEAK = np.array([4.0, -1.0])
WIDE = np.array([[-9.0, 9.0], [-9.0, 9.0]])
STOPPING = Stopping(200, 1e-9, lambda iteration, value: False)


def bowl(x):
    return Point(-0.5 * (x - PEAK) @ H @ (x - PEAK), -H @ (x - PEAK))


def search(method, objective, bounds=WIDE, stopping=STOPPING):
    if method == "lbfgs":
        return lbfgs(objective, np.zeros(2), bounds, stopping, np.ones(2), 50.0)
    return trust_region(objective, np.zeros(2), bounds, stopping, np.eye(2))


methods = pytest.mark.parametrize("method", ["lbfgs", "trust_region"])


@methods
def test_the_optimum_on_a_bound_is_found(method):
    outcome = search(method, bowl, np.array([[-9.0, 2.0], [-9.0, 9.0]]))
    assert outcome.status is Status.CONVERGED
    assert_allclose(outcome.x, [2.0, 0.5], atol=1e-4)


@methods
def test_a_failed_step_is_retried_shorter(method):
    failures = iter([False, True, False, True])
    outcome = search(method, lambda x: None if next(failures, False) else bowl(x))
    assert outcome.status is Status.CONVERGED
    assert_allclose(outcome.x, PEAK, atol=1e-3)


@pytest.mark.parametrize("wall", [-1.0, 0.0, 1.0])
@methods
def test_a_search_that_failures_block_is_not_converged(method, wall):
    outcome = search(method, lambda x: None if x[0] > wall else bowl(x))
    assert outcome.status is Status.FAILED
    assert outcome.x[0] <= max(wall, 0.0)


@methods
def test_running_out_of_iterations_is_reported(method):
    outcome = search(method, bowl, stopping=Stopping(1, 1e-9, STOPPING.report))
    assert (outcome.status, outcome.n_iter) == (Status.OUT_OF_ITERATIONS, 1)


def test_a_line_search_that_breaks_down_far_from_the_optimum_is_not_converged():
    """A slope that the values do not bear out ends L-BFGS-B abnormally."""
    outcome = search("lbfgs", lambda x: Point(-np.abs(x).sum(), bowl(x).gradient))
    assert (outcome.status, outcome.value) == (Status.FAILED, 0)


def test_a_line_search_that_rounding_ends_at_the_optimum_is_converged():
    outcome = search("lbfgs", lambda x: Point(round(bowl(x).value, 3), bowl(x).gradient))
    assert outcome.status is Status.CONVERGED
    assert_allclose(outcome.x, PEAK, atol=0.02)


def steps(unchecked, peak):
    """The outcome and the evaluations on a bowl that gives its own information."""
    seen = []

    def objective(x):
        seen.append(x)
        return Point(-0.5 * (x - peak) @ (x - peak), peak - x, np.eye(1))

    stopping = Stopping(200, 1.5, STOPPING.report, unchecked=unchecked)
    return trust_region(objective, np.zeros(1), WIDE[:1], stopping), len(seen)


def test_a_last_step_that_needs_no_check_saves_an_evaluation():
    peak = np.array([-4.0])
    (checked, more), (unchecked, fewer) = (steps(each, peak) for each in (False, True))
    assert fewer < more
    assert unchecked.status is Status.CONVERGED
    assert abs(unchecked.x - peak) <= abs(checked.x - peak)
    assert_allclose(unchecked.value, -0.5 * np.sum((unchecked.x - peak) ** 2))


def test_a_step_in_which_a_term_grows_is_always_checked():
    (checked, more), (unchecked, fewer) = (steps(u, np.array([4.0])) for u in (False, True))
    assert fewer == more
    assert unchecked.x == checked.x
