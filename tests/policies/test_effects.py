"""A measured scale is the change of a parameter that moves the action by its own size."""

import numpy as np
import pytest
import torch as th
from torch import nn

from sb3_pg_extras import FDPG
from sb3_pg_extras.policies.effects import measure_scales
from tests.controllers import Named, tuner, values

STATES = np.float32([[1e3, 1e-3], [-1e3, 1e-3]])


def measured(controller, **kwargs):
    model = tuner(FDPG, controller, **kwargs)
    before = values(model)
    measure_scales(model.policy, STATES)
    assert np.array_equal(values(model), before)
    return model.policy.tuning.scales()


def test_orders_of_magnitude_and_a_start_at_zero():
    assert measured(Named(0.004, 0.0)) == pytest.approx({"small": 0.004, "large": 4000}, rel=1e-3)
    # A controller that does nothing is measured against a tenth of the half range.
    assert measured(Named(0.0, 0.0)) == pytest.approx({"small": 0.001, "large": 1000}, rel=1e-3)


def test_given_scales_stay_and_bounds_limit_the_others():
    scales = measured(Named(0.004, 0.0), scales={"small": 7}, bounds={"large": (-50, 0)})
    assert scales == pytest.approx({"small": 7, "large": 50})


def test_a_nonlinear_parameter_stays_near_its_own_size():
    class Lagged(Named):
        def forward(self, observations):
            return self.small * observations[:, 0] + 0.5 / self.large

    assert measured(Lagged(0.004, 2.0))["large"] == 1


def test_a_large_controller_gets_a_scale_for_each_tensor():
    class Wide(nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = nn.Parameter(th.zeros(101))

        def forward(self, observations):
            return self.weights[0] * observations[:, 0]

    assert measured(Wide())["weights"] == pytest.approx(np.full(101, 0.001 * np.sqrt(101)), rel=1e-3)
