"""A controller that keeps a state."""

import io

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.evaluation import evaluate_policy
from torch import nn

from sb3_pg_extras import ENAC, GPOMDP, NAC, PGPE, TRPO, load
from tests.envs import VECTOR, Drift
from tests.memory import Integrator, Uneven, twin_of
from tests.support import ALL, each, last_batch, small, update, vec


class Loaded(gym.Env):
    """A level to hold at 0 against a hidden, constant load, which only an integral can cancel."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(-3, 3, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.t, self.load = 0.0, 0, self.np_random.choice([-1, 1])
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.level, self.t = self.level + 0.5 * (action[0] + self.load), self.t + 1
        return np.float32([self.level]), -abs(self.level), False, self.t == 20, {}


class InNumPy(Integrator):
    def forward(self, observations, integral):
        total = self.kept.item() * integral.item() + observations[0, 0].item()
        return [-self.kp.item() * observations[0, 0].item() - self.ki.item() * total], [total]


def tuner(cls, env, controller, **settings):
    return small(cls, env, "ControllerPolicy", policy_kwargs={"controller": controller, **settings})


@pytest.mark.on_cpu
def test_scores_reach_a_parameter_that_acts_only_through_the_state():
    model = update(tuner(TRPO, vec(Uneven(VECTOR, spaces.Box(-1, 1, (1,))), 2), Integrator().double()))
    old, batch, log_probs = twin_of(model.policy), last_batch(model), []
    assert batch.sequences.states.any()
    for start, stop, state in zip(batch.bounds, batch.bounds[1:], th.tensor(batch.sequences.states), strict=False):
        for step in range(start, stop):
            mean, state = old.controller(th.tensor(batch.observations[step : step + 1]).double(), state.reshape(1, 1))
            log_probs.append(th.distributions.Normal(mean, old.log_std.exp()).log_prob(th.tensor(batch.actions[step])))
    sum(log_probs).backward()
    for name, found in batch.actor.named_direction(batch.scores.sum(np.ones(len(batch))), natural=False).items():
        assert found == pytest.approx(old.get_parameter(name).grad.numpy()) and found != 0


@each([cls for cls in ALL if cls is not NAC])
def test_each_method_tunes_it_and_it_loads(cls):
    model, file = update(tuner(cls, vec(Drift(), 2), Integrator()), 2), io.BytesIO()
    model.save(file)
    kp, ki, kept = (each.item() for each in model.policy.controller.parameters())
    assert kept != pytest.approx(0.9, abs=1e-6)
    action, (state,) = load(file).predict(np.float32([[0.2, 0]] * 2), (np.ones((2, 1)),), [False, True], True)
    np.testing.assert_allclose(state, [[kept + 0.2], [0.2]], rtol=1e-6)
    np.testing.assert_allclose(action, np.clip(-0.2 * kp - ki * state, -1, 1), atol=1e-6)


@pytest.mark.parametrize(("cls", "controller"), [(ENAC, Integrator), (PGPE, InNumPy)])
def test_tuning_finds_the_integral_gain(cls, controller):
    settings = {"controller": controller(kp=0.5, ki=0.0, kept=1.0), "frozen": ["kp", "kept"]}
    model = cls("ControllerPolicy", Loaded(), policy_kwargs=settings, seed=0)
    before = evaluate_policy(model, vec(Loaded()), 2)[0]
    assert evaluate_policy(model.learn(800), vec(Loaded()), 2)[0] > before / 3


def test_what_cannot_work_is_refused():
    class Hidden(nn.Linear):
        total = 0

        def forward(self, observations):
            self.total = self.total + observations[:, :1]
            return self.total + self.bias

    class Short(Integrator):
        state_size = 2

        def forward(self, observations, state):
            return self.kp * observations[:, :1]

    for cls, controller, words in [
        (PGPE, Hidden(1, 1), "remembers earlier calls.*give it a state_size"),
        (PGPE, Short(), r"must also take states of shape \(batch, 2\)"),
        (GPOMDP, InNumPy(), "cannot differentiate the controller"),
        (NAC, Integrator(), "does not take a policy with memory"),
    ]:
        with pytest.raises(ValueError, match=words):
            tuner(cls, Drift(), controller)


def test_enac_finds_the_same_direction_from_a_table_of_scores_as_from_products(monkeypatch):
    model = tuner(ENAC, vec(Drift(), 2), Integrator())
    batch = last_batch(model)
    from_table = model.estimate(batch)
    monkeypatch.setattr("sb3_pg_extras.algorithms.enac._FEW_WEIGHTS", 0)
    assert from_table.all() and from_table == pytest.approx(model.estimate(batch), rel=1e-3)


@pytest.mark.filterwarnings("error")
def test_a_loop_that_drops_the_state_is_warned_once():
    model, observation, state = tuner(ENAC, Loaded(), Integrator()), np.ones(1, np.float32), None
    for _ in range(30):
        model.predict(observation)
        _, state = model.predict(observation, state, episode_start=np.zeros(1, bool))
    with pytest.warns(UserWarning, match="action, state = model.predict") as caught:
        for _ in range(50):
            model.predict(observation)
    assert len(caught) == 1
