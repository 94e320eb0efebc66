"""Saving, loading, resuming and warm starts."""

import base64
import io
import json
import os
import subprocess
import sys
import threading
import warnings
import zipfile

import numpy as np
import pytest
import sb3_contrib
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

from sb3_pg_extras import ENAC, NAC, NPG, TRPO, load, load_vec_normalize
from sb3_pg_extras.policies import LinearPolicy, MlpPolicy
from tests.envs import Drift, Probe
from tests.support import ALL, Hook, Subclassed, each, small, state, update, vec

OBSERVATIONS = np.random.default_rng(0).normal(2, 2, (20, 2)).astype(np.float32)


def actions(model):
    return model.predict(OBSERVATIONS, deterministic=True)[0]


def entries(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("data"))


def rewrite(path, **changes):
    data = entries(path) | changes
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | {"data": json.dumps(data)}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.zip"


def test_a_new_process_needs_nothing_but_the_zip(tmp_path):
    expected = {}
    for cls in ALL:
        model = update(small(cls, Drift()), 2)
        model.save(tmp_path / cls.__name__)
        expected[cls.__name__] = actions(model).tolist()
    program = (
        "import json, sys, sb3_pg_extras\n"
        "names, observations = json.load(sys.stdin)\n"
        "models = [sb3_pg_extras.load(name) for name in names]\n"
        "print(json.dumps({type(m).__name__: m.predict(observations, deterministic=True)[0].tolist() for m in models}))"
    )
    request = json.dumps([list(expected), OBSERVATIONS.tolist()])
    reply = subprocess.check_output([sys.executable, "-c", program], input=request, text=True, cwd=tmp_path)
    assert json.loads(reply) == expected


@pytest.mark.parametrize("variant", ["plain", "general-path", "vec-normalize", "two-envs", "no-seed"])
@each(ALL)
def test_a_resumed_run_is_bit_identical(cls, variant, path):
    def env():
        envs = vec(Drift(), 2 if variant == "two-envs" else 1)
        return VecNormalize(envs) if variant == "vec-normalize" else envs

    arguments = {"general-path": {"policy": Subclassed}, "no-seed": {"seed": None}}.get(variant, {})
    model = update(small(cls, env(), **arguments, **({"forgetting": 0.5} if cls is NAC and not arguments else {})), 2)
    model.save(path)
    resumed = update(cls.load(path, env()), 2)
    assert np.array_equal(state(resumed), state(update(model, 2)))
    assert (resumed.num_timesteps, resumed._n_updates) == (model.num_timesteps, 4)


@pytest.mark.parametrize("schedule", ["lin_0.01", lambda progress: 0.01 * progress])
@each(ALL)
def test_any_checkpoint_finishes_the_budget_with_the_same_weights(cls, schedule, tmp_path):
    model = small(cls, Drift(), learning_rate=schedule).learn(300, callback=CheckpointCallback(45, str(tmp_path)))
    checkpoints = list(tmp_path.iterdir())
    assert len(checkpoints) >= 6
    for checkpoint in checkpoints:
        resumed = load(checkpoint, Drift())
        resumed.learn(300 - resumed.num_timesteps, reset_num_timesteps=False)
        assert np.array_equal(state(resumed), state(model)) and resumed.num_timesteps == model.num_timesteps


def test_a_resumed_run_meets_new_start_states(path):
    first = []
    model = update(small(ENAC, Probe()), callback=Hook(start=lambda callback: first.append(callback.model._last_obs)))
    model.save(path)
    assert not np.array_equal(load(path, Probe()).env.reset(), first[0])


@pytest.mark.parametrize("policy", ["MlpPolicy", LinearPolicy])
@each(ALL)
def test_the_zip_names_its_algorithm_and_holds_no_code_of_ours(cls, policy, path):
    update(small(cls, VecNormalize(vec(Drift())), policy, learning_rate="lin_0.01")).save(path)
    data = entries(path)
    assert (data["algorithm"], data["format_version"]) == (cls.__name__, 2)
    pickles = [
        base64.b64decode(entry[":serialized:"])
        for entry in data.values()
        if isinstance(entry, dict) and ":serialized:" in entry
    ]
    assert pickles and not any(b"sb3_pg_extras" in blob or b"_make_function" in blob for blob in pickles)


@each(ALL)
def test_a_failed_save_leaves_the_last_one(cls, path, monkeypatch):
    model = small(cls, Drift())
    model.save(path)
    good = path.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError("disk full")))
        update(model).save(path)
    model.lock = threading.Lock()
    with pytest.raises(TypeError):
        model.save(path)
    assert path.read_bytes() == good and list(path.parent.iterdir()) == [path]


def test_streams_new_folders_and_dotted_names(tmp_path):
    model, stream = update(small(TRPO, Drift())), io.BytesIO()
    (tmp_path / "run").mkdir()
    for target in (stream, tmp_path / "new" / "folder" / "model", str(tmp_path / "gamma_0.9"), tmp_path / "run"):
        model.save(target)
        assert np.array_equal(state(load(target)), state(model))


