"""An update's KL covers the change of the observation statistics as well as the step."""

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from stable_baselines3.common.distributions import kl_divergence
from torch import nn

from sb3_pg_extras import ENAC
from tests.envs import ACTION_SPACES, Sensors, outlier, resting
from tests.support import (
    KL_SCALED,
    Hook,
    Subclassed,
    distribution,
    each,
    logged,
    small,
    update,
)


@st.composite
def distortions(draw):
    offset, unit = draw(st.sampled_from([0, -300, 1e6, 1e9])), 10.0 ** draw(st.integers(-3, 4))
    wakes = resting(draw(st.integers(0, 300)), draw(st.sampled_from([0, 1e-6, 1e-2])))
    glitch = outlier(draw(st.integers(0, 300)), draw(st.sampled_from([-50, 9999, 1e12])))
    return lambda signals, n_steps: offset + unit * glitch(wakes(signals, n_steps), n_steps)


POLICIES = [
    {},
    {"policy_kwargs": {"net_arch": [8, 8], "activation_fn": nn.ReLU}},
    {"policy": Subclassed},
    {"policy": "LinearPolicy"},
    {"policy": "LinearPolicy", "policy_kwargs": {"with_bias": True}},
    {"policy": "LinearPolicy", "policy_kwargs": {"basis": "polynomial"}},
]


@each(KL_SCALED)
@settings(max_examples=25, phases=[Phase.generate])
@given(distortions(), st.sampled_from(POLICIES), st.sampled_from(["box", "discrete"]))
def test_the_kl_of_a_whole_update_is_within_the_target_and_is_what_the_log_shows(cls, distort, policy, head):
    sizes = {"n_episodes": 64} if cls is ENAC else {}
    model, before = small(cls, Sensors(distort, ACTION_SPACES[head]), target_kl=0.01, **sizes, **policy), []
    in_float64 = small(cls, Sensors(distort, ACTION_SPACES[head]), **policy).policy.double()

    def weights():
        return {name: tensor.clone() for name, tensor in model.policy.state_dict().items()}

    def distribution_under(entries):
        in_float64.load_state_dict(entries)
        return distribution(in_float64, model.rollout_buffer.observations[:, 0])

    for _ in range(8):
        update(model, callback=Hook(end=lambda _: before.append(weights())))
        kl = kl_divergence(distribution_under(before[-1]), distribution_under(weights())).sum().item() / 64
        # The update measures its KL with float32 weights and inputs.
        assert kl <= 0.01 * 1.001
        assert logged(model, "train/kl_divergence_loss") == pytest.approx(kl, abs=2e-5)
