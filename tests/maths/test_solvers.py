"""The solvers against NumPy's dense solve."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sb3_pg_extras.maths.solvers import conjugate_gradients, ridge_regression, solve_matrix_free
from tests.maths.support import streams


@given(streams, st.integers(1, 6), st.sampled_from([1e-12, 1, 1e12]))
def test_the_iterative_solvers_solve(rng, n, scale):
    root, target = rng.normal(size=(n, n)), scale * rng.normal(size=n)
    for solve, matrix in [(conjugate_gradients, root @ root.T), (solve_matrix_free, root - root.T)]:
        expected = np.linalg.solve(matrix + np.eye(n), target)
        # Conjugate gradients stop at a residual of a thousandth, and no singular value here is below 1.
        assert np.linalg.norm(solve(matrix.dot, target, 1.0, 20) - expected) <= 1e-3 * np.linalg.norm(target)


@given(streams, st.integers(2, 8), st.integers(1, 8), st.floats(0.01, 2))
def test_ridge_regression_is_the_same_in_either_form(rng, n, p, ridge):
    rows, targets = rng.normal(size=(n, p)), rng.normal(size=n)
    expected = np.linalg.solve(rows.T @ rows + ridge * np.sum(rows**2) / n * np.eye(p), rows.T @ targets)
    np.testing.assert_allclose(ridge_regression(rows, targets, ridge), expected, atol=1e-9)