@each(ALL)
def test_a_wrong_or_damaged_file_is_named_with_the_cause(cls, path):
    def refused(words):
        with pytest.raises(ValueError, match=f"model.zip.*{words}"):
            cls.load(path)

    with pytest.raises(FileNotFoundError, match=r"model\.zip"):
        cls.load(path)
    small(cls, Drift()).save(path)
    good = path.read_bytes()
    rewrite(path, format_version=3)
    refused("format version 3.*upgrade")
    middle = len(good) // 2
    for damaged in (good[:middle], b"", good[:200] + b"?" + good[201:]):
        path.write_bytes(damaged)
        refused("damaged")
    PPO("MlpPolicy", Drift()).save(path)
    refused("not saved by sb3-pg-extras.*warm_start")
    other = TRPO if cls is NPG else NPG
    small(other, Drift()).save(path)
    refused(f"saved by {other.__name__}, not {cls.__name__}")


def test_a_users_subclass_loads_as_itself(path):
    class Mine(ENAC):
        pass

    Mine("MlpPolicy", Drift()).save(path)
    assert type(load(path)) is Mine
    ENAC("MlpPolicy", Drift()).save(path)
    assert type(Mine.load(path)) is Mine


def test_another_pythons_schedule_is_not_needed_to_evaluate_and_is_asked_for_to_train(path):
    model = update(small(TRPO, Drift(), target_kl=lambda progress: 0.01))
    model.save(path)
    rewrite(path, python="3.0", target_kl=entries(path)["target_kl"] | {"python": "3.0"})
    load(path).save(path)
    assert np.array_equal(actions(load(path)), actions(model))
    with pytest.raises(ValueError, match=r"Python 3\.0.*load\(path, target_kl="):
        update(load(path, Drift()))
    assert update(load(path, Drift(), target_kl=0.01))._n_updates == 2


def test_another_pythons_policy_code_is_asked_for(path):
    policy_kwargs = {"basis": lambda observations: observations**2}
    model = update(small(ENAC, Drift(), "LinearPolicy", policy_kwargs=policy_kwargs))
    model.save(path)
    rewrite(path, python="3.0")
    with pytest.raises(ValueError, match=r"policy_kwargs as code for Python 3\.0.*custom_objects"):
        load(path)
    assert np.array_equal(actions(load(path, custom_objects={"policy_kwargs": policy_kwargs})), actions(model))


@each(ALL)
@pytest.mark.filterwarnings("ignore:This model was trained under VecNormalize")
def test_each_zip_holds_the_vec_normalize_statistics_of_its_moment(cls, path):
    env, means = VecNormalize(vec(Drift()), clip_obs=3), []

    def save_once(callback):
        if callback.n_calls == 70:
            callback.model.save(path)
            means.append(env.obs_rms.mean.copy())

    model = small(cls, env).learn(200, callback=Hook(step=save_once))
    assert model.policy.normalizer is None and not np.array_equal(env.obs_rms.mean, means[0])
    load(path).save(path)
    late = load(path)
    late.set_env(Drift())
    frozen = load_vec_normalize(path, vec(Drift()))
    assert not frozen.training and not frozen.norm_reward
    for restored in (load(path, Drift()).env, load(path, VecNormalize(vec(Drift()))).env, late.env, frozen):
        assert np.array_equal(restored.obs_rms.mean, means[0]) and restored.clip_obs == 3
        assert not isinstance(restored.venv, VecNormalize)
    model.save(path)
    assert np.array_equal(actions(load(path, Drift())), actions(model))


@pytest.mark.parametrize(
    "settings", [{"clip_obs": np.int64(5), "gamma": np.float32(0.5)}, {"clip_obs": np.array([1, 2])}]
)
@each(ALL)
def test_vec_normalize_settings_of_numpys_types_are_saved(cls, settings, path):
    update(small(cls, env := VecNormalize(vec(Drift()), **settings))).save(path)
    for loaded in (load(path, Drift()).env, load_vec_normalize(path, vec(Drift())), NPG.warm_start(path, Drift()).env):
        assert np.array_equal(loaded.normalize_obs(100 * OBSERVATIONS), env.normalize_obs(100 * OBSERVATIONS))


def test_predict_warns_once_unless_the_model_was_handed_a_vec_normalize(path):
    update(small(TRPO, VecNormalize(vec(Drift())))).save(path)
    unaware, late = [load(path), load(path, Drift()), NPG.warm_start(path, Drift())], load(path)
    late.set_env(VecNormalize(vec(Drift())))
    for model in unaware:
        with pytest.warns(UserWarning, match="load_vec_normalize"):
            model.predict(OBSERVATIONS)
    aware = load(path, load_vec_normalize(path, vec(Drift())))
    update(small(TRPO, VecNormalize(vec(Drift()), norm_obs=False))).save(path)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for model in (*unaware, late, aware, load(path)):
            model.predict(OBSERVATIONS)


