"""Linear solves."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres, lsqr

from sb3_pg_extras.maths import Array, Product

# Up to this many unknowns a regression is solved directly. That takes size³ operations, so larger ones iterate.
_FEW_UNKNOWNS = 128


def _unit_conjugate_gradients(product: Product, target: Any, damping: float, max_steps: int) -> Any:
    """Solve ``(A + damping · I) x = target`` from x = 0, for a symmetric A and a target of length 1.

    It stops once the residual is a thousandth of the target, and at curvature that is not positive. SciPy's solver
    lacks the second stop, which a Fisher matrix needs: it is singular, and rounding can make it indefinite.
    It uses only arithmetic, so the vectors may be tensors on a GPU.
    """
    solution = 0 * target
    residual = direction = target
    squared = 1.0
    for _ in range(max_steps):
        image = product(direction) + damping * direction
        curvature = direction @ image
        if not 0 < curvature < np.inf:
            break
        solution += squared / curvature * direction
        residual = residual - squared / curvature * image
        previous, squared = squared, residual @ residual
        if squared < 1e-6:
            break
        direction = residual + squared / previous * direction
    return solution


def conjugate_gradients(
    product: Product, target: Array, damping: float, max_steps: int, convert: Callable[[Array], Any] = np.asarray
) -> Array:
    """The same for any target, and zero for one that is not finite.

    :param convert: makes the kind of vector that ``product`` is quickest with
    """
    size = np.linalg.norm(target)
    if not 0 < size < np.inf:
        return np.zeros(len(target))
    solution = _unit_conjugate_gradients(product, convert(target / size), damping, max_steps)
    return size * np.asarray(solution.cpu() if hasattr(solution, "cpu") else solution, dtype=float)


def solve_matrix_free(product: Product, target: Array, damping: float, max_steps: int) -> Array:
    """``(A + damping · I)⁻¹ target`` by GMRES, for an A that need not be symmetric."""
    size = np.linalg.norm(target)
    if not 0 < size < np.inf:
        return np.zeros(len(target))
    matrix = LinearOperator((len(target),) * 2, matvec=lambda x: product(x) + damping * x, dtype=np.float64)
    return size * gmres(matrix, target / size, rtol=1e-6, restart=max_steps, maxiter=1)[0]


def ridge_regression(rows: Array, targets: Array, relative_ridge: float) -> Array:
    """``(X'X + κI)⁻¹ X'y`` with κ = ``relative_ridge`` times the mean squared row; zero if X is.

    With fewer rows than columns it solves the equal, smaller system ``X'(XX' + κI)⁻¹ y``.
    """
    rows = np.asarray(rows, dtype=np.float64)
    ridge = relative_ridge * np.vdot(rows, rows) / len(rows)
    if min(rows.shape) > _FEW_UNKNOWNS:
        return lsqr(rows, targets, damp=np.sqrt(ridge), atol=1e-8, btol=1e-8, iter_lim=4 * min(rows.shape))[0]
    dual = len(rows) < rows.shape[1]
    gram = rows @ rows.T if dual else rows.T @ rows
    # Least squares, since with no ridge the matrix may be singular.
    solved = np.linalg.lstsq(gram + ridge * np.eye(len(gram)), targets if dual else targets @ rows, rcond=1e-12)[0]
    return solved @ rows if dual else solved
