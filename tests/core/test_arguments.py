"""A bad argument gets a quick error that names it."""

import tracemalloc

import pytest

import sb3_pg_extras
from sb3_pg_extras import ENAC, FDPG, NAC, load
from sb3_pg_extras.core.arguments import RULES
from tests.envs import Drift
from tests.support import (
    ALL,
    EPISODIC,
    PERTURBED,
    each,
    small,
    update,
)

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

    assert update(Mine("MlpPolicy", Drift()))._n_updates == 1


@each(EPISODIC)
def test_one_episode_cannot_be_its_own_baseline(cls):
    with pytest.raises(ValueError, match="n_episodes must be at least"):
        small(cls, Drift(), n_episodes=1)