def test_a_folder_is_refused_with_the_name_of_a_zip_in_it(tmp_path):
    small(TRPO, Drift()).save(tmp_path / "Drift-v0")
    with pytest.raises(FileNotFoundError, match=r"is a folder.*Drift-v0\.zip"):
        load(tmp_path)


def test_vec_normalize_under_another_wrapper_is_put_in_its_place(path):
    update(small(TRPO, VecFrameStack(VecNormalize(vec(Drift())), 2))).save(path)
    with pytest.raises(ValueError, match="load_vec_normalize"):
        load(path, VecFrameStack(vec(Drift()), 2))
    assert update(load(path, VecFrameStack(load_vec_normalize(path, vec(Drift()), training=True), 2)))._n_updates == 2


@pytest.mark.parametrize("policy", [MlpPolicy, LinearPolicy])
def test_a_policy_saved_alone_keeps_its_statistics(policy, tmp_path):
    model = update(small(TRPO, Drift(), policy))
    model.policy.save(tmp_path / "policy")
    assert np.array_equal(actions(policy.load(tmp_path / "policy")), actions(model))


@pytest.fixture(scope="module", params=[PPO, A2C, sb3_contrib.TRPO])
def donor(request, tmp_path_factory):
    model = request.param("MlpPolicy", Drift(), n_steps=128, seed=0, policy_kwargs={"net_arch": [6, 5]}).learn(128)
    path = tmp_path_factory.mktemp("donor") / "donor.zip"
    model.save(path)
    return path, actions(model)


@each(ALL)
def test_a_warm_start_acts_the_same_until_its_first_update(cls, donor):
    path, expected = donor
    model, seen = cls.warm_start(path, Drift(), seed=0, **({"n_steps": 64} if cls.bootstraps else {})), []
    update(model, callback=Hook(end=lambda _: seen.append(actions(model))))
    np.testing.assert_array_equal(seen, [expected])
    assert not np.array_equal(actions(model), expected)


def test_a_warm_start_names_a_mismatch(donor):
    with pytest.raises(ValueError, match=r"action_net.weight is \(1, 5\) in .*donor.zip and \(1, 4\)"):
        TRPO.warm_start(donor[0], Drift(), policy_kwargs={"net_arch": [6, 4]})
    with pytest.raises(ValueError, match=r"Action spaces do not match.*\(1,\).*\(2,\)"):
        TRPO.warm_start(donor[0], Drift(action_dim=2))


def test_a_warm_start_asks_for_the_statistics_that_sb3_did_not_save(path):
    PPO("MlpPolicy", VecNormalize(vec(Drift())), n_steps=64).learn(64).save(path)
    with pytest.raises(ValueError, match=r"VecNormalize\.load"):
        TRPO.warm_start(path, Drift())


def test_a_warm_start_from_one_of_ours_keeps_its_normaliser(path):
    model = update(small(ENAC, Drift()))
    model.save(path)
    assert np.array_equal(actions(TRPO.warm_start(path, Drift())), actions(model))


def test_loading_onto_a_training_env_leaves_the_first_model_its_statistics(tmp_path):
    def trained(interruption):
        env = VecNormalize(vec(Drift()))
        model = update(small(TRPO, env))
        model.save(tmp_path / "early")
        update(model, 2)
        interruption(env)
        model.save(tmp_path / "late")
        return entries(tmp_path / "late.zip")["vec_normalize"], state(update(model)).tolist(), env.obs_rms.count

    def load_the_early_one(env):
        load(tmp_path / "early", env)
        assert env.obs_rms.count == entries(tmp_path / "early.zip")["vec_normalize"]["moments"]["observations"]["count"]

    assert trained(load_the_early_one) == trained(lambda env: None)


def test_load_finds_the_newest_user_class_even_under_one_of_our_names(tmp_path):
    old, new = (type("ENAC", (NAC,), {}) for _ in range(2))
    for cls in (new, ENAC):
        cls("MlpPolicy", Drift()).save(tmp_path / "model")
        assert type(load(tmp_path / "model")) is cls is not old


def test_load_tells_apart_user_classes_of_one_name_or_says_that_it_cannot(path):
    twins = [type("Twin", (base,), {"__module__": module}) for base, module in [(ENAC, "one"), (TRPO, "other")]]
    for cls in twins:
        cls("MlpPolicy", Drift()).save(path)
        assert type(load(path)) is cls
    rewrite(path, user_class="moved.Twin")
    with pytest.raises(ValueError, match="own load"):
        load(path)


class Activation(nn.ReLU):
    pass


def test_an_entry_that_cannot_be_unpickled_is_an_error_and_not_another_network(tmp_path, monkeypatch):
    small(TRPO, Drift(), policy_kwargs={"activation_fn": Activation}).save(tmp_path / "model")
    monkeypatch.delitem(globals(), "Activation")
    for open_it in (load, ENAC.warm_start):
        with pytest.raises(ValueError, match=r"(?s)missing here.*policy_kwargs.*Activation"):
            open_it(tmp_path / "model", Drift())
