"""After an error or Ctrl-C, a model holds its last complete update and can go on."""

import sys

import numpy as np
import pytest

from sb3_pg_extras import ENAC, NAC, PGPE, REINFORCE
from tests.envs import Drift, Faulty, Probe
from tests.support import ALL, PERTURBED, Hook, Subclassed, each, logged, small, state, update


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
        if model.training_state.n_rollouts == 1:
            with pytest.raises(KeyboardInterrupt):
                Interrupter(line).update(model)
            assert np.array_equal(state(model), before if model.training_state.n_rollouts == 1 else state(unbroken))
    update(model, 3 - model.training_state.n_rollouts)
    assert logged(model, "train/n_updates") == 3
    assert np.array_equal(state(model), state(update(unbroken))) and model.num_timesteps == unbroken.num_timesteps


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
    assert 3 < n_failures < 24 and model.training_state.n_rollouts == 30 - n_failures
