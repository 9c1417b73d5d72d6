"""The raw calls to BLAS and LAPACK, and the checks that come before any pointer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparse_gp_sklearn._execution.blas import INFO, call

N, K, M = 5, 3, 4


def cases(batch):
    """For each routine, its arguments, the last array's expected value, and the part to compare."""
    rng = np.random.default_rng(0)
    A, B, C, x = (rng.normal(size=(*batch, *shape)) for shape in [(N, K), (K, M), (N, M), (N, 1)])
    S = A @ A.mT + np.eye(N)
    L, Bt, whole = np.linalg.cholesky(S), B.mT.copy(), np.asarray
    packed = S[..., None, *np.tril_indices(N)].copy()
    return [
        (["gemm", b"N", b"N", M, N, K, 2.0, B, M, A, K, 1.0, C.copy(), M], C + 2 * A @ B, whole),
        (["gemm", b"T", b"N", M, N, K, 2.0, Bt, K, A, K, 1.0, C.copy(), M], C + 2 * A @ B, whole),
        (["syrk", b"U", b"T", N, K, -1.0, A, K, 1.0, S.copy(), N], S - A @ A.mT, np.tril),
        (["trsv", b"U", b"T", b"N", N, L, N, x.copy(), 1], np.linalg.solve(L, x), whole),
        (["trsm", b"R", b"U", b"N", b"N", M, N, 1.0, L, N, L @ C, M], C, whole),
        (["trmm", b"L", b"U", b"N", b"N", N, K, 1.0, L, N, A.mT.copy(), N], A.mT @ L, whole),
        (["potrf", b"U", N, S.copy(), N, INFO], L, np.tril),
        (["trttp", b"U", N, S, N, 0 * packed, INFO], packed, whole),
        (["tpttr", b"U", N, packed, 0 * S, N, INFO], S, np.tril),
        (["lauum", b"U", N, L.copy(), N, INFO], L.mT @ L, np.tril),
    ]


def places(arguments, kind):
    return [i for i, argument in enumerate(arguments) if isinstance(argument, kind)]


@pytest.mark.parametrize("batch", [(), (0,), (1,), (3,)])
def test_each_routine_agrees_with_numpy(batch):
    for arguments, expected, part in cases(batch):
        call(*arguments)
        out = arguments[places(arguments, np.ndarray)[-1]]
        assert_allclose(part(out), part(expected), atol=1e-12, err_msg=arguments[0])


def test_each_routine_works_in_float32():
    for arguments, expected, part in cases((3,)):
        single = [a.astype(np.float32) if isinstance(a, np.ndarray) else a for a in arguments]
        call(*single)
        out = single[places(single, np.ndarray)[-1]]
        assert_allclose(part(out), part(expected), atol=1e-5, err_msg=arguments[0])


def test_one_matrix_serves_a_batch():
    A, B, C = np.arange(24.0).reshape(2, 4, 3), np.ones((3, 2)), np.zeros((2, 4, 2))
    call("gemm", b"N", b"N", 2, 4, 3, 1.0, B, 2, A, 3, 1.0, C, 2)
    assert_array_equal(C, A @ B)


def refused(arguments, place, value, error, message):
    out = arguments[places(arguments, np.ndarray)[-1]]
    before = out.copy()
    with pytest.raises(error, match=message):
        call(*arguments[:place], value, *arguments[place + 1 :])
    assert_array_equal(out, before)


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda A: A.astype(np.float16), TypeError, "float64"),
        (lambda A: A.astype(A.dtype.newbyteorder()), TypeError, "float64"),
        (lambda A: A[::-1], TypeError, "contiguous"),
        (lambda A: A.tolist(), TypeError, "arrays"),
        (lambda A: A[:, 1:].copy(), ValueError, "shape"),
        (lambda A: A[None], ValueError, "shape"),
        (np.ravel, ValueError, "shape"),
    ],
)
def test_any_wrong_array_is_refused(spoil, error, message):
    for arguments, _, _ in cases((3,)):
        for place in places(arguments, np.ndarray):
            refused(arguments, place, spoil(arguments[place]), error, message)


def test_mixed_precisions_are_refused():
    for arguments, _, _ in cases((3,)):
        for place in places(arguments, np.ndarray)[:-1]:
            refused(arguments, place, arguments[place].astype(np.float32), TypeError, "all float")


def test_any_wrong_size_or_stride_is_refused():
    for arguments, _, _ in cases(()):
        for place in places(arguments, int):
            refused(arguments, place, arguments[place] + 1, ValueError, "shape")


def test_unequal_batches_and_a_read_only_result_are_refused():
    for arguments, _, _ in cases((3,)):
        *inputs, last = places(arguments, np.ndarray)
        frozen = arguments[last].copy()
        frozen.flags.writeable = False
        refused(arguments, last, frozen, ValueError, "read-only")
        for place in inputs:
            refused(arguments, place, arguments[place][:1], ValueError, "batches")
            refused(arguments, last, arguments[last][0], ValueError, "batches")


def test_a_lapack_failure_is_numpys_error():
    with pytest.raises(np.linalg.LinAlgError, match="potrf"):
        call("potrf", b"U", 2, np.stack([np.eye(2), -np.eye(2)]), 2, INFO)
