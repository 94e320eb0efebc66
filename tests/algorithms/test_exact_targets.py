"""Each class's mean estimate, through its public interface and a real VecEnv, against the exact value.

Every case runs twice: as it is, and with the estimator broken on purpose, when the same check must fail.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch as th
from scipy.stats import norm

from sb3_pg_extras import (
    ENAC,
    FDPG,
    GPOMDP,
    NAC,
    NPG,
    PGPE,
    REINFORCE,
    TRPO,
    Batch,
    TDActorCritic,
    VectorEnvAdapter,
    WorkerVecEnv,
)
from sb3_pg_extras.actors.autograd_scores import AutogradScores
from sb3_pg_extras.actors.dense import DenseActor
from sb3_pg_extras.actors.dense_scores import DenseScores
from sb3_pg_extras.collection import episodes
from sb3_pg_extras.collection.buffer import fill_buffer
from sb3_pg_extras.exact import LQREnv, TabularEnv, TabularMDP, second_order_lqr, three_state_mdp
from sb3_pg_extras.maths import compatible, likelihood_ratio, perturbation
from tests.exact import fixtures as exact
from tests.support import MODES, Hook, assign, flat, update, vec, vector_env

MDP, LQR = three_state_mdp(), second_order_lqr()
UNIT_REWARDS = TabularMDP(MDP.transitions, np.ones((3, 2)), MDP.start, 0.9)
MASKED = TabularMDP(
    np.concatenate([MDP.transitions, MDP.transitions[::-1, :1]], axis=1),
    np.column_stack([MDP.rewards, [4, -1, 0]]),
    MDP.start,
    0.9,
    masks=[[True, True, False], [True, True, True], [False, True, True]],
)
MASKED_THETA = np.column_stack([exact.THETA, [1.0, -0.2, 0.1]])


def on_table(cls, n_envs=4, mdp=MDP, theta=exact.THETA, horizon=5, critic=None, policy="LinearPolicy", **kwargs):
    env = vec(TabularEnv(mdp, horizon), n_envs)
    model = cls(policy, env, gamma=0.9, seed=0, policy_kwargs={"net_arch": []}, **kwargs)
    assign(model.policy.action_net.weight, theta.T)
    if critic is not None:
        assign(model.policy.value_net.weight, critic)
    return model


def on_features(cls, n_envs=50, horizon=5, **kwargs):
    policy_kwargs = {"state_action_basis": lambda states, actions: exact.FEATURES[states, actions], "net_arch": []}
    model = cls(
        "LinearPolicy", vec(TabularEnv(MDP, horizon), n_envs), gamma=0.9, seed=0, policy_kwargs=policy_kwargs, **kwargs
    )
    assign(model.policy.action_net.weight, exact.FEATURE_THETA)
    rows = np.column_stack([exact.FEATURES.reshape(3, -1), np.ones(3)])
    critic = np.linalg.lstsq(rows, MDP.value(exact.FEATURES @ exact.FEATURE_THETA))[0]
    assign(model.policy.value_net.weight, critic[:-1])
    assign(model.policy.value_net.bias, critic[-1])
    return model


def on_lqr(cls, n_envs=8, **kwargs):
    model = cls("LinearPolicy", vec(LQREnv(LQR, 20), n_envs), gamma=0.9, seed=0, **kwargs)
    assign(model.policy.action_net.weight, exact.GAIN / kwargs.get("action_scale", 1))
    assign(model.policy.log_std, exact.LOG_STD)
    return model


def comparable(model, estimate):
    """In the fixtures' order. A natural direction counts only as the change that it makes in the logits."""
    weights = estimate["action_net.weight"]
    if "log_std" in estimate:
        return np.append(weights, estimate["log_std"])
    if len(weights) == 1:
        return weights[0]
    logits = (weights + estimate.get("action_net.bias", np.zeros(1))[:, None] * model.natural).T
    return logits - logits.mean(axis=1, keepdims=True) if model.natural else logits


def drop_discount(patch):
    patch.setattr(Batch, "discounts", property(lambda batch: np.ones(len(batch))))


def add_discount(patch):
    original = Batch.__init__
    patch.setattr(Batch, "__init__", lambda batch, **fields: original(batch, **fields | {"gamma": 0.6}))
    patch.setattr(TDActorCritic, "step_weights", lambda self, batch: batch.discounts / len(batch))


