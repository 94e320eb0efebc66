"""ControllerPolicy runs the user's module as it is, with every method and space."""

import base64
import copy
from collections import OrderedDict

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_pg_extras import ENAC, FDPG, PGPE, REINFORCE, TRPO, ControllerPolicy, load
from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.persistence.archive import Archive
from tests.controllers import Affine, BlackBox, Named, Target, tuner, values
from tests.envs import Masked, Probe
from tests.support import ALL, FIXED_LENGTH, PERTURBED, assert_same_weights, each, logged, update, vec

STATES = np.float32([[500, 0.002], [-2e4, 0], [3e4, 1]])


def quick(cls):
    return {"n_steps": 64} if cls in FIXED_LENGTH else {}


@each(ALL)
def test_it_is_the_users_controller_until_one_batch_improves_a_copy(cls):
    mine = Named()
    model = tuner(cls, mine, arguments=quick(cls))
    assert model.predict(STATES, deterministic=True)[0].ravel() == pytest.approx([0.5, -10, 10])
    update(model)
    # No batch went to a warm-up.
    assert model.num_timesteps == {ENAC: 16, FDPG: 32, PGPE: 32}.get(cls, 64 if cls in FIXED_LENGTH else 80)
    small, large = values(update(model, 3))
    assert (1e3 * small - 3) ** 2 + (large / 1e3 - 2) ** 2 < 0.97 * 8
    assert (logged(model, "controller/small"), logged(model, "controller/large")) == (small, large)
    assert model.predict(STATES[0], deterministic=True)[0] == pytest.approx(500 * small + 0.002 * large)
    assert (mine.small.item(), mine.large.item()) == (np.float32(0.001), 0)


class FromDict(nn.Module):
    def __init__(self, n_outputs):
        super().__init__()
        self.layer, self.table = nn.Linear(2, n_outputs), nn.Embedding(8, n_outputs)
        nn.init.zeros_(self.table.weight)

    def forward(self, observations):
        return self.layer(observations["x"].mul_(2)) + self.table(observations["mode"])


@each([ENAC, TRPO, PGPE])
@pytest.mark.parametrize(
    ("space", "n_outputs"),
    [
        (spaces.Box(-9, 9, (2, 2)), 4),
        (spaces.Discrete(3, start=1), 3),
        (spaces.MultiDiscrete([2, 3]), 5),
        (spaces.MultiBinary(2), 2),
    ],
)
def test_dict_observations_and_every_kind_of_action(cls, space, n_outputs):
    th.manual_seed(0)
    seen = spaces.Dict({"x": spaces.Box(-1, 1, (2,), np.float64), "mode": spaces.Discrete(3, start=5)})
    model = tuner(cls, FromDict(n_outputs), Probe(seen, space, length=20), quick(cls))
    before = values(model)
    assert np.abs(values(update(model)) - before).max() > 1e-3

    # The quick sampler draws from the distribution that the scores are taken of.
    observations = {"x": np.full((4000, 2), 0.5), "mode": np.full(4000, 6)}
    drawn = make_actor(model.policy).sampler(np.random.default_rng(0))(observations, None).reshape(4000, -1)
    with th.no_grad():
        slow = model.policy(model.policy.obs_to_tensor(observations)[0])[0].numpy(force=True).reshape(4000, -1)
    assert drawn.mean(axis=0) == pytest.approx(slow.mean(axis=0), abs=0.1 * float(slow.std()) + 0.01)
    assert drawn.std(axis=0) == pytest.approx(slow.std(axis=0), rel=0.07, abs=0.04)
    assert (observations["x"] == 0.5).all()


@pytest.mark.on_cpu
@each(PERTURBED)
def test_perturbation_needs_no_derivative_and_no_batches(cls):
    opaque, plain = (update(tuner(cls, module, vec(Target(), 3)), 3) for module in (BlackBox(), Named()))
    assert values(opaque) == pytest.approx(values(plain), rel=1e-3)
    assert opaque.predict(STATES)[0] == pytest.approx(plain.predict(STATES)[0], rel=1e-3)


def test_a_method_that_needs_a_derivative_says_so():
    class Partly(Named):
        def forward(self, observations):
            return self.small * observations[:, 0] + self.large.item() * observations[:, 1]

    with pytest.raises(ValueError, match=r"ENAC cannot differentiate.*FDPG or PGPE"):
        tuner(ENAC, BlackBox())
    with pytest.warns(UserWarning, match="no derivative in the controller's large"):
        tuner(ENAC, Partly())


