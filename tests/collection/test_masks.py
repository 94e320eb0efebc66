"""Action masks are obeyed wherever the model acts, or the call is refused."""

import numpy as np
import pytest
from sb3_contrib.common.maskable import evaluation
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from stable_baselines3.common.callbacks import CallbackList, EvalCallback, EveryNTimesteps
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize

from sb3_pg_extras import TRPO, load
from tests.envs import ACTION_SPACES, VECTOR, Masked, Probe
from tests.support import ALL, FIXED_LENGTH, Subclassed, each, small, state, update, vec


@pytest.mark.parametrize("evaluator", [EvalCallback, MaskableEvalCallback])
@each(ALL)
def test_an_evaluation_callback_obeys_its_own_envs_masks(cls, evaluator, tmp_path):
    """``Masked`` raises an error at a forbidden action."""
    callback = evaluator(vec(Masked(), 2), eval_freq=1, n_eval_episodes=2, best_model_save_path=str(tmp_path))
    update(small(cls, Masked()), callback=CallbackList([EveryNTimesteps(20, callback)]))
    assert np.isfinite(callback.last_mean_reward) and type(load(tmp_path / "best_model")) is cls


def test_an_evaluation_env_without_masks_is_refused_before_the_first_step():
    env = Masked()
    with pytest.raises(ValueError, match="wrap both envs alike"):
        small(TRPO, env).learn(100, EvalCallback(vec(Probe())))
    assert not env.actions


@each(ALL)
def test_acting_without_masks_is_refused_once_it_has_trained_with_them(cls, tmp_path):
    update(small(cls, Masked())).save(tmp_path / "model")
    model = load(tmp_path / "model")
    for actor in (model, model.policy):
        with pytest.raises(ValueError, match="pass action_masks="):
            evaluate_policy(actor, vec(Masked()))
    assert np.isfinite(evaluation.evaluate_policy(model, vec(Masked()), 2)[0])
    model.set_env(Probe())
    assert np.isfinite(evaluate_policy(model, vec(Probe()), 2)[0])


class ForbidsZero(VecEnvWrapper):
    def action_masks(self):
        return np.tile([False, True, True], (self.num_envs, 1))

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


class HoldsMasks(Probe):
    action_masks = np.array([False, True, True])


@pytest.mark.parametrize(
    "make",
    [lambda: ForbidsZero(vec(Probe(), 2)), lambda: VecNormalize(ForbidsZero(vec(Probe()))), lambda: vec(HoldsMasks())],
    ids=["wrapper", "inner-wrapper", "attribute"],
)
@each(ALL)
def test_masks_are_found_wherever_the_env_keeps_them(cls, make):
    update(small(cls, env := make()))
    assert set(np.ravel(env.get_attr("actions"))) == {1, 2}


@pytest.mark.parametrize("head", ["discrete", "multi_discrete", "multi_binary"])
@pytest.mark.parametrize("policy", ["MlpPolicy", Subclassed])
@each(ALL)
def test_no_masked_action_is_sent(cls, policy, head):
    env = Masked(action_space=ACTION_SPACES[head], length=3)
    model = update(small(cls, vec(env, 2), policy, **({"n_steps": 16} if cls in FIXED_LENGTH else {})), 2)
    assert np.isfinite(state(model)).all() and model.logger.name_to_value["train/skipped_update"] == 0
    for deterministic in (True, False, False, False):
        observation = env.reset()[0]
        for _ in range(3):
            observation = env.step(
                model.predict(observation, deterministic=deterministic, action_masks=env.action_masks())[0]
            )[0]


@each(ALL)
def test_a_state_with_no_legal_action_is_an_error(cls):
    env = vec(Masked(), 2)
    env.envs[1].unwrapped.action_masks = lambda: [False] * 3
    model = small(cls, env)
    with pytest.raises(ValueError, match="env 1 leaves no legal action"):
        model.learn(1)
    with pytest.raises(ValueError, match="no legal action"):
        model.predict(VECTOR.sample(), action_masks=[False] * 3)
    with pytest.raises(ValueError, match="has 3 entries"):
        model.predict(VECTOR.sample(), action_masks=[True] * 4)
