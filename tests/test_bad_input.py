"""Bad arguments, bad envs and interruptions: a quick error that names the cause, and nothing lost."""

import sys
import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from sb3_pg_extras import ENAC, FDPG, NAC, PGPE, REINFORCE, TRPO, load
from sb3_pg_extras.core.arguments import RULES
from tests.envs import VECTOR, Drift, Faulty, Probe
from tests.support import ALL, EPISODIC, PERTURBED, Hook, Subclassed, each, small, state, update, vec

SENSELESS = {
    "gamma": 1.5, "gae_lambda": -0.1, "target_kl": 0, "cg_max_steps": 0, "cg_damping": -1, "learning_rate": "cos_0.1",
    "n_steps": 2.5, "n_episodes": -1, "n_delta": 0, "n_top": 99, "delta_std": float("nan"), "batch_size": True,
    "baseline": "best", "line_search_shrinking_factor": 1, "ent_coef": float("inf"), "normalize_observations": "no",
    "sub_sampling_factor": 0, "stats_window_size": 0, "seed": -1, "forgetting": 2, "differences": None,
}  # fmt: skip


@each(ALL)
def test_a_senseless_value_is_named_by_the_constructor_and_by_load(cls, tmp_path):
    small(cls, Drift()).save(tmp_path / "model")
    for name in SENSELESS.keys() & cls.argument_names():
        with pytest.raises(ValueError, match=f"^{name} must be"):
            small(cls, Drift(), **{name: SENSELESS[name]})
        with pytest.raises(ValueError, match=f"^{name} must be"):
            cls.load(tmp_path / "model", **{name: SENSELESS[name]})


@each(ALL)
def test_every_argument_has_a_rule(cls):
    checked_elsewhere = {
        "policy",
        "env",
        "device",
        "verbose",
        "tensorboard_log",
        "rollout_buffer_class",
        "_init_setup_model",
    }
    assert cls.argument_names() - RULES.keys() == checked_elsewhere


@each(ALL)
def test_an_unknown_argument_is_an_error(cls, tmp_path):
    small(cls, Drift()).save(tmp_path / "model")
    with pytest.raises(TypeError, match="'gama': did you mean 'gamma'"):
        small(cls, Drift(), gama=0.9)
    with pytest.raises(TypeError, match="'gama': did you mean 'gamma'"):
        load(tmp_path / "model", gama=0.9)
    for name in {"n_steps", "n_episodes", "ent_coef", "step_size"} - cls.argument_names():
        with pytest.raises(TypeError, match=name):
            small(cls, Drift(), **{name: 4})


def test_a_schedule_that_goes_negative_is_named():
    with pytest.raises(ValueError, match="schedule for target_kl gave -"):
        small(TRPO, Drift(), target_kl=lambda progress: progress - 0.9).learn(300)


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
    for policy in ("MlpLstmPolicy", RecurrentActorCriticPolicy):
        with pytest.raises(ValueError, match="recurrent"):
            small(cls, Drift(), policy)


@each(EPISODIC + PERTURBED)
def test_state_dependent_exploration_is_refused(cls):
    with pytest.raises(ValueError, match="use_sde"):
        small(cls, Drift(), use_sde=True)


@pytest.mark.parametrize(
    ("cls", "arguments"),
    [
        (NAC, {"solver": "direct"}),
        (NAC, {"forgetting": 0.5}),
        (FDPG, {"differences": "coordinate"}),
        (ENAC, {"regression": "instrumented"}),
    ],
)
def test_a_solve_that_is_too_big_is_refused_before_any_allocation(cls, arguments):
    small(cls, Drift())
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"1,00\d,\d+ unknowns, over the limit of 5,000: use "):
        small(
            cls, Drift(), policy_kwargs={"net_arch": {"pi": [1000, 1000], "vf": []}, "ortho_init": False}, **arguments
        )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


@each(EPISODIC + PERTURBED)
def test_an_endless_episode_is_an_error_at_the_cap(cls):
    env = Drift(length=None)
    with pytest.raises(ValueError, match=r"after 300 steps.*TimeLimit.*max_episode_length"):
        small(cls, env, max_episode_length=300).learn()
    assert env.n_steps == 300
    assert update(small(cls, Drift(length=8), max_episode_length=8))._n_updates == 1


def test_the_default_cap_on_an_episode():
    with pytest.raises(ValueError, match="after 50,000 steps"):
        REINFORCE("MlpPolicy", Drift(length=None)).learn()


FAULTS = {
    "reward (nan)": lambda obs, reward, *rest: (obs, np.nan, *rest),
    "reward (-inf)": lambda obs, reward, *rest: (obs, -np.inf, *rest),
    "observation (inf)": lambda obs, *rest: (obs + np.array([0, np.inf], np.float32), *rest),
    "final observation (nan)": lambda obs, reward, *rest: (obs * np.nan, reward, False, True, {}),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize])
