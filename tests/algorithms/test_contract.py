"""What every algorithm does, as any SB3 algorithm would."""

import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy

import sb3_pg_extras
from sb3_pg_extras import load
from sb3_pg_extras.registry import ALGORITHMS
from tests.envs import ACTION_SPACES, IMAGE, VECTOR, Drift, Probe
from tests.support import (
    ALL,
    FIXED_LENGTH,
    Subclassed,
    actor_weights,
    each,
    small,
    state,
    update,
    vec,
)


@each(ALL)
def test_unsupported_things_are_refused_by_name(cls):
    pair = spaces.Tuple((VECTOR, VECTOR))
    for env, words in [
        (Probe(observation_space=pair), "observation space Tuple"),
        (Probe(action_space=pair), "action space Tuple"),
        (Probe(observation_space=spaces.Dict(a=spaces.Dict(b=VECTOR))), "observation space Dict"),
        (Probe(action_space=spaces.MultiBinary([2, 2])), "action space MultiBinary"),
        (Probe(action_space=spaces.Box(-np.inf, np.inf, (1,))), "not bounded"),
    ]:
        with pytest.raises(ValueError, match=words):
            small(cls, env)
    with pytest.raises(ValueError, match="recurrent policy: give the name 'MlpLstmPolicy'"):
        small(cls, Drift(), RecurrentActorCriticPolicy)


SPACES = {
    **{name: ("MlpPolicy", VECTOR, space) for name, space in ACTION_SPACES.items()},
    "discrete-from-5": ("MlpPolicy", spaces.Discrete(3, start=5), spaces.Discrete(3, start=5)),
    "multi-from-5": (
        Subclassed,
        spaces.MultiDiscrete([2, 3], start=[5, -1]),
        spaces.MultiDiscrete([2, 3], start=[5, -1]),
    ),
    "grids": ("MlpPolicy", spaces.Box(-1, 1, (2, 3), np.float64), spaces.Box(-0.1, 0.3, (2, 2), np.float64)),
    "integers": ("MlpPolicy", spaces.Box(0, 9, (2,), np.int32), spaces.Box(-3, 3, (2,), np.int64)),
    "scalars": ("LinearPolicy", spaces.MultiBinary(4), spaces.Box(-1, 1, ())),
    "image": ("CnnPolicy", IMAGE, ACTION_SPACES["box"]),
    "dict": ("MultiInputPolicy", spaces.Dict(a=VECTOR, b=spaces.Discrete(3, start=1)), ACTION_SPACES["discrete"]),
    "dict-with-image": ("MultiInputPolicy", spaces.Dict(a=IMAGE, b=VECTOR), ACTION_SPACES["box"]),
    "sb3-policy": (ActorCriticPolicy, VECTOR, ACTION_SPACES["box"]),
}


def test_the_registry_lists_every_class():
    assert {getattr(sb3_pg_extras, name) for name in ALGORITHMS.values()} == set(ALL)
    assert all(issubclass(cls, OnPolicyAlgorithm) for cls in ALL)


@pytest.mark.parametrize("name", SPACES)
@each(ALL)
def test_it_trains_saves_and_acts_in_every_space(cls, name, tmp_path):
    policy, observation_space, action_space = SPACES[name]
    env = Probe(observation_space, action_space, length=3)
    sizes = {"n_steps": 16} if cls in FIXED_LENGTH else {}
    model = small(cls, vec(env, 2), policy, **sizes)
    before = actor_weights(model)
    model.learn(1).save(tmp_path / "model")
    assert np.isfinite(state(model)).all() and not np.array_equal(actor_weights(model), before)
    loaded = load(tmp_path / "model")
    for seed in range(3):
        observation = env.reset(seed=seed)[0]
        assert action_space.contains(loaded.predict(observation)[0])
        np.testing.assert_array_equal(*(each.predict(observation, deterministic=True)[0] for each in (model, loaded)))


@pytest.mark.parametrize("squash", [False, True])
@each(FIXED_LENGTH)
def test_state_dependent_exploration(cls, squash):
    def run():
        env = Probe(action_space=spaces.Box(2, 3, (2,)))
        model = small(
            cls, vec(env, 2), use_sde=True, sde_sample_freq=4, policy_kwargs={"squash_output": squash, "net_arch": [8]}
        )
        return update(model, 2)

    model = run()
    assert model.logger.name_to_value["train/skipped_update"] == 0
    assert np.array_equal(state(model), state(run()))
