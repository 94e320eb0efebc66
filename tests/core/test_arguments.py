"""A bad argument gets a quick error that names it."""

import tracemalloc

import numpy as np
import pytest

import sb3_pg_extras
from sb3_pg_extras import ENAC, FDPG, NAC, NPG, TRPO, load
from tests.envs import Drift
from tests.support import (
    ALL,
    EPISODIC,
    PERTURBED,
    each,
    logged,
    small,
    update,
)

NEVER_A_NUMBER = ["many", True, np.nan, np.inf, [1, 2]]
#: Values that make no sense, and the arguments that must refuse them. It is written by hand, not read from the
#: annotations, so that a wrong annotation fails.
KINDS = [
    (
        [0, 2.5, *NEVER_A_NUMBER],
        "n_steps n_episodes n_delta n_top batch_size cg_max_steps gmres_max_steps line_search_max_iter "
        "sub_sampling_factor max_episode_length stats_window_size",
    ),
    ([-1, 2.5, *NEVER_A_NUMBER], "n_critic_updates baseline_degree"),
    ([-2, 2.5, *NEVER_A_NUMBER], "sde_sample_freq"),
    ([-1, 2.5, 2**32, *NEVER_A_NUMBER], "seed"),
    ([-0.1, 1.5, None, *NEVER_A_NUMBER], "gamma gae_lambda forgetting"),
    ([0, 1, None, *NEVER_A_NUMBER], "line_search_shrinking_factor"),
    ([-0.1, None, *NEVER_A_NUMBER], "cg_damping damping ridge std_learning_rate std_step_scale barrier_coef"),
    ([None, *NEVER_A_NUMBER], "ent_coef alive_bonus_offset"),
    ([-0.1, "cos_0.1", "lin_-1", *NEVER_A_NUMBER], "learning_rate critic_learning_rate"),
    ([0, "cos_0.1", "lin_0", *NEVER_A_NUMBER], "target_kl step_size delta_std"),
    (["middle", np.nan, [np.inf]], "action_center"),
    (["wide", np.nan, 0, [-1]], "action_scale"),
    (
        ["no", 2, None],
        "use_sde normalize_observations normalize_advantage normalize_gradient discount_scores deterministic "
        "common_random_numbers",
    ),
    (["best", 1, None], "baseline regression differences solver critic_features"),
    (["net_arch", 1], "policy_kwargs rollout_buffer_kwargs"),
]
SENSELESS = {name: values for values, names in KINDS for name in names.split()}
FROM_THE_SPACES = {"cg_damping", "gae_lambda", "std_step_scale", "barrier_coef"}
LEFT_TO_SB3 = {"policy", "env", "device", "verbose", "tensorboard_log", "rollout_buffer_class", "_init_setup_model"}
PART_OF_THE_SAVED_POLICY = {"action_center", "action_scale", "policy_kwargs", "use_sde"}


@each(ALL)
def test_every_argument_refuses_a_senseless_value_by_name(cls):
    assert cls.argument_names() - SENSELESS.keys() == LEFT_TO_SB3
    for name in sorted(cls.argument_names() - LEFT_TO_SB3):
        for value in SENSELESS[name]:
            if value is None and cls is ENAC and name in ("regression", "common_random_numbers"):
                continue  # None lets the policy decide.
            if value is None and cls in (NPG, TRPO) and name in FROM_THE_SPACES:
                continue  # None lets the spaces decide.
            with pytest.raises(ValueError, match=f"^{name} must be"):
                small(cls, Drift(), **{name: value})


@each(ALL)
def test_load_checks_its_arguments_as_the_constructor_does(cls, tmp_path):
    small(cls, Drift()).save(tmp_path / "model")
    for name in sorted(cls.argument_names() - LEFT_TO_SB3 - PART_OF_THE_SAVED_POLICY):
        with pytest.raises(ValueError, match=f"^{name} must be"):
            cls.load(tmp_path / "model", **{name: SENSELESS[name][0]})


@each(PERTURBED)
def test_the_best_pairs_cannot_be_more_than_all_the_pairs(cls):
    with pytest.raises(ValueError, match=r"^n_top must be at most n_delta, which is 4"):
        small(cls, Drift(), n_top=5)


def test_a_number_of_another_type_becomes_a_plain_one():
    model = small(TRPO, Drift(), n_steps=1e2, gamma=np.float32(0.5), normalize_advantage=np.False_)
    values = model.n_steps, model.gamma, model.normalize_advantage
    assert [(value, type(value)) for value in values] == [(100, int), (0.5, float), (False, bool)]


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


def test_an_option_that_would_do_nothing_is_refused():
    with pytest.raises(ValueError, match="ridge applies only"):
        small(FDPG, Drift(), ridge=1.0)
    with pytest.raises(ValueError, match="baseline_degree does not apply"):
        small(ENAC, Drift(), regression="time_variant", baseline_degree=1)


def test_a_users_estimator_may_use_our_argument_names_for_its_own_things():
    class Mine(sb3_pg_extras.EpisodicAlgorithm):
        def __init__(self, *args, **kwargs):
            self.baseline = -3.0
            super().__init__(*args, **kwargs)

        def estimate(self, batch):
            return batch.scores.sum(batch.returns - self.baseline)

    model = Mine("MlpPolicy", Drift(), seed=0)
    assert logged(update(model), "train/skipped_update") == 0 and model.baseline == -3


@each(EPISODIC)
def test_one_episode_cannot_be_its_own_baseline(cls):
    with pytest.raises(ValueError, match="n_episodes must be at least"):
        small(cls, Drift(), n_episodes=1)
