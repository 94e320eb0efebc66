"""Arguments that change over a run."""

import pytest
from stable_baselines3.common.utils import LinearSchedule

from sb3_pg_extras import TRPO
from sb3_pg_extras.core.annotations import takes_schedule
from sb3_pg_extras.core.schedules import SCHEDULED
from tests.envs import Drift
from tests.support import (
    ALL,
    KL_SCALED,
    Hook,
    each,
    logged,
    small,
    update,
)


def test_a_schedule_that_goes_negative_is_named():
    with pytest.raises(ValueError, match="schedule for target_kl gave -"):
        small(TRPO, Drift(), target_kl=lambda progress: progress - 0.9).learn(300)


@pytest.mark.parametrize("schedule", ["lin_0.01", LinearSchedule(0.01, 0, 1), lambda progress: 0.01 * progress])
@each(ALL)
def test_a_schedule_starts_at_its_start_and_never_reaches_zero(cls, schedule):
    model, rates = small(cls, Drift(), learning_rate=schedule, normalize_observations=False), []
    model.learn(
        100, log_interval=None, callback=Hook(start=lambda _: rates.append(logged(model, "train/learning_rate")))
    )
    assert [*rates[1:], logged(model, "train/learning_rate")] == pytest.approx([0.01, 0.01 * 0.36])
    assert logged(small(cls, Drift(), learning_rate=schedule).learn(10), "train/learning_rate") == 0.01


@each(KL_SCALED)
def test_target_kl_takes_a_schedule(cls):
    model = small(cls, Drift(), target_kl="lin_0.01", normalize_observations=False).learn(65)
    assert 0.1 * 0.01 / 65 < logged(model, "train/kl_divergence_loss") <= 0.01 / 65


@each(ALL)
def test_a_learning_rate_set_on_the_model_is_used(cls):
    model = small(cls, Drift())
    model.learning_rate = 0.0123
    assert (logged(update(model), "train/learning_rate"), logged(model, "train/skipped_update")) == (0.0123, 0)


def test_the_names_that_configs_go_by_are_those_that_the_constructors_annotate():
    notes = [note for cls in ALL for note in cls.argument_annotations().items()]
    assert {name for name, note in notes if takes_schedule(note)} == set(SCHEDULED)