class Repeating(Target):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)


@each([ENAC, TRPO, REINFORCE, PGPE])
def test_a_saved_model_goes_on_as_it_would_have(cls, tmp_path):
    mine = Affine([[0.001, 0]], th.float64)
    model = update(tuner(cls, mine, Repeating(), quick(cls), bounds={"gain": (0, [[0.0025, None]])}), 3)
    mine.gain.data += 1
    model.save(tmp_path / "model")
    entries = Archive(tmp_path / "model").data.values()
    pickles = [base64.b64decode(entry[":serialized:"]) for entry in entries if ":serialized:" in str(entry)]
    assert not any(b"sb3_pg_extras" in each for each in pickles)
    loaded = load(tmp_path / "model", Repeating())
    assert_same_weights(loaded, model)
    saved = values(model)
    assert_same_weights(update(loaded, 3), update(model, 3))
    assert values(loaded)[0] <= 0.0025

    model.policy.save(tmp_path / "policy")
    for policy in (ControllerPolicy.load(tmp_path / "policy"), copy.deepcopy(model.policy.controller)):
        assert [*policy.parameters()][-1].tolist() == model.policy.controller.gain.tolist()
    warm = FDPG.warm_start(tmp_path / "model", Target(), policy_kwargs={"scales": {"gain[0][1]": 7}})
    assert np.array_equal(values(warm), saved) and warm.policy.tuning.scales()["gain"][0, 1] == 7


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"controller": len}, "needs an nn.Module"),
        ({"controller": Affine([[1, 2, 3]])}, "failed on a batch of one"),
        ({"controller": Affine([[1, 2], [3, 4]])}, r"gave 2 numbers.*1 action"),
        ({"controller_kwargs": {"small": 1}}, "give its class"),
        ({"scales": {"smal": 1}}, "did you mean 'small'"),
        ({"scales": {"small": 0}}, "must be above 0"),
        ({"scales": {"small": [1, 2]}}, "give one number"),
        ({"scales": [1, 2]}, "give a dict"),
        ({"bounds": {"small": 1}}, r"give \(low, high\)"),
        ({"bounds": {"small": (1, 0)}}, "lower bound first"),
        ({"bounds": {"small": (1, 2)}}, "small is 0.001, outside its bounds"),
        ({"frozen": ["small", "large"]}, "nothing to tune"),
        ({"arguments": {"action_center": 1}}, "leave action_center out"),
        ({"arguments": {"use_sde": True}}, "use_sde"),
        ({"env": VecNormalize(vec(Target()))}, "norm_obs=False"),
    ],
)
def test_bad_input_is_refused_at_once(kwargs, message):
    with pytest.raises(ValueError, match=message):
        tuner(TRPO, **kwargs)


def test_masks_are_obeyed_and_long_names_can_be_printed(capsys):
    env = Masked()
    layer = nn.Linear(env.observation_space.shape[0], env.action_space.n)
    controller = nn.Sequential(OrderedDict(a_layer_whose_name_is_longer_than_the_table=layer))
    for cls in (ENAC, PGPE):
        tuner(cls, controller, env, {"verbose": 1}).learn(60)
    assert "stride" in capsys.readouterr().out and len(env.actions) == 120


def test_nan_never_reaches_the_env():
    class Root(Named):
        def forward(self, observations):
            return self.large.sqrt() + 0 * observations[:, 0]

    with pytest.raises(ValueError, match="controller gave NaN"):
        update(tuner(FDPG, Root(), gym.make("Target-v0")))
    assert values(update(tuner(FDPG, Root(), bounds={"large": (0, None)}), 3))[1] >= 0


def test_a_module_that_is_on_the_models_device_already_is_taken():
    device = tuner(ENAC).device
    assert values(update(tuner(ENAC, Affine([[0.001, 0]]).to(device))))[1] != 0


def test_an_env_that_is_refused_does_not_replace_the_present_one():
    model = tuner(FDPG)
    env = model.env
    with pytest.raises(ValueError, match="norm_obs=False"):
        model.set_env(VecNormalize(vec(Target())))
    assert model.env is env and model.get_vec_normalize_env() is None


def test_a_warm_start_names_a_parameter_that_is_named_like_that_of_layer_norm(tmp_path):
    controller = Named()
    controller.epsilon = nn.Parameter(th.ones(2))
    tuner(FDPG, controller).save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"controller.epsilon is \(2,\) in .* and absent"):
        FDPG.warm_start(tmp_path / "model", Target(), policy_kwargs={"controller": Named()})
