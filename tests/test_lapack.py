"""The calls of BLAS and LAPACK that give up the interpreter's lock, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesaq.algebra import lapack

LAYOUTS = {
    "by rows": np.ascontiguousarray,
    "by columns": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=0)[::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
}
layouts = st.sampled_from(sorted(LAYOUTS)).map(LAYOUTS.get)
dtypes = st.sampled_from([np.float32, np.float64])


def covariance(size):
    x = np.random.default_rng(size).normal(size=(size, size))
    return x @ x.T / max(size, 1) + np.eye(size)


def assert_near(found, expected, dtype):
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, atol=500 * np.finfo(dtype).eps, rtol=0)


@given(st.integers(0, 70), layouts, dtypes)
def test_factors_are_those_of_numpy(size, layout, dtype):
    whole = covariance(size)
    lower, root = layout(np.tril(whole).astype(dtype)), np.linalg.cholesky(whole)
    assert_near(lapack.cholesky(layout(whole.astype(dtype))), root, dtype)
    assert_near(lapack.cholesky(lower), root, dtype)
    assert_near(lapack.invert_lower(layout(root.astype(dtype))), np.linalg.inv(root), dtype)
    values, vectors = lapack.eigh(lower)
    assert_near(values, np.linalg.eigvalsh(whole), dtype)
    assert_near(vectors * values @ vectors.T, whole, dtype)
    assert_near(lower, np.tril(whole), dtype)


@given(
    st.integers(0, 70),
    st.sampled_from([(), (0,), (1,), (9,)]),
    st.tuples(layouts, layouts),
    st.tuples(dtypes, dtypes),
    st.booleans(),
)
def test_triangular_products_and_solves_are_those_of_numpy(size, width, ways, types, transposed):
    root = ways[0](np.linalg.cholesky(covariance(size)).astype(types[0]))
    right = ways[1](np.random.default_rng(1).normal(size=(size, *width)).astype(types[1]))
    matrix, kept = (root.T if transposed else root).astype(float), right.astype(float)
    dtype = np.result_type(*types)
    assert_near(lapack.times_lower(root, right, transposed), matrix @ kept, dtype)
    assert_near(lapack.solve_lower(root, right, transposed), np.linalg.solve(matrix, kept), dtype)
    np.testing.assert_array_equal(right, kept)


@given(st.integers(1, 70), layouts, dtypes)
def test_a_tridiagonal_solve_is_that_of_numpy(size, layout, dtype):
    rng = np.random.default_rng(size)
    pivots, ratios = rng.uniform(1, 2, size), rng.uniform(-0.5, 0.5, size - 1)
    unit, right = np.eye(size) + np.diag(ratios, -1), rng.normal(size=(size, 3))
    found = lapack.solve_tridiagonal(layout(pivots.astype(dtype)), ratios, layout(right))
    assert_near(found, np.linalg.solve(unit * pivots @ unit.T, right), dtype)


def test_a_matrix_without_a_factor_gives_nan():
    assert np.isnan(lapack.cholesky(np.array([[1, 2], [2, 1]]))).all()
    assert np.isnan(lapack.invert_lower(np.diag([1.0, 0.0]))).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda: lapack.cholesky(np.ones((3, 2))),
        lambda: lapack.solve_lower(np.eye(3), np.ones(2)),
        lambda: lapack.times_lower(np.ones((3, 2)), np.ones(3)),
        lambda: lapack.solve_tridiagonal(np.ones(3), np.ones(1), np.ones(3)),
    ],
)
def test_shapes_that_do_not_fit_never_reach_fortran(call):
    with pytest.raises(ValueError, match="shape"):
        call()