def plug_in_baseline(patch):
    patch.setattr(likelihood_ratio, "sum_of_others", lambda terms: np.tile(terms.sum(axis=0), (len(terms), 1)))
    patch.setattr(likelihood_ratio, "less_mean_of_others", lambda values: values - values.mean(axis=0))


def pad_with_ones(patch):
    patch.setattr(
        "sb3_pg_extras.algorithms.gpomdp.pad_episodes", lambda r, b: np.tile(r[:1], (len(b) - 1, np.diff(b).max()))
    )


def bootstrap_whole_episodes(patch):
    patch.setattr(
        "sb3_pg_extras.core.collecting.fill_buffer",
        lambda buffer, plan, *rest: fill_buffer(buffer, plan._replace(n_steps=1), *rest)._replace(plan=plan),
    )


def own_error_in_the_time_term(patch):
    patch.setattr(likelihood_ratio, "sum_of_others", lambda terms: np.tile(terms.sum(axis=0), (len(terms), 1)))


def no_bootstrap(patch):
    segment = episodes.Segment
    patch.setattr(episodes, "Segment", lambda *fields: segment(*fields[:5], fields[5] or fields[6], False, fields[7]))


def no_fisher(patch):
    for scores in (DenseScores, AutogradScores):
        patch.setattr(scores, "fisher_product", lambda self, vector, weights: vector)


def double_fisher(patch):
    product = DenseScores.fisher_product
    patch.setattr(DenseScores, "fisher_product", lambda self, vector, weights: 2 * product(self, vector, weights))


def one_sided(patch):
    patch.setattr(perturbation, "half_differences", lambda returns: returns[:, 0] - returns[:, 1])


def wrong_sign(patch):
    patch.setattr(perturbation, "half_differences", lambda returns: returns[:, 1] - returns[:, 0])


def no_regression(patch):
    patch.setattr(compatible, "ridge_regression", lambda rows, targets, ridge: targets @ rows / len(rows))


def no_solve(patch):
    for method in ("nac", "enac"):
        patch.setattr(f"sb3_pg_extras.algorithms.{method}.solve_matrix_free", lambda product, target, *_: target)


def unweighted_scores(patch):
    sums = DenseScores.episode_sums
    patch.setattr(DenseScores, "episode_sums", lambda self, weights, bounds: sums(self, np.ones_like(weights), bounds))


def mean_per_step(patch):
    estimate = REINFORCE.estimate
    patch.setattr(REINFORCE, "estimate", lambda self, batch: estimate(self, batch) * batch.n_episodes / len(batch))


def sum_not_mean(patch):
    patch.setattr(TDActorCritic, "step_weights", lambda self, batch: batch.discounts / batch.n_episodes)


def ignore_masks_in_scores(patch):
    at = DenseActor.at
    patch.setattr(DenseActor, "at", lambda self, observations, actions, *_: at(self, observations, actions, None))


def no_scaling(patch):
    """The scores take the actions as they are, though the network works in other units."""
    patch.setattr(
        DenseActor, "at", lambda self, obs, actions, masks, *_: DenseScores(self, self.read(), obs, actions, masks)
    )


def damped_natural_gradient(damping):
    """``(F + ρI)⁻¹ g``, for means over the steps: the target of NPG, TRPO and NAC at their defaults."""
    fisher = per_step(exact.THETA, MDP.fisher(exact.THETA, horizon=5, discount_scores=False))
    gradient = per_step(exact.THETA, exact.GRADIENT_5_BOOTSTRAPPED_UNDISCOUNTED_SCORES)
    return np.linalg.solve(fisher + damping * np.eye(6), gradient.ravel()).reshape(3, 2)


def slopes(objective, theta):
    steps = 1e-5 * np.eye(theta.size).reshape(-1, *theta.shape)
    return np.array([objective(theta + step) - objective(theta - step) for step in steps]).reshape(theta.shape) / 2e-5


def spsa_mean(logits, theta, size):
    """The mean over every sign pattern of SPSA's estimate from exact returns."""
    signs = np.array(list(itertools.product((-1, 1), repeat=theta.size))).reshape(-1, *theta.shape)
    return np.mean([MDP.objective(logits(theta + size * sign), horizon=5) * sign / size for sign in signs], axis=0)


