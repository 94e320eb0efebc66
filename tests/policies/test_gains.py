"""A LinearPolicy's gain goes in and comes out in the env's units."""

import numpy as np
import pytest
from gymnasium import spaces

from sb3_pg_extras import ENAC, PGPE, TRPO, LinearPolicy, load
from sb3_pg_extras.maths.features import polynomial
from tests.controllers import Target, tuner, values
from tests.envs import Probe
from tests.support import ALL, FIXED_LENGTH, distribution, each, logged, small, update

STATES = np.float32([[45, -1], [60, 2], [52, 0.5]])


def offset_env():
    return Probe(
        spaces.Box(np.float32([40, -2]), np.float32([60, 2])), spaces.Box(np.float32([0, -1]), np.float32([400, 3]))
    )


def means(model, states=STATES):
    return distribution(model.policy, states).mode().numpy(force=True)


@pytest.mark.parametrize("with_bias", [False, True])
@pytest.mark.parametrize("basis", ["identity", "polynomial"])
def test_get_and_set_after_training(basis, with_bias):
    model = update(small(TRPO, offset_env(), "LinearPolicy", policy_kwargs={"basis": basis, "with_bias": with_bias}), 2)
    features = (lambda x: x) if basis == "identity" else (lambda x: polynomial(x.astype(float), 2))
    gain, bias = model.policy.get_gain()
    assert gain.all() and means(model) == pytest.approx(features(STATES) @ gain.T + bias, rel=1e-4, abs=1e-4)

    gain, bias, far = np.random.default_rng(0).normal(size=gain.shape), [7, -3], 1000 * STATES
    model.policy.set_gain(gain, bias)
    for states in (STATES, far):
        assert means(model, states) == pytest.approx(features(states) @ gain.T + bias, rel=1e-3)
    assert model.policy.get_gain()[1] == pytest.approx(bias, abs=1e-3)


@each(ALL)
def test_it_starts_as_the_gain_and_first_statistics_leave_it_so(cls, tmp_path):
    gain, bias = np.array([[3, 20], [0.01, -0.5]]), [10, 0.5]
    still = {"learning_rate": 0} if cls.__name__ not in ("NPG", "TRPO") else {"target_kl": 1e-12}
    sizes = {"n_steps": 64} if cls in FIXED_LENGTH else {}
    model = cls("LinearPolicy", offset_env(), policy_kwargs={"gain": gain, "bias": bias}, seed=0, **still, **sizes)
    assert np.array_equal(model.policy.get_gain()[0], np.float32(gain))
    update(model, 2).save(tmp_path / "model")
    assert means(load(tmp_path / "model")) == pytest.approx(STATES @ gain.T + bias, abs=1e-3)
    assert logged(model, "controller/gain[0][1]") == pytest.approx(20, rel=1e-3)
    model.policy.save(tmp_path / "policy")
    assert LinearPolicy.load(tmp_path / "policy").get_gain()[1] == pytest.approx(bias, abs=1e-2)


@pytest.mark.on_cpu
@each([ENAC, PGPE])
def test_a_gain_is_tuned_just_as_the_same_controller_is(cls):
    linear = update(cls("LinearPolicy", Target(), policy_kwargs={"gain": [0.001, 0]}, seed=0), 4)
    gain, bias = linear.policy.get_gain()
    assert gain[0] == pytest.approx(values(update(tuner(cls), 4)), rel=1e-2)
    assert bias == 0 and logged(linear, "train/back_end") == "closed_form"


def test_a_gain_on_logits_and_bad_gains():
    model = ENAC("LinearPolicy", "CartPole-v1", policy_kwargs={"gain": [[0, 0, 0, 0], [0, 0, 1, 1]]})
    assert model.predict(np.float32([[0, 0, 1, 0], [0, 0, 0, -1]]), deterministic=True)[0].tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"shape \(2, 4\)"):
        model.policy.set_gain(np.ones((4, 2)))
    with pytest.raises(ValueError, match="with_bias=True"):
        model.policy.set_gain(np.ones((2, 4)), [0, 1])
