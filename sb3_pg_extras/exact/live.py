"""The exact return and gradient of an SB3 model on an env whose problem is known."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch as th
from numpy.typing import ArrayLike
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_pg_extras.exact.heads import Head, read_head
from sb3_pg_extras.exact.lqr import LQR
from sb3_pg_extras.exact.tabular import TabularMDP

#: A number of steps, None for no limit, or "env" for the limit of the model's environment.
Horizon = int | None | Literal["env"]

#: The natural gradient factors a matrix with a row for each logit, and a column for each logit or weight. Its time
#: grows with rows² × columns, and this much takes a few seconds.
MAX_FACTORING_WORK = 5e9


@dataclass(frozen=True)
class Oracle:
    """
    A model's policy at one moment, with the problem that it faces.

    :param problem: The environment's problem, under the model's discount factor
    :param horizon: The most steps in an episode
    :param head: The policy in the solver's coordinates
    """

    problem: TabularMDP | LQR
    horizon: int | None
    head: Head
    _factors: dict[bool, tuple[np.ndarray, ...]] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, model: BaseAlgorithm, horizon: Horizon = "env") -> "Oracle":
        """Find a model's problem and read its policy."""
        env = model.get_env()
        if env is None:
            raise ValueError("The model has no environment with an exact solution. Give it a TabularEnv or an LQREnv.")
        if model.get_vec_normalize_env() is not None:
            raise ValueError(
                "VecNormalize rescales observations and rewards as it runs, so no exact answer describes the model. "
                "Remove the wrapper."
            )
        problem: TabularMDP | LQR
        if env.has_attr("problem"):
            problem = _shared_problem(env).with_gamma(model.gamma)  # type: ignore[attr-defined]
            steps = _time_limit(env) if horizon == "env" else horizon
        else:
            problem = TabularMDP.from_env(env, model.gamma)  # type: ignore[attr-defined]
            steps = problem.time_limit if horizon == "env" else horizon
        return cls(problem, steps, read_head(model.policy, problem))  # type: ignore[arg-type]

    def solve(self, method: str, **options: Any) -> Any:
        """Call one of the solver's methods at this policy and horizon."""
        return getattr(self.problem, method)(*self.head.arguments, horizon=self.horizon, **options)

    def gradient(
        self, *, natural: bool, bootstrap: bool | ArrayLike, discount_scores: bool, per_step: bool
    ) -> np.ndarray:
        """The gradient or the natural gradient in the weights, flat."""
        options = {"bootstrap": bootstrap, "discount_scores": discount_scores}
        if not natural:
            return self.head.pull_back(self.solve("gradient", **options)) / (
                self.mean_episode_length() if per_step else 1
            )
        # With the outputs' Fisher matrix LL' and Jacobian J, F = (L'J)'(L'J) and g = (L'J)' L'w for the outputs'
        # natural gradient w. So F⁺g = (L'J)⁺ L'w, and L'J has only as many rows as there are outputs.
        root, left, singular, right = self._factor_fisher(discount_scores)
        return (self.solve("natural_gradient", **options).ravel() @ root @ left / singular) @ right

    def effective_directions(self, discount_scores: bool) -> np.ndarray:
        """Orthonormal rows that span the changes of weights which change the policy: the Fisher matrix's range."""
        return self._factor_fisher(discount_scores)[3]

    def mean_episode_length(self) -> float:
        """The expected number of steps in an episode."""
        if isinstance(self.problem, TabularMDP):
            return float(self.solve("occupancy", discount_scores=False).sum())
        if self.horizon is None:
            raise ValueError("A regulator never terminates, so its episodes have no mean length. Set a `horizon`.")
        return self.horizon

    def refuse_large_fisher(self) -> None:
        """Raise a ValueError if the natural gradient in the weights would take too much time and memory."""
        n_outputs, n_weights = self.head.outputs.numel(), sum(map(th.numel, self.head.parameters.values()))
        if n_outputs**2 * max(n_outputs, n_weights) > MAX_FACTORING_WORK:
            raise ValueError(
                f"The exact natural gradient of {n_weights:,} weights over {n_outputs:,} logits is too large to work "
                "out. Use a smaller policy or problem, or `TabularMDP.natural_gradient` for a table of logits."
            )

    def _factor_fisher(self, discount_scores: bool) -> tuple[np.ndarray, ...]:
        """L, and the singular value decomposition of L'J without the directions that are only rounding."""
        if discount_scores in self._factors:
            return self._factors[discount_scores]
        self.refuse_large_fisher()
        values, vectors = np.linalg.eigh(self.solve("fisher", discount_scores=discount_scores))
        root = vectors * np.sqrt(np.where(values > 1e-14 * values[-1], values, 0.0))
        jacobian = np.array([self.head.pull_back(unit) for unit in np.eye(len(root))])
        left, singular, right = np.linalg.svd(root.T @ jacobian, full_matrices=False)
        kept = singular > singular[0] * max(10 * th.finfo(self.head.outputs.dtype).eps, 1e-10)
        return self._factors.setdefault(discount_scores, (root, left[:, kept], singular[kept], right[kept]))