def greedy_return(first_action):
    return MDP.objective(np.where(np.array(first_action)[:, None] == [True, False], 0, -np.inf), horizon=5)


def smoothed_greedy_return(theta):
    """PGPE's objective at σ = 0.5: each state's choice is drawn once for the whole episode."""
    first = norm.cdf((theta[:, 0] - theta[:, 1]) / (0.5 * np.sqrt(2)))
    choices = itertools.product((True, False), repeat=3)
    return sum(np.where(choice, first, 1 - first).prod() * greedy_return(choice) for choice in choices)


def smoothed_greedy_gradient():
    """PGPE's gradient on the two-parameter policy at σ = 1, by quadrature."""
    axis = np.arange(-6, 6, 0.01) + 0.004
    noise = np.stack(np.meshgrid(axis, axis + 0.003), axis=-1).reshape(-1, 2)
    table = np.array([greedy_return(choice) for choice in itertools.product((False, True), repeat=3)])
    returns = table[((exact.FEATURE_THETA + noise) @ exact.FEATURES[:, 0].T > 0) @ [4, 2, 1]]
    return (returns * norm.pdf(noise).prod(axis=1) * 1e-4) @ noise


def per_step(logits, gradient):
    return gradient / MDP.occupancy(logits, horizon=5, discount_scores=False).sum()


class Case(NamedTuple):
    build: Any
    target: Any
    break_it: Any
    n_batches: int = 25


def feature_gradient(**options):
    logits = exact.FEATURES @ exact.FEATURE_THETA
    return np.einsum("sa,sap->p", MDP.gradient(logits, horizon=5, **options), exact.FEATURES)


ENAC_EXACT = {"ridge": 1e-8}
CRITIC = {"normalize_advantage": False, "discount_scores": True}
NATURAL = {**CRITIC, "cg_damping": 0.0, "cg_max_steps": 3}
NAC_EXACT = {"damping": 1e-6, "gae_lambda": 0.5}
NOISELESS = np.append(slopes(lambda gain: LQR.objective(gain, -np.inf, horizon=20), exact.GAIN), 0)
# The gain is then 10 times the weights, so their gradient is 10 times its own, and their natural gradient a tenth.
SCALED, BY_SCALE = {"action_scale": 10}, np.array([10, 10, 1])
# The baseline must add no bias whatever the critic says, so this one is far from the true values.
WRONG_V = {"baseline": "value", "critic": [5.0, 1.0, 3.0]}
TRUE_V = {"critic": exact.VALUE, "n_steps": 500}

