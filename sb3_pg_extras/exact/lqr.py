"""The linear-quadratic regulator, solved exactly for a linear-Gaussian policy."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag, solve_discrete_are, solve_discrete_lyapunov

from sb3_pg_extras.exact.checks import as_array, as_semidefinite, check_count, check_gamma


@dataclass(frozen=True)
class LQROptimum:
    """
    The best gain of a regulator.

    :param gain: Shape (m, n), or (horizon, m, n) since it then depends on the step
    :param objective: Its expected return
    """

    gain: np.ndarray
    objective: float


class LQR:
    """
    A regulator with n state and m action dimensions: ``x' = A x + B a + noise``, for a reward ``−(xᵀQx + aᵀRa)``.

    The policy is ``a ~ N(gain @ x, diag(exp(log_std))²)``. Gradients are flat: the gain row by row, then ``log_std``.
    The methods share these arguments:

    - ``gain``: shape (m, n).
    - ``log_std``: a number or shape (m,); ``-inf`` is a deterministic policy.
    - ``horizon``: the number of steps in an episode, or None for no limit.
    - ``bootstrap``: what follows the horizon. False is nothing, True is the policy's own infinite-horizon value,
      and a matrix P of shape (n, n) is a critic ``−xᵀPx``.
    - ``discount_scores``: whether step t has the weight γ^t, as it does in the gradient of the objective.

    Inside, K is the gain, ``−xᵀPx − c`` a value function and X a second moment of the state.

    :param A: State dynamics, of shape (n, n)
    :param B: Effect of the action, of shape (n, m)
    :param Q: State cost, of shape (n, n)
    :param R: Action cost, of shape (m, m)
    :param noise_covariance: Covariance of the zero-mean Gaussian noise, of shape (n, n)
    :param start_covariance: Covariance of the zero-mean Gaussian first state, of shape (n, n)
    :param gamma: Discount factor
    """

    def __init__(
        self,
        A: ArrayLike,
        B: ArrayLike,
        Q: ArrayLike,
        R: ArrayLike,
        noise_covariance: ArrayLike,
        start_covariance: ArrayLike,
        gamma: float,
    ) -> None:
        self.B = as_array("B", B, ("state dimensions", "action dimensions"))
        self.state_dim, self.action_dim = self.B.shape
        self.A = as_array("A", A, (self.state_dim, self.state_dim))
        self.Q = as_semidefinite("Q", Q, self.state_dim)
        self.R = as_semidefinite("R", R, self.action_dim)
        self.noise_covariance = as_semidefinite("noise_covariance", noise_covariance, self.state_dim)
        self.start_covariance = as_semidefinite("start_covariance", start_covariance, self.state_dim)
        self.gamma = check_gamma(gamma)

    def with_gamma(self, gamma: float) -> "LQR":
        """The same problem under another discount factor."""
        return LQR(self.A, self.B, self.Q, self.R, self.noise_covariance, self.start_covariance, gamma)

    def is_stable(self, gain: ArrayLike) -> bool:
        """Whether discounting outpaces the growth of the state, so that the infinite-horizon return is finite."""
        closed_loop = self.A + self.B @ self._gain(gain)
        return bool(np.sqrt(self.gamma) * np.abs(np.linalg.eigvals(closed_loop)).max() < 1)

    def cost_matrix(self, gain: ArrayLike, *, horizon: int | None = None) -> np.ndarray:
        """The matrix P of the value ``−xᵀPx − c`` at step 0, of shape (n, n)."""
        return self._cost_to_go(self._gain(gain), np.zeros(self.action_dim), horizon)[0][0]

    def value(
        self, gain: ArrayLike, log_std: ArrayLike, states: ArrayLike, *, horizon: int | None = None
    ) -> np.ndarray:
        """The expected return at step 0 from each of ``states`` (k, n), of shape (k,)."""
        P, c = self._cost_to_go(self._gain(gain), self._variance(log_std), horizon)
        return -_quadratic(as_array("states", states, ("k", self.state_dim)), P[0]) - c[0]

    def q_values(
        self, gain: ArrayLike, log_std: ArrayLike, states: ArrayLike, actions: ArrayLike, *, horizon: int | None = None
    ) -> np.ndarray:
        """The expected return at step 0 after each of ``states`` (k, n) and ``actions`` (k, m), of shape (k,)."""
        x = as_array("states", states, ("k", self.state_dim))
        a = as_array("actions", actions, (len(x), self.action_dim))
        P, c = self._cost_to_go(self._gain(gain), self._variance(log_std), horizon)
        later = _quadratic(x @ self.A.T + a @ self.B.T, P[1]) + np.trace(P[1] @ self.noise_covariance) + c[1]
        return -_quadratic(x, self.Q) - _quadratic(a, self.R) - self.gamma * later

    def advantage(
        self, gain: ArrayLike, log_std: ArrayLike, states: ArrayLike, actions: ArrayLike, *, horizon: int | None = None
    ) -> np.ndarray:
        """``Q − V`` at step 0, of shape (k,)."""
        value = self.value(gain, log_std, states, horizon=horizon)
        return self.q_values(gain, log_std, states, actions, horizon=horizon) - value

    def objective(self, gain: ArrayLike, log_std: ArrayLike, *, horizon: int | None = None) -> float:
        """The expected discounted return of an episode; ``-inf`` for an unstable gain with no horizon."""
        K, variance = self._gain(gain), self._variance(log_std)
        if horizon is None and self.gamma < 1 and not self.is_stable(K):
            return -np.inf
        P, c = self._cost_to_go(K, variance, horizon)
        return float(-np.trace(P[0] @ self.start_covariance) - c[0])

    def occupancy(
        self, gain: ArrayLike, log_std: ArrayLike, *, horizon: int | None = None, discount_scores: bool = True
    ) -> np.ndarray:
        """``E[Σ_t γ^t x_t x_tᵀ]``, of shape (n, n): all that the objective uses of the state distribution."""
        return self._moments(self._gain(gain), self._variance(log_std), horizon, discount_scores)[0].sum(axis=0)

    def gradient(
        self,
        gain: ArrayLike,
        log_std: ArrayLike,
        *,
        horizon: int | None = None,
        bootstrap: bool | ArrayLike = False,
        discount_scores: bool = True,
    ) -> np.ndarray:
        """``E[Σ_t γ^t ∇log π(a_t|x_t) Q_t]``, of shape (mn + m,). By default, the gradient of the objective."""
        K, variance = self._gain(gain), self._variance(log_std)
        X, weights = self._moments(K, variance, horizon, discount_scores)
        next_P = self._cost_to_go(K, variance, horizon, bootstrap)[0][1:]
        curvature = self.R + self.gamma * self.B.T @ next_P @ self.B
        slope = curvature @ K + self.gamma * self.B.T @ next_P @ self.A
        by_log_std = variance * np.einsum("t,tjj->j", weights, curvature)
        return -2 * np.concatenate([(slope @ X).sum(axis=0).ravel(), by_log_std])

    def fisher(
        self, gain: ArrayLike, log_std: ArrayLike, *, horizon: int | None = None, discount_scores: bool = True
    ) -> np.ndarray:
        """``E[Σ_t γ^t u_t u_tᵀ]`` for the scores u, of shape (mn + m, mn + m)."""
        variance = self._variance(log_std)
        if not variance.all():
            raise ValueError("A deterministic policy has no Fisher matrix. Pass a larger `log_std`.")
        X, weights = self._moments(self._gain(gain), variance, horizon, discount_scores)
        return block_diag(np.kron(np.diag(1 / variance), X.sum(axis=0)), 2 * weights.sum() * np.eye(self.action_dim))

    def natural_gradient(
        self,
        gain: ArrayLike,
        log_std: ArrayLike,
        *,
        horizon: int | None = None,
        bootstrap: bool | ArrayLike = False,
        discount_scores: bool = True,
    ) -> np.ndarray:
        """The Fisher matrix's pseudo-inverse times the gradient, of shape (mn + m,)."""
        K, variance = self._gain(gain), self._variance(log_std)
        X, weights = self._moments(K, variance, horizon, discount_scores)
        gradient = self.gradient(K, log_std, horizon=horizon, bootstrap=bootstrap, discount_scores=discount_scores)
        by_gain = gradient[: K.size].reshape(K.shape) @ np.linalg.pinv(X.sum(axis=0), rcond=1e-13, hermitian=True)
        return np.concatenate([(variance[:, None] * by_gain).ravel(), gradient[K.size :] / (2 * weights.sum())])

    def optimum(self, log_std: ArrayLike = -np.inf, *, horizon: int | None = None) -> LQROptimum:
        """The Riccati gain, which is the same for every ``log_std``, and its return at that ``log_std``."""
        variance = self._variance(log_std)
        if horizon is None:
            root = np.sqrt(self.gamma)
            try:
                K = self._greedy_gain(solve_discrete_are(root * self.A, root * self.B, self.Q, self.R))
            except (np.linalg.LinAlgError, ValueError) as error:
                raise ValueError(
                    "The Riccati equation has no stable solution. "
                    "Check that `B` can steer every unstable mode of `A`, or set a `horizon`."
                ) from error
            return LQROptimum(K, self.objective(K, log_std))
        P, c, gains = np.zeros_like(self.A), 0.0, []
        for _ in range(check_count("horizon", horizon)):
            gains.append(self._greedy_gain(P))
            P, c = self._back_up(gains[-1], variance, P, c)
        return LQROptimum(np.array(gains[::-1]), float(-np.trace(P @ self.start_covariance) - c))

    def _gain(self, gain: ArrayLike) -> np.ndarray:
        return as_array("gain", gain, (self.action_dim, self.state_dim))

    def _variance(self, log_std: ArrayLike) -> np.ndarray:
        per_action = np.full(self.action_dim, log_std) if np.ndim(log_std) == 0 else log_std
        return np.exp(2 * as_array("log_std", per_action, (self.action_dim,), minus_infinity=True))

    def _greedy_gain(self, next_P: np.ndarray) -> np.ndarray:
        weighted = self.gamma * self.B.T @ next_P
        return -np.linalg.pinv(self.R + weighted @ self.B, hermitian=True) @ weighted @ self.A

    def _total_noise(self, variance: np.ndarray) -> np.ndarray:
        """The covariance that exploration and the system's own noise add to the state at each step."""
        return (self.B * variance) @ self.B.T + self.noise_covariance

    def _require_convergence(self, K: np.ndarray, discount: float) -> None:
        if discount == 1:
            raise ValueError(
                "A regulator never terminates, so an undiscounted sum has no limit. "
                "Set a `horizon`, or discount the sum (`gamma` below 1 and `discount_scores=True`)."
            )
        # A Lyapunov solver would return a finite matrix here too, with no meaning.
        if not self.is_stable(K):
            raise ValueError("`gain` is unstable, so its return is -inf. Pass a stabilising gain, or set a `horizon`.")

    def _back_up(self, K: np.ndarray, variance: np.ndarray, P: np.ndarray, c: float) -> tuple[np.ndarray, float]:
        """One Bellman step: P and c at step t from those at step t + 1."""
        closed_loop = self.A + self.B @ K
        return (
            self.Q + K.T @ self.R @ K + self.gamma * closed_loop.T @ P @ closed_loop,
            np.diag(self.R) @ variance + self.gamma * (np.trace(P @ self._total_noise(variance)) + c),
        )

    def _cost_to_go(
        self, K: np.ndarray, variance: np.ndarray, horizon: int | None, bootstrap: bool | ArrayLike = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """P and c at steps 0 to H; with no horizon, at two steps that stand for all."""
        if horizon is None:
            self._require_convergence(K, self.gamma)
            P = solve_discrete_lyapunov(np.sqrt(self.gamma) * (self.A + self.B @ K).T, self.Q + K.T @ self.R @ K)
            c = self._back_up(K, variance, P, 0.0)[1] / (1 - self.gamma)
            return np.array([P, P]), np.array([c, c])
        if not isinstance(bootstrap, bool | np.bool_):
            critic = as_array("bootstrap", bootstrap, self.A.shape)
            final = (critic + critic.T) / 2
        else:
            final = self.cost_matrix(K) if bootstrap else np.zeros_like(self.A)
        steps = [(final, 0.0)]
        for _ in range(check_count("horizon", horizon)):
            steps.append(self._back_up(K, variance, *steps[-1]))
        return np.array([P for P, _ in steps[::-1]]), np.array([c for _, c in steps[::-1]])

    def _moments(
        self, K: np.ndarray, variance: np.ndarray, horizon: int | None, discount_scores: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The weighted X and the weight of each step; one row holds their sums if there is no horizon."""
        discount = self.gamma if discount_scores else 1.0
        closed_loop, noise = self.A + self.B @ K, self._total_noise(variance)
        if horizon is None:
            self._require_convergence(K, discount)
            source = self.start_covariance + discount / (1 - discount) * noise
            X = solve_discrete_lyapunov(np.sqrt(discount) * closed_loop, source)
            return X[None], np.array([1 / (1 - discount)])
        weights = discount ** np.arange(check_count("horizon", horizon))
        moments = [self.start_covariance]
        for weight in weights[1:]:
            moments.append(discount * closed_loop @ moments[-1] @ closed_loop.T + weight * noise)
        return np.array(moments), weights


def _quadratic(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ki,ij,kj->k", rows, matrix, rows)