@pytest.mark.parametrize(
    ("cls", "fault"), [(cls, fault) for cls in ALL for fault in FAULTS if cls.bootstraps or "final" not in fault]
)
def test_a_non_finite_value_is_named_and_the_last_update_remains(cls, fault, wrap, tmp_path):
    envs = vec(Drift(), 2)
    model = update(small(cls, wrap(envs)))
    before, steps = state(model), model.num_timesteps
    envs.envs[1] = Faulty(envs.envs[1], 3, FAULTS[fault])
    with pytest.raises(ValueError) as error:
        update(model)
    assert f"non-finite {fault} came from env 1 at step {steps + 6}" in str(error.value)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model", vec(Drift(), 2))
    assert np.array_equal(state(loaded), before) and loaded.num_timesteps == steps
    assert np.array_equal(state(update(model)), state(update(loaded)))


def test_huge_finite_observations_are_not_taken_for_infinite():
    env = Faulty(Drift(), 70, lambda obs, *rest: (obs + np.float32(1e25), *rest))
    assert np.isfinite(state(update(small(PGPE, env), 2))).all()


@each(ALL)
def test_after_the_env_raises_training_goes_on_as_if_it_had_not(cls):
    broken = small(cls, Faulty(Drift(), 99, lambda *_: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        update(broken, 2)
    assert np.array_equal(state(update(broken)), state(update(small(cls, Drift()), 2)))


@each([REINFORCE, ENAC, PGPE])
def test_an_update_that_overflows_is_undone(cls):
    model = update(small(cls, Drift()))
    before, model.lr_schedule, model.learning_rate = state(model), lambda _: 1e300, 1e300
    with pytest.raises((ValueError, RuntimeError), match=r"non-finite|overflow"), np.errstate(all="ignore"):
        update(model)
    assert np.array_equal(state(model), before)


class Interrupter:
    """Raises KeyboardInterrupt at the n-th line of this package that runs after the rollout's end."""

    def __init__(self, at):
        self.at, self.lines = at, 0

    def __call__(self, frame, event, argument):
        if "sb3_pg_extras" not in frame.f_code.co_filename:
            return None
        self.lines += event == "line"
        if self.lines == self.at:
            self.lines += 1
            raise KeyboardInterrupt
        return self

    def update(self, model):
        try:
            update(model, callback=Hook(end=lambda _: sys.settrace(self)))
        finally:
            sys.settrace(None)


@pytest.mark.parametrize("policy", ["MlpPolicy", Subclassed])
@each(ALL)
def test_ctrl_c_at_any_line_of_an_update_leaves_all_of_it_or_none(cls, policy):
    def fresh():
        return update(
            small(cls, Drift(), policy, **({"forgetting": 0.5} if cls is NAC and policy != Subclassed else {}))
        )

    counter, unbroken = Interrupter(at=-1), fresh()
    counter.update(unbroken)
    model = fresh()
    before = state(model)
    for line in np.linspace(1, counter.lines, 25 if policy == "MlpPolicy" else 8).astype(int):
        if model._n_updates == 1:
            with pytest.raises(KeyboardInterrupt):
                Interrupter(line).update(model)
            assert np.array_equal(state(model), before if model._n_updates == 1 else state(unbroken))
    update(model, 3 - model._n_updates)
    assert np.array_equal(state(model), state(update(unbroken))) and model.num_timesteps == unbroken.num_timesteps


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_non_finite_first_observation_does_not_stay_in_the_statistics(monkeypatch):
    model = update(small(TRPO, VecNormalize(vec(Drift()))))
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="non-finite observation"):
        patch.setattr(Drift, "observe", lambda _: np.full(2, np.nan, np.float32))
        model.learn(1)
    assert update(model)._n_updates == 2


@each(PERTURBED)
def test_a_failure_that_the_seed_decides_is_not_met_for_ever(cls):
    class Unlucky(Probe):
        def reward(self, action):
            return np.nan if self.np_random.random() < 0.03 else super().reward(action)

    model, n_failures = small(cls, Unlucky()), 0
    for _ in range(30):
        try:
            update(model)
        except ValueError:
            n_failures += 1
    assert n_failures > 3 and model._n_updates > 6


def test_a_policy_whose_forward_has_a_distribution_of_its_own_is_refused():
    class TwoFaced(Subclassed):
        def forward(self, obs, deterministic=False):
            return super().forward(10 * obs, deterministic)

    with pytest.raises(ValueError, match="get_distribution disagree"):
        small(TRPO, Probe(), TwoFaced)


@each(ALL)
def test_observations_given_as_lists_give_the_same_result(cls):
    as_lists = TransformObservation(Drift(), np.ndarray.tolist, Drift.observation_space)
    assert np.array_equal(state(update(small(cls, as_lists))), state(update(small(cls, Drift()))))


def test_an_option_that_would_do_nothing_is_refused():
    with pytest.raises(ValueError, match="ridge applies only"):
        small(FDPG, Drift(), ridge=1.0)
    with pytest.raises(ValueError, match="baseline_degree does not apply"):
        small(ENAC, Drift(), regression="time_variant", baseline_degree=1)


def test_workers_that_have_ended_are_named_and_can_be_replaced():
    model = small(TRPO, env := vec(Drift(), vec_env_cls=SubprocVecEnv))
    env.close()
    with pytest.raises(ValueError, match="call set_env"):
        update(model)
    model.set_env(Drift())
    assert update(model)._n_updates == 1