def exact_gradient(
    model: BaseAlgorithm,
    *,
    natural: bool = False,
    bootstrap: bool | ArrayLike = False,
    discount_scores: bool = True,
    per_step: bool = False,
    horizon: Horizon = "env",
) -> dict[str, np.ndarray]:
    """
    The gradient of a model's expected return under ``model.gamma``, in the form that ``estimate_gradient()`` returns.

    :param model: Any policy on a TabularEnv, FrozenLake, CliffWalking or Taxi, or a linear one on an LQREnv
    :param natural: Return the natural gradient: the shortest w that solves ``F w = g``
    :param bootstrap: Count the policy's true value after the horizon, or that of a given critic, as the solvers do
    :param discount_scores: Give step t the weight γ^t. Without it, the result is in general no objective's gradient.
    :param per_step: Divide by the mean episode length. This cancels in a natural gradient.
    :param horizon: A number of steps or None, in place of the environment's time limit
    :return: An array for each trainable weight that the action distribution depends on, named and ordered as in
        ``policy.named_parameters()``
    """
    oracle = Oracle.of(model, horizon)
    flat = oracle.gradient(natural=natural, bootstrap=bootstrap, discount_scores=discount_scores, per_step=per_step)
    return oracle.head.unflatten(flat)


def exact_return(model: BaseAlgorithm, *, deterministic: bool = False, horizon: Horizon = "env") -> float:
    """
    The expected return of a model's episodes, discounted by ``model.gamma``.

    :param model: Any policy on a TabularEnv, FrozenLake, CliffWalking or Taxi, or a linear one on an LQREnv
    :param deterministic: Take the likeliest action instead of sampling
    :param horizon: A number of steps or None, in place of the environment's time limit
    """
    oracle = Oracle.of(model, horizon)
    if not deterministic:
        return oracle.solve("objective")
    problem, logits_or_gain = oracle.problem, oracle.head.arguments[0]
    if isinstance(problem, LQR):
        return problem.objective(logits_or_gain, -np.inf, horizon=oracle.horizon)
    likeliest = problem.policy(logits_or_gain).argmax(axis=1, keepdims=True)
    return problem.objective(np.where(np.arange(problem.n_actions) == likeliest, 0, -np.inf), horizon=oracle.horizon)


def policy_gain(model: BaseAlgorithm) -> np.ndarray:
    """
    The gain of a linear policy in the state's own units, whatever rescaling the policy does inside.

    :param model: A model on an LQREnv
    :return: The matrix that takes a state to the mean action
    """
    oracle = Oracle.of(model)
    if not isinstance(oracle.problem, LQR):
        raise ValueError("Only a policy on an LQREnv has a gain. On a TabularEnv, use `policy.get_distribution`.")
    return oracle.head.arguments[0]


def _shared_problem(env: VecEnv) -> TabularMDP | LQR:
    first, *others = env.get_attr("problem")
    if not isinstance(first, TabularMDP | LQR):
        raise ValueError(f"The environment's `problem` is a {type(first).__name__}. Use a TabularEnv or an LQREnv.")
    if not all(np.array_equal(value, getattr(other, name)) for other in others for name, value in vars(first).items()):
        raise ValueError("The environments hold different problems. Build them all from the same one.")
    space = env.observation_space
    if space.shape != ((first.state_dim,) if isinstance(first, LQR) else ()):
        raise ValueError(f"A wrapper turns the state into observations of {space}. Remove the wrapper.")
    return first


def _time_limit(env: VecEnv) -> int | None:
    """The env's own horizon, or that of a ``TimeLimit`` wrapper if it is shorter."""
    columns = [env.get_attr(name) for name in ("horizon", "_max_episode_steps") if env.has_attr(name)]
    limits = {min(filter(None, row), default=None) for row in zip(*columns, strict=True)}
    if len(limits) != 1:
        raise ValueError("The environments have different time limits. Give them all the same `horizon`.")
    return limits.pop()
