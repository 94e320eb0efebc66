"""Workers give the same results however many there are, and look like any other VecEnv."""

import numpy as np
import pytest
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_pg_extras import ENAC, PGPE, TRPO, WorkerVecEnv
from tests.envs import IMAGE, Masked
from tests.support import ALL, PERTURBED, Hook, Subclassed, each, logged, small, state, update, vec


def outcome(model):
    return state(model).tolist(), model.num_timesteps, [episode["r"] for episode in model.ep_info_buffer]


@pytest.mark.parametrize("policy", ["MlpPolicy", Subclassed])
@each(ALL)
def test_the_result_depends_neither_on_the_workers_nor_on_a_callback(cls, policy, one_worker, two_workers):
    sizes = {"n_steps": 16} if cls.bootstraps else {}
    alone = update(small(cls, one_worker, policy, **sizes), 2)
    assert outcome(alone) == outcome(update(small(cls, two_workers, policy, **sizes), 2, callback=Hook()))
    assert logged(alone, "train/skipped_update") == 0


@each(PERTURBED)
def test_callbacks_see_the_steps_that_they_would_see_in_one_process(cls, two_workers, env_fns):
    """These methods draw no noise for their actions, so the two runs can be compared step by step."""

    def steps(env):
        seen = []

        def note(hook):
            step, active = hook.locals, hook.locals["active"]
            infos = [{key: value for key, value in info.items() if key != "episode"} for info in step["infos"]]
            arrays = {name: step[name].copy() for name in ("new_obs", "rewards", "dones", "active")}
            seen.append((arrays, step["clipped_actions"][active], infos, hook.num_timesteps, step["n_steps"]))

        model = update(small(cls, env), callback=Hook(step=note))
        assert logged(model, "rollout/shared_starts") == 1
        return seen

    for remote, local in zip(steps(two_workers), steps(DummyVecEnv(env_fns)), strict=True):
        assert remote[3:] == local[3:] and [set(info) for info in remote[2]] == [set(info) for info in local[2]]
        for found, expected in zip([*remote[0].values(), remote[1]], [*local[0].values(), local[1]], strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@each([TRPO, ENAC])
def test_a_callback_may_edit_the_rewards_and_stop_training(cls, two_workers):
    model = update(small(cls, two_workers, gamma=0), callback=Hook(step=lambda hook: hook.locals["rewards"].fill(2)))
    assert set(model.rollout_buffer.rewards.ravel()) == {2}
    before = model.num_timesteps
    update(model, callback=Hook(step=lambda hook: hook.n_calls < 2))
    assert model.num_timesteps == before + 2 * 3 and logged(update(model), "train/n_updates") == 2


@each([TRPO, ENAC, PGPE])
def test_a_wrapper_that_needs_lockstep_gets_it(cls, two_workers, env_fns):
    remote, local = (update(small(cls, VecNormalize(env)), 2) for env in (two_workers, DummyVecEnv(env_fns)))
    assert outcome(remote) == outcome(local)


def test_it_steps_as_a_dummy_vec_env_does(two_workers, env_fns):
    def run(env):
        env.seed(3)
        env.set_options([{"x": 1.0}, {}, {"x": 2.0}])
        steps = [env.reset(), *(env.step(np.full((3, 1), 0.1)) for _ in range(10))]
        for *_, infos in steps[1:]:
            [info.get("episode", {}).pop("t", None) for info in infos]
        return steps, env.reset_infos

    np.testing.assert_equal(run(two_workers), run(DummyVecEnv(env_fns)))


def test_attributes_and_methods_reach_the_right_envs(two_workers):
    two_workers.set_attr("label", "mine", indices=[2, 1])
    assert two_workers.get_attr("number", [2, 0]) == [2, 0] and two_workers.get_attr("label", 1) == ["mine"]
    assert two_workers.has_attr("pid") and not two_workers.has_attr("label")
    assert two_workers.env_is_wrapped(Monitor) == [True] * 3 and len(set(two_workers.env_method("pid"))) == 2
    with pytest.raises(AttributeError, match="missing"):
        two_workers.get_attr("missing")


def test_images_and_masks():
    env = vec(Masked(IMAGE), 2, vec_env_cls=WorkerVecEnv, vec_env_kwargs={"n_workers": 1})
    model = update(small(TRPO, env, "CnnPolicy", n_steps=8))
    assert model.policy.needs_masks and model.rollout_buffer.observations.shape == (8, 2, 1, 36, 36)
    env.close()
    with pytest.raises(ValueError, match="is closed"):
        update(model)


@pytest.mark.parametrize("arguments", [{"n_workers": 0}, {"n_workers": 1.5}, {"timeout": 0}, {"env_fns": []}])
def test_a_senseless_argument_is_named(arguments, env_fns):
    with pytest.raises(ValueError, match=f"^{next(iter(arguments))}"):
        WorkerVecEnv(**{"env_fns": env_fns} | arguments)


def test_an_infinite_timeout_waits_for_ever(env_fns):
    env = WorkerVecEnv(env_fns, n_workers=1, timeout=np.inf)
    assert env.get_attr("number") == [0, 1, 2]
    env.close()