CASES = {
    "reinforce-1-env": Case(lambda: on_table(REINFORCE, 1, n_episodes=300), exact.GRADIENT_5, drop_discount),
    "reinforce-4-envs": Case(lambda: on_table(REINFORCE, n_episodes=300), exact.GRADIENT_5, drop_discount),
    "reinforce-tiny-batches": Case(lambda: on_table(REINFORCE, n_episodes=3), exact.GRADIENT_5, plug_in_baseline, 1200),
    "reinforce-mean": Case(lambda: on_table(REINFORCE, n_episodes=300, baseline="mean"), exact.GRADIENT_5, drop_discount),
    "reinforce-none": Case(lambda: on_table(REINFORCE, n_episodes=1200, baseline="none"), exact.GRADIENT_5, drop_discount),
    "reinforce-features": Case(lambda: on_features(REINFORCE, n_episodes=400, baseline="mean"), feature_gradient(), drop_discount, 120),
    "reinforce-lqr": Case(lambda: on_lqr(REINFORCE, n_episodes=200), exact.LQR_GRADIENT_20, mean_per_step),
    "reinforce-masks": Case(lambda: on_table(REINFORCE, 4, MASKED, MASKED_THETA, n_episodes=300), MASKED.gradient(MASKED_THETA, horizon=5), ignore_masks_in_scores),
    "gpomdp": Case(lambda: on_table(GPOMDP, n_episodes=300), exact.GRADIENT_5, drop_discount),
    "gpomdp-tiny-batches": Case(lambda: on_table(GPOMDP, n_episodes=3), exact.GRADIENT_5, plug_in_baseline, 700),
    "gpomdp-mean": Case(lambda: on_table(GPOMDP, n_episodes=300, baseline="mean"), exact.GRADIENT_5, drop_discount),
    "gpomdp-value": Case(lambda: on_table(GPOMDP, n_episodes=300, **WRONG_V), exact.GRADIENT_5, bootstrap_whole_episodes),
    "gpomdp-value-tiny-batches": Case(lambda: on_table(GPOMDP, 1, n_episodes=3, **WRONG_V), exact.GRADIENT_5, own_error_in_the_time_term, 500),
    "gpomdp-value-masks": Case(lambda: on_table(GPOMDP, 4, MASKED, MASKED_THETA, n_episodes=300, **WRONG_V), MASKED.gradient(MASKED_THETA, horizon=5), ignore_masks_in_scores),
    "gpomdp-undiscounted-scores": Case(lambda: on_table(GPOMDP, n_episodes=300, discount_scores=False), exact.GRADIENT_5_UNDISCOUNTED_SCORES, lambda patch: patch.setattr(GPOMDP, "discount_scores", property(lambda _: True, lambda *_: None), raising=False)),
    "gpomdp-unit-rewards": Case(lambda: on_table(GPOMDP, mdp=UNIT_REWARDS, n_episodes=200), exact.GRADIENT_5_UNIT_REWARDS, pad_with_ones),
    "gpomdp-features": Case(lambda: on_features(GPOMDP, n_episodes=400), feature_gradient(), drop_discount, 120),
    "gpomdp-lqr": Case(lambda: on_lqr(GPOMDP, n_episodes=104), exact.LQR_GRADIENT_20, drop_discount),
    "gpomdp-masks": Case(lambda: on_table(GPOMDP, 4, MASKED, MASKED_THETA, n_episodes=300), MASKED.gradient(MASKED_THETA, horizon=5), ignore_masks_in_scores),
    "enac-1-env": Case(lambda: on_table(ENAC, 1, n_episodes=500, **ENAC_EXACT), exact.LEAST_SQUARES_ENAC_5, no_regression),
    "enac-4-envs": Case(lambda: on_table(ENAC, policy="MlpPolicy", n_episodes=500, **ENAC_EXACT), exact.LEAST_SQUARES_ENAC_5, unweighted_scores),
    "enac-instrumented": Case(lambda: on_table(ENAC, n_episodes=500, regression="instrumented", **ENAC_EXACT), exact.NATURAL_GRADIENT_5, unweighted_scores),
    "enac-time-variant": Case(lambda: on_table(ENAC, n_episodes=500, regression="time_variant"), exact.NATURAL_GRADIENT_5, no_solve, 50),
    "enac-features": Case(lambda: on_features(ENAC, n_episodes=200, **ENAC_EXACT), exact.FEATURE_LEAST_SQUARES_ENAC_5, no_regression),
    "enac-lqr": Case(lambda: on_lqr(ENAC, n_episodes=104, regression="instrumented", **ENAC_EXACT), exact.LQR_NATURAL_GRADIENT_20, drop_discount),
    "td-one-step": Case(lambda: on_table(TDActorCritic, gae_lambda=0, **TRUE_V, **CRITIC), per_step(exact.THETA, exact.GRADIENT_5_BOOTSTRAPPED), no_bootstrap),
    "td-lambda": Case(lambda: on_table(TDActorCritic, gae_lambda=0.5, **TRUE_V, **CRITIC), per_step(exact.THETA, exact.GRADIENT_5_BOOTSTRAPPED), drop_discount),
    "td-undiscounted-scores": Case(lambda: on_table(TDActorCritic, **TRUE_V), per_step(exact.THETA, exact.GRADIENT_5_BOOTSTRAPPED_UNDISCOUNTED_SCORES), add_discount),
    "td-zero-critic": Case(lambda: on_table(TDActorCritic, gae_lambda=0, n_steps=500, **CRITIC), per_step(exact.THETA, exact.GRADIENT_5_ZERO_CRITIC), drop_discount),
    "td-features": Case(lambda: on_features(TDActorCritic, 4, n_steps=100, gae_lambda=0.5, **CRITIC), per_step(exact.FEATURES @ exact.FEATURE_THETA, feature_gradient(bootstrap=True)), sum_not_mean),
    "td-lqr": Case(lambda: on_lqr(TDActorCritic, n_steps=400, gae_lambda=1, **CRITIC), exact.LQR_GRADIENT_20 / 20, sum_not_mean, 100),
    "npg": Case(lambda: on_table(NPG, **TRUE_V, **NATURAL), exact.NATURAL_GRADIENT, no_bootstrap),
    "npg-undiscounted-scores": Case(lambda: on_table(NPG, **TRUE_V, cg_damping=0, cg_max_steps=3), exact.NATURAL_GRADIENT, no_fisher),
    "npg-features": Case(lambda: on_features(NPG, 20, horizon=None, n_steps=150, **NATURAL), exact.FEATURE_NATURAL_GRADIENT, no_fisher),
    "npg-lqr": Case(lambda: on_lqr(NPG, 40, n_steps=400, gae_lambda=1, **NATURAL), exact.LQR_NATURAL_GRADIENT_20, double_fisher),
    "trpo-1-env": Case(lambda: on_table(TRPO, 1, policy="MlpPolicy", **TRUE_V, **NATURAL), exact.NATURAL_GRADIENT, no_fisher),
    "trpo-4-envs": Case(lambda: on_table(TRPO, **TRUE_V, **NATURAL), exact.NATURAL_GRADIENT, no_bootstrap),
    "trpo-features": Case(lambda: on_features(TRPO, 20, horizon=None, n_steps=150, **NATURAL), exact.FEATURE_NATURAL_GRADIENT, no_fisher),
    "nac-direct": Case(lambda: on_table(NAC, n_steps=500, **NAC_EXACT), exact.NATURAL_GRADIENT, no_bootstrap),
    "nac-matrix-free": Case(lambda: on_table(NAC, n_steps=500, solver="gmres", discount_scores=True, **NAC_EXACT), exact.NATURAL_GRADIENT, no_bootstrap),
    "nac-features": Case(lambda: on_features(NAC, 20, horizon=None, n_steps=150, solver="gmres", discount_scores=True, **NAC_EXACT), exact.FEATURE_NATURAL_GRADIENT, no_solve),
    "nac-lqr": Case(lambda: on_lqr(NAC, n_steps=200, critic_features="quadratic", **NAC_EXACT), exact.LQR_NATURAL_GRADIENT, lambda patch: patch.setattr(Batch, "stops", property(lambda batch: np.isin(np.arange(len(batch)), batch.bounds[:-1])))),
    "fdpg-spsa": Case(lambda: on_table(FDPG, 10, n_delta=100, delta_std=0.5, deterministic=False), spsa_mean(lambda theta: theta, exact.THETA, 0.5), one_sided),
    "fdpg-features": Case(lambda: on_features(FDPG, 1, n_delta=20, delta_std=1.0, deterministic=False), spsa_mean(lambda theta: exact.FEATURES @ theta, exact.FEATURE_THETA, 1.0), wrong_sign),
    "fdpg-coordinate-lqr": Case(lambda: on_lqr(FDPG, 3, differences="coordinate", delta_std=0.01, deterministic=False), exact.LQR_GRADIENT_20, drop_discount, 300),
    "fdpg-regression-lqr": Case(lambda: on_lqr(FDPG, differences="regression", n_delta=32, delta_std=0.01), NOISELESS, drop_discount),
    "fdpg-few-pairs-lqr": Case(lambda: on_lqr(FDPG, 1, differences="regression", n_delta=1, delta_std=0.01), NOISELESS, one_sided, 600),
    "enac-default-ridge": Case(lambda: on_table(ENAC, n_episodes=500), exact.LEAST_SQUARES_ENAC_5, no_regression),
    "enac-instrumented-default-ridge": Case(lambda: on_table(ENAC, n_episodes=500, regression="instrumented"), exact.NATURAL_GRADIENT_5, unweighted_scores),
    "npg-default-damping": Case(lambda: on_table(NPG, **TRUE_V), damped_natural_gradient(0.03), no_fisher),
    "trpo-default-damping-sub-sampled": Case(lambda: on_table(TRPO, **TRUE_V, sub_sampling_factor=5), damped_natural_gradient(0.03), no_fisher),
    "nac-default-damping": Case(lambda: on_table(NAC, n_steps=500, gae_lambda=0), damped_natural_gradient(0.1), no_bootstrap),
    "reinforce-scaled": Case(lambda: on_lqr(REINFORCE, n_episodes=200, **SCALED), exact.LQR_GRADIENT_20 * BY_SCALE, no_scaling),
    "gpomdp-scaled": Case(lambda: on_lqr(GPOMDP, n_episodes=104, **SCALED), exact.LQR_GRADIENT_20 * BY_SCALE, no_scaling),
    "enac-scaled": Case(lambda: on_lqr(ENAC, n_episodes=104, regression="time_variant", **ENAC_EXACT, **SCALED), exact.LQR_NATURAL_GRADIENT_20 / BY_SCALE, no_scaling),
    "td-scaled": Case(lambda: on_lqr(TDActorCritic, n_steps=400, gae_lambda=1, **CRITIC, **SCALED), exact.LQR_GRADIENT_20 / 20 * BY_SCALE, no_scaling),
    "npg-scaled": Case(lambda: on_lqr(NPG, n_steps=400, gae_lambda=1, **NATURAL, **SCALED), exact.LQR_NATURAL_GRADIENT_20 / BY_SCALE, no_scaling),
    "trpo-scaled": Case(lambda: on_lqr(TRPO, n_steps=400, gae_lambda=1, **NATURAL, **SCALED), exact.LQR_NATURAL_GRADIENT_20 / BY_SCALE, no_scaling),
    "nac-scaled": Case(lambda: on_lqr(NAC, n_steps=200, critic_features="quadratic", **NAC_EXACT, **SCALED), exact.LQR_NATURAL_GRADIENT / BY_SCALE, no_scaling),
    "fdpg-scaled": Case(lambda: on_lqr(FDPG, n_delta=32, delta_std=1e-3, **SCALED), NOISELESS * BY_SCALE, drop_discount),
    "pgpe-scaled": Case(lambda: on_lqr(PGPE, n_delta=32, delta_std=1e-3, **SCALED), NOISELESS * BY_SCALE, drop_discount),
    "pgpe": Case(lambda: on_table(PGPE, 10, n_delta=100, delta_std=0.5), slopes(smoothed_greedy_return, exact.THETA), one_sided),
    "pgpe-features": Case(lambda: on_features(PGPE, 1, n_delta=24, delta_std=1.0), smoothed_greedy_gradient(), wrong_sign),
    "pgpe-lqr": Case(lambda: on_lqr(PGPE, n_delta=32, delta_std=0.01), NOISELESS, drop_discount),
}  # fmt: skip


