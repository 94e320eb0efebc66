"""The defaults that NPG and TRPO choose from the env's spaces."""

import numpy as np
import pytest
from gymnasium import spaces

from sb3_pg_extras import NPG, TRPO, load
from sb3_pg_extras.algorithms.natural_defaults import default_target_kl
from tests.envs import ACTION_SPACES, IMAGE, MIXED, Drift, Probe
from tests.support import Hook, Subclassed, actor_weights, each, flat, last_batch, logged, small, state, update


def box(size):
    return spaces.Box(-1, 1, (size,))


@pytest.mark.parametrize(
    ("observations", "actions", "expected"),
    [
        (box(3), box(1), (0.05, 0.95, 0.3, 0.5)),
        (box(17), box(6), (0.3, 0.92, 0.3, 0.375)),
        (box(105), box(8), (0.87, 0.77, 0.87, 0.375)),
        (box(5000), box(50), (3, 0.7, 1, 0.375)),
        (spaces.Discrete(500), box(1), (0.03, 0.98, 0.3, 0.5)),
        (IMAGE, box(2), (0.1, 0.95, 0.3, 0.5)),
    ],
)
def test_the_table_in_the_docs(observations, actions, expected):
    model = TRPO("MlpPolicy", Probe(observations, actions), n_steps=2)
    found = (
        model.cg_damping,
        model.rollout_buffer.gae_lambda,
        model.std_step_scale,
        model.policy.log_std[0].exp().item(),
    )
    assert found == pytest.approx(expected)


def test_a_given_value_is_kept_and_a_given_kl_does_not_fall():
    given = {"cg_damping": 0, "gae_lambda": 0, "std_step_scale": 0, "gamma": 0, "target_kl": 0.03}
    model = update(small(TRPO, Drift(), **given), 3)
    assert {name: getattr(model, name) for name in given} == given and logged(model, "train/target_kl") == 0.03


def test_the_kl_falls_evenly_to_a_tenth_in_450_updates():
    limits = [default_target_kl(box(4), n_updates) for n_updates in (0, 225, 450, 10**9)]
    assert limits == pytest.approx([0.05, 0.0275, 0.005, 0.005])
    actions = box(100), spaces.Discrete(5), spaces.MultiBinary(4)
    assert [default_target_kl(space, 0) for space in actions] == pytest.approx([0.1, 0.025, 0.05])


@each([NPG, TRPO])
def test_the_kl_falls_alike_in_one_piece_in_many_and_across_a_save(cls, tmp_path):
    whole, limits = small(cls, Drift()), []
    whole.learn(4 * 64, Hook(start=lambda _: limits.append(logged(whole, "train/target_kl"))), log_interval=None)
    assert limits[1:] == pytest.approx([0.025, 0.025 * 0.998, 0.025 * 0.996])
    pieces = small(cls, Drift())
    for _ in range(4):
        pieces.learn(64)
    update(small(cls, Drift()), 2).save(tmp_path / "half")
    resumed = update(load(tmp_path / "half", Drift()), 2)
    assert np.array_equal(state(whole), state(pieces)) and np.array_equal(state(whole), state(resumed))


@pytest.mark.parametrize("policy", ["MlpPolicy", Subclassed])
def test_std_step_scale_slows_the_noise_beside_the_mean_and_leaves_the_estimate(policy):
    models = [small(TRPO, Drift(2), policy, std_step_scale=scale) for scale in (1, 0.25)]
    assert np.array_equal(*(flat(model.estimate_gradient()) for model in models))
    plain, slowed = (-actor_weights(model) + actor_weights(update(model)) for model in models)
    growth = np.linalg.norm(slowed[2:]) / np.linalg.norm(plain[2:])
    np.testing.assert_allclose(slowed, growth * plain * np.where(np.arange(len(plain)) < 2, 0.25, 1), atol=1e-5)
    assert np.abs(plain[:2]).min() > 1e-3


@pytest.mark.parametrize("has_hook", [False, True])
def test_weights_on_a_one_hot_code_are_damped_less_by_its_size(has_hook):
    env = Probe(MIXED, ACTION_SPACES["discrete"])
    model = small(TRPO, env, "MultiInputPolicy", cg_damping=5, cg_max_steps=100)
    if has_hook:
        model.policy.register_forward_hook(lambda *_: None)
    batch = last_batch(model, 3)
    solution, shares = model.estimate(batch), np.full(len(batch), 1 / len(batch))
    damping = np.full(len(solution), 5.0)
    damping[: 8 * 13] /= np.tile([3, 3, 3, 1, 1, 1, 2, 2, 3, 3, 3, 1, 1], 8)
    gradient = model.policy_gradient(batch)
    found = batch.scores.fisher_product(solution, shares) + damping * solution
    np.testing.assert_allclose(found, gradient, atol=2e-3 * np.linalg.norm(gradient))
    assert np.linalg.norm((5 - damping) * solution) > 0.05 * np.linalg.norm(gradient)


@pytest.mark.parametrize("n_inputs", [1, 17, 300])
def test_the_first_layers_sums_have_one_spread_for_any_number_of_inputs(n_inputs):
    layer = TRPO("MlpPolicy", Probe(box(n_inputs)), n_steps=2, seed=0).policy.mlp_extractor.policy_net[0]
    inputs = np.random.default_rng(0).normal(size=(2000, n_inputs))
    assert np.std(inputs @ layer.weight.numpy(force=True).T) == pytest.approx(0.25, rel=0.05)
