"""Tuning a controller: the defaults, bounds, frozen parameters, and the gradient."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_pg_extras import ENAC, FDPG, GPOMDP, NAC, PGPE, REINFORCE, TRPO, WorkerVecEnv, load
from sb3_pg_extras.algorithms import enac
from sb3_pg_extras.cli import main
from sb3_pg_extras.exact import LQREnv, second_order_lqr
from tests.controllers import Affine, Named, Target, tuner, values
from tests.envs import Flat
from tests.exact import fixtures as exact
from tests.support import FIXED_LENGTH, PERTURBED, assign, each, flat, last_batch, logged, update, vec


@each([ENAC, FDPG, PGPE])
def test_the_defaults_find_parameters_a_million_times_apart(cls):
    assert values(tuner(cls).learn(8 * 120)) == pytest.approx([0.003, 2000], rel=0.15)


@each([ENAC, PGPE])
@pytest.mark.parametrize("kind", ["workers", "gymnasium"])
def test_vector_envs(cls, kind):
    env = WorkerVecEnv([Target] * 2, n_workers=1) if kind == "workers" else gym.make_vec("Target-v0", 2)
    model = tuner(cls, env=env, bounds={"small": (0, 0.002)}).learn(8 * 120)
    env.close()
    # At the bound, each episode's own best value of the other parameter is a different one.
    assert 0.0018 < values(model)[0] <= 0.002 and values(model)[1] == pytest.approx(2000, rel=0.5)


@each(PERTURBED)
@pytest.mark.parametrize("arguments", [{}, {"delta_std": 5, "learning_rate": 0.5}])
def test_no_episode_is_outside_the_bounds(cls, arguments):
    env, bounds = Target(shows_parameters=True), {"small": (0.0009, 0.0011), "large": (0, 0.1)}
    update(tuner(cls, env=env, arguments=arguments, bounds=bounds), 10)
    played = np.reshape(env.played, (40, 2))
    assert (played >= [0.0009, 0]).all() and (played <= [0.0011, 0.1]).all()
    assert (np.ptp(played, axis=0) > [0.0001, 0.05]).all()


@pytest.mark.parametrize("differences", ["spsa", "coordinate", "regression"])
def test_a_slope_at_a_bound_is_the_slope_without_it(differences):
    arguments = {"differences": differences, "delta_std": 1e-3, "n_delta": 4}
    free, bounded = (
        tuner(FDPG, arguments=arguments, scales={"large": 1000}, bounds=bounds).estimate_gradient()
        for bounds in ({}, {"small": (None, 0.001), "large": (0, 5000)})
    )
    assert flat(bounded) == pytest.approx(flat(free), rel=0.02)
    assert free["controller.small"] > 1e4 and 0.01 < free["controller.large"] < 0.1


@each([REINFORCE, ENAC, NAC, TRPO, FDPG])
def test_steps_keep_to_bounds_and_leave_frozen_elements(cls):
    arguments = {"n_steps": 64} if cls in FIXED_LENGTH else {}
    model = update(tuner(cls, Affine([[0.001, 0]]), arguments=arguments, bounds={"gain[0][0]": (0, 0.00102)}), 4)
    assert values(model)[0] == pytest.approx(0.00102) and float(values(model)[0]) <= 0.00102 and values(model)[1] > 50
    model = update(tuner(cls, Affine([[0.001, 0]]), arguments=arguments, frozen=["gain[0][0]"]), 2)
    assert values(model)[0] == np.float32(0.001) and values(model)[1] > 0
    assert logged(model, "controller/gain[0][0]") is None


def test_a_parameter_set_outside_its_bounds_is_not_run():
    model = tuner(ENAC, bounds={"large": (0, 1)})
    assign(model.policy.controller.large, 2)
    with pytest.raises(ValueError, match="large is 2, outside"):
        update(model)
    assert model.num_timesteps == 0


def test_a_step_that_ruins_the_returns_is_taken_back(monkeypatch):
    monkeypatch.setattr(enac, "_FIRST_STEP", 50)
    model = update(tuner(ENAC, Named(0.0029, 1900.0)))
    assert values(model) != pytest.approx([0.0029, 1900], rel=1)
    assert values(update(model)).tolist() == np.float32([0.0029, 1900]).tolist()
    assert logged(model, "train/went_back") == 1 and logged(model, "train/stride") == pytest.approx(0.4, rel=0.04)


def test_perturbations_grow_while_they_make_no_difference():
    model = update(tuner(FDPG, Affine([[1.0] * 3]), Flat(spaces.Box(-1, 1, (3,)), spaces.Box(-1, 1, (1,)))), 5)
    assert logged(model, "train/stride") == 2 and values(model).tolist() == [1, 1, 1]


def test_perturbations_cover_every_direction_before_one_returns():
    model = tuner(FDPG, arguments={"n_delta": 1})
    noise = np.vstack([last_batch(model).perturbations.noise for _ in range(2)])
    assert noise @ noise.T == pytest.approx(2 * np.eye(2))


def test_the_defaults_of_other_policies_are_their_own():
    other, controller = ENAC("LinearPolicy", Target()), tuner(ENAC, env=vec(Target(), 3))
    settings = [(m.n_episodes, m.target_kl, m.regression, m.common_random_numbers) for m in (other, controller)]
    assert settings == [(10, 0.01, "least_squares", False), (6, None, "time_variant", True)]
    assert not tuner(ENAC, arguments={"n_episodes": 5}).common_random_numbers
    with pytest.raises(ValueError, match="even n_episodes"):
        tuner(ENAC, arguments={"n_episodes": 5, "common_random_numbers": True})


def noiseless_gradient():
    lqr = second_order_lqr()
    ahead, behind = ([lqr.objective(exact.GAIN + h, -np.inf, horizon=20) for h in s * np.eye(2)] for s in (1e-5, -1e-5))
    return np.subtract(ahead, behind) / 2e-5


@pytest.mark.parametrize(
    ("cls", "arguments", "target"),
    [
        (GPOMDP, {"n_episodes": 640}, exact.LQR_GRADIENT_20[:2]),
        (ENAC, {"n_episodes": 128, "ridge": 0}, exact.LQR_NATURAL_GRADIENT_20[:2]),
        (FDPG, {"n_delta": 16, "delta_std": 1e-3}, noiseless_gradient()),
    ],
)
def test_the_mean_estimate_is_the_exact_lqr_gradient(cls, arguments, target):
    env = vec(LQREnv(second_order_lqr(), 20), 1 if cls is FDPG else 32)
    kwargs = {"scales": {"gain": [[0.1, 0.3]]}, "log_std_init": exact.LOG_STD}
    model = tuner(cls, Affine(exact.GAIN), env, {"gamma": 0.9, **arguments}, **kwargs)
    estimates = np.array([model.estimate_gradient()["controller.gain"][0] for _ in range(30)])
    errors = estimates.std(axis=0, ddof=1) / np.sqrt(len(estimates))
    assert (np.abs(estimates.mean(axis=0) - target) < 4 * errors).all()
    assert errors[0] < 0.15 * abs(target[0])


def test_from_yaml_and_on_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tune.yml").write_text(
        """
Target-v0:
  policy: ControllerPolicy
  normalize: true
  policy_kwargs:
    controller: tests.controllers.Named
    controller_kwargs: {small: 2e-3}
    frozen: [small]
    scales: {large: 300}
    bounds: {large: [null, 1.5e3]}
"""
    )
    for more in ([], ["-i", "logs/enac/Target-v0_1"]):
        assert (
            main(["train", "--algo", "enac", "--env", "Target-v0", "-c", "tune.yml", "-n", "160", "--seed", "0", *more])
            == 0
        )
    model = load("logs/enac/Target-v0_2/Target-v0.zip")
    assert values(model)[0] == np.float32(0.002) and 1200 < values(model)[1] <= 1500
    assert model.policy.tuning.scales()["large"] == 300