def standard_errors_off(case):
    model = case.build()
    estimates = np.array([comparable(model, model.estimate_gradient()) for _ in range(case.n_batches)])
    errors = estimates.std(axis=0, ddof=1) / np.sqrt(case.n_batches)
    return np.max(np.abs(estimates.mean(axis=0) - case.target) / (errors + 1e-9))


@pytest.mark.parametrize("name", CASES)
def test_the_mean_estimate_is_the_exact_value(name):
    assert standard_errors_off(CASES[name]) < 4


@pytest.mark.parametrize("name", CASES)
def test_a_broken_estimator_is_caught(name, monkeypatch):
    CASES[name].break_it(monkeypatch)
    assert standard_errors_off(CASES[name]) > 4


ONE_FOR_EACH_CLASS = ["reinforce-4-envs", "gpomdp", "enac-4-envs", "td-one-step", "npg", "trpo-4-envs", "nac-direct", "fdpg-spsa", "pgpe"]  # fmt: skip


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", [*ONE_FOR_EACH_CLASS, "gpomdp-masks"])
def test_the_mean_estimate_is_exact_through_a_vector_env(name, mode, monkeypatch):
    monkeypatch.setitem(globals(), "vec", lambda env, n_envs: vector_env(env, n_envs, mode))
    assert standard_errors_off(CASES[name]._replace(n_batches=15)) < 4


