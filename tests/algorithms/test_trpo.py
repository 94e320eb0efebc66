"""TRPO stands in for sb3-contrib's."""

import inspect

import pytest
import sb3_contrib

from sb3_pg_extras import NPG, TRPO
from tests.envs import Drift
from tests.support import (
    logged,
    small,
    update,
)


def test_trpo_logs_sb3_contribs_keys():
    model = update(small(TRPO, Drift()))
    theirs = "policy_objective value_loss kl_divergence_loss explained_variance is_line_search_success std n_updates"
    assert all(logged(model, f"train/{key}") is not None for key in theirs.split())
    assert logged(model, "train/policy_objective") > 0


def test_trpo_takes_every_keyword_of_sb3_contribs():
    theirs = list(inspect.signature(sb3_contrib.TRPO).parameters.values())[2:]
    model = TRPO("MlpPolicy", Drift(), **{parameter.name: parameter.default for parameter in theirs})
    assert (model.cg_max_steps, model.target_kl) == (15, 0.01)


def test_only_npg_takes_a_step_size():
    assert "step_size" in inspect.signature(NPG).parameters
    assert "step_size" not in inspect.signature(TRPO).parameters.keys() | TRPO.argument_names()
    with pytest.raises(TypeError, match=r"only NPG.*target_kl"):
        small(TRPO, Drift(), step_size=0.1)
