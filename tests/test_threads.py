"""Calls from any threads leave BLAS, and the user's control of it, as they were."""

import itertools
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import ThreadpoolController

from sparse_gp_sklearn import SparseGPRegressor
from sparse_gp_sklearn._execution import blas_limit
from sparse_gp_sklearn._execution.threads import open_workers

from .support import surface

BLAS = ThreadpoolController().select(user_api="blas")
#: More threads than a small machine has cores, where two would hide a fault.
MANY = 6
process_wide = pytest.mark.skipif(
    {each.get("threading_layer") for each in BLAS.info()} != {"pthreads"},
    reason="needs a BLAS with one limit for the process",
)


def counts():
    return {each["num_threads"] for each in BLAS.info()}


def elsewhere(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.fixture
def many():
    """Under threadpoolctl 3.8 this also makes it ignore every other thread."""
    with BLAS.limit(limits=MANY):
        yield


class Call:
    """A call that stays open in a thread of its own."""

    def __init__(self):
        self._thread, self._stack = ThreadPoolExecutor(1), ExitStack()
        self.workers = self._thread.submit(self._stack.enter_context, open_workers(None)).result()

    def end(self):
        self._thread.submit(self._stack.close).result()
        self._thread.shutdown()


@process_wide
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_overlapping_calls_share_the_limit_in_any_order_of_exit(many, order):
    calls, seen = [Call() for _ in order], []
    for number in order:
        seen.append(counts())
        calls[number].end()
    assert [call.workers.count for call in calls] == [MANY] * 3
    assert (seen, counts()) == ([{1}] * 3, {MANY})


@process_wide
def test_a_crowd_of_calls_always_sees_one_thread(many):
    def visit(_):
        with open_workers(None) as workers:
            return workers.count, *counts()

    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(visit, range(400))) == {(MANY, 1)}
    assert counts() == {MANY}


@process_wide
def test_the_users_limits_work_in_any_thread_afterwards():
    def limited():
        with BLAS.limit(limits=3), open_workers(None) as workers:
            return workers.count

    before = counts()
    with open_workers(None):
        pass
    assert (elsewhere(limited), limited(), elsewhere(limited), counts()) == (3, 3, 3, before)


@process_wide
def test_a_limit_that_the_user_lifts_during_a_call_stays_lifted(many):
    with BLAS.limit(limits=3):
        call = Call()
    call.end()
    assert (call.workers.count, counts()) == (3, {MANY})


@process_wide
def test_a_failed_call_lifts_the_limit(many):
    with pytest.raises(ZeroDivisionError), open_workers(None) as workers:
        list(workers.map(lambda n: 1 / n, range(9)))
    assert counts() == {MANY}


def test_a_count_that_belongs_to_a_thread_is_lowered_in_each(monkeypatch):
    class Library(threading.local):
        count = MANY

        def swap(self, count):
            before, self.count = self.count, count
            return before

    library = Library()
    count = blas_limit.Count(lambda: library.count, library.swap, per_thread=True)
    monkeypatch.setattr(blas_limit, "_counts", lambda: [count])
    with open_workers(None) as workers:
        other = Call()
        seen = library.count, elsewhere(count.get), *workers.map(lambda _: count.get(), range(30))
    after = library.count
    other.end()
    assert seen == (1, MANY, *[1] * 30)
    assert workers.count == other.workers.count == after == MANY


def test_a_map_inside_a_map_stays_in_its_thread():
    def inner(_):
        return set(workers.map(lambda _: threading.get_ident(), range(9))) - {threading.get_ident()}

    with open_workers(MANY) as workers:
        assert list(workers.map(inner, range(2))) == [set(), set()]


def predictions(**params):
    X, y = surface(300)
    model = SparseGPRegressor(selector="kmeans", n_inducing=12, tol=0.1, random_state=0, **params)
    return model.fit(X, y).predict(X)


@process_wide
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_child_forked_during_another_threads_call_fits_and_has_its_threads(many):
    def child():
        assert counts() == {MANY}
        assert_array_equal(predictions(), expected)
        assert counts() == {MANY}

    expected, call = predictions(n_jobs=1), Call()
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    call.end()
    process.join(120)
    assert (process.exitcode, counts()) == (0, {MANY})