@pytest.mark.skipif(len(MODES) < 3, reason="the break needs Gymnasium's autoreset modes")
def test_learning_from_reset_steps_is_caught(monkeypatch):
    def mislabelled(env, n_envs):
        adapter = VectorEnvAdapter(vector_env(env, n_envs, "NextStep"))
        adapter.mode = "SameStep"
        return adapter

    monkeypatch.setitem(globals(), "vec", mislabelled)
    assert standard_errors_off(CASES["td-one-step"]._replace(n_batches=15)) > 4


@pytest.fixture(scope="module")
def workers():
    env = vec(TabularEnv(MDP, 5), 4, vec_env_cls=WorkerVecEnv, vec_env_kwargs={"n_workers": 1})
    yield env
    env.close()


@pytest.mark.parametrize("name", ONE_FOR_EACH_CLASS)
def test_the_mean_estimate_is_exact_through_workers(name, workers, monkeypatch):
    monkeypatch.setitem(globals(), "vec", lambda env, n_envs: workers)
    assert standard_errors_off(CASES[name]._replace(n_batches=15)) < 4


@pytest.mark.parametrize("n_envs", [1, 4])
def test_trpos_step_follows_the_natural_gradient(n_envs):
    model = on_table(TRPO, n_envs, critic=exact.VALUE, n_steps=20_000 // n_envs, cg_damping=1e-4, n_critic_updates=0)
    change = update(model).policy.action_net.weight.detach().cpu().numpy().T - exact.THETA
    direction = exact.NATURAL_GRADIENT / np.linalg.norm(exact.NATURAL_GRADIENT)
    np.testing.assert_allclose(change / np.linalg.norm(change), direction, atol=0.04)


def test_the_line_search_rejects_the_full_step_and_takes_the_next():
    """With states in the proportions of the discounted occupancy and exact advantages, no sampling error is left."""
    model = on_table(
        TRPO, 1, n_steps=20_000, target_kl=0.01, cg_damping=1e-6, normalize_advantage=False, n_critic_updates=0
    )
    shares = (exact.OCCUPANCY[:, None] * MDP.policy(exact.THETA)).ravel() / exact.OCCUPANCY.sum()
    states, actions = np.divmod(np.searchsorted(shares.cumsum(), (np.arange(20_000) + 0.5) / 20_000), 2)

    def rewrite(callback):
        buffer = callback.model.rollout_buffer
        buffer.observations[:, 0, 0], buffer.actions[:, 0, 0] = states, actions
        buffer.advantages[:, 0] = exact.Q_VALUES[states, actions] - exact.VALUE[states]

    logits = update(model, callback=Hook(end=rewrite)).policy.action_net.weight.detach().cpu().numpy().T
    np.testing.assert_allclose(logits - exact.THETA, 0.8 * exact.TRPO_FULL_STEP * exact.NATURAL_GRADIENT, atol=2e-4)
    assert model.logger.name_to_value["train/kl_divergence_loss"] == pytest.approx(exact.TRPO_TRIAL_KLS[1], rel=1e-3)
    assert MDP.objective(logits) == pytest.approx(exact.TRPO_OBJECTIVE, abs=1e-3)


@pytest.mark.parametrize("cls", [REINFORCE, GPOMDP])
def test_the_default_baseline_has_no_bias_and_no_more_variance_than_the_mean(cls):
    default, mean = on_table(cls, 1, n_episodes=10), on_table(cls, 1, n_episodes=10, baseline="mean")
    pairs = []
    for _ in range(1500):
        pairs.append([flat(model.estimate_gradient()) for model in (default, mean)])
        assert np.array_equal(default.rollout_buffer.actions, mean.rollout_buffer.actions)
    variances = np.var(pairs, axis=0)
    assert variances[0].sum() < variances[1].sum()
    assert np.all(np.abs(np.mean(pairs, axis=0)[0] - exact.GRADIENT_5.T.ravel()) < 4 * np.sqrt(variances[0] / 1500))


@pytest.mark.parametrize("cls", [REINFORCE, GPOMDP, TDActorCritic, NPG, TRPO])
def test_the_entropy_bonus_is_the_gradient_of_the_entropy(cls):
    one_state = TabularMDP(np.zeros((1, 3, 1)), np.zeros((1, 3)), [1.0], 0.9, masks=[[True, True, False]])
    options = {"n_steps": 8, "cg_damping": 1e-6} if cls.natural else {"n_steps": 8} if cls.bootstraps else {}
    model = on_table(cls, 1, one_state, np.array([[1.0, 0.0, 3.0]]), ent_coef=0.5, **options)
    logits = th.tensor([1.0, 0.0], requires_grad=True)
    th.distributions.Categorical(logits=logits).entropy().backward()
    expected = 0.5 * (np.array([-0.5, 0.5]) if cls.natural else logits.grad.numpy(force=True))
    np.testing.assert_allclose(flat(model.estimate_gradient()), [*expected, 0], atol=1e-4)
    assert abs(update(model).policy.action_net.weight[0, 0].item()) < 1
