"""Reading a zip's entries for ``load`` and ``warm_start``, with a clear error for whatever does not fit."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch as th
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_pg_extras.collection.vec_normalize import has_vec_normalize, with_statistics
from sb3_pg_extras.persistence.archive import Archive, Source
from sb3_pg_extras.persistence.saving import package_classes
from sb3_pg_extras.policies import POLICIES
from sb3_pg_extras.policies.base import is_optional_entry

_POLICY_ENTRIES = {"policy_class", "policy_kwargs", "use_sde", "observation_space", "action_space"}


def refuse_other_algorithm(archive: Archive, cls: type) -> None:
    """A user's subclass loads what its bases saved, but one method of this package never loads another's."""
    loadable = cls.__mro__[: cls.__mro__.index(package_classes(cls)[0]) + 1]
    if archive.algorithm() not in [base.__name__ for base in loadable]:
        raise ValueError(
            f"{archive.name} was saved by {archive.algorithm()}, not {cls.__name__}: use sb3_pg_extras.load(path), "
            f"or {cls.__name__}.warm_start(path, env) to start from its policy"
        )


def refuse_policy_changes(archive: Archive, arguments: dict[str, Any]) -> None:
    """Raise a ValueError if an argument that is given with a saved policy would change what its weights mean."""
    changed = [name for name in ("action_center", "action_scale") if arguments.get(name) is not None]
    if "use_sde" in arguments and arguments["use_sde"] != archive.data["use_sde"]:
        changed.append("use_sde")
    if changed:
        raise ValueError(
            f"{changed[0]} is part of the saved policy, and another would change its actions: leave it out"
        )


def sizes_to_choose_again(archive: Archive, custom_objects: dict[str, Any]) -> dict[str, Any]:
    """None for a batch size that is still the default for the saved number of envs, since that number may change."""
    defaults = archive.data.get("chosen_sizes", {})
    return {name: None for name, size in defaults.items() if archive.data[name] == size and name not in custom_objects}


def replacements(archive: Archive, custom_objects: dict[str, Any]) -> dict[str, Any]:
    """What to use in place of the zip's own entries."""
    archive.refuse_foreign_code(custom_objects)
    policy = archive.data.get("policy_class")
    return ({"policy_class": POLICIES[policy]} if isinstance(policy, str) else {}) | custom_objects


@contextlib.contextmanager
def nothing_missing(archive: Archive) -> Iterator[None]:
    """SB3 only warns of an entry that it cannot unpickle, and goes on to build another model without it."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Could not deserialize object")
            yield
    except (ImportError, KeyError, UserWarning) as error:
        remedy = "install or import it, or give a replacement in custom_objects"
        raise ValueError(f"{archive.name} needs something that is missing here ({error}): {remedy}") from error


def read_policy(archive: Archive, env: VecEnv) -> tuple[dict[str, Any], Any]:
    """The constructor arguments that rebuild a zip's policy on an env, and its weights. Nothing else is unpickled."""
    unused = dict.fromkeys(archive.data.keys() - _POLICY_ENTRIES)
    with nothing_missing(archive):
        data, parameters, _ = load_from_zip_file(archive, custom_objects=replacements(archive, unused), device="cpu")
    assert data is not None
    if archive.data.get("_last_original_obs") is not None and not has_vec_normalize(env):
        raise ValueError(
            f"{archive.name} was trained under VecNormalize, whose statistics it does not hold: "
            "pass VecNormalize.load(statistics_path, env) as the env"
        )
    check_for_correct_spaces(env, data["observation_space"], data["action_space"])
    # The saved optimiser's settings belong to the other algorithm.
    architecture = {name: value for name, value in data["policy_kwargs"].items() if not name.startswith("optimizer")}
    arguments = {"policy": data["policy_class"], "use_sde": data["use_sde"], "policy_kwargs": architecture}
    return arguments, parameters["policy"]


def load_weights(policy: th.nn.Module, saved: dict[str, th.Tensor], source: str) -> None:
    """``load_state_dict``, with an error that names the first weights whose shapes differ."""
    own = policy.state_dict()
    for key in sorted(saved.keys() | own.keys()):
        there, here = (tuple(weights[key].shape) if key in weights else "absent" for weights in (saved, own))
        if there != here and not is_optional_entry(key):
            raise ValueError(
                f"The shape of {key} is {there} in {source} and {here} in this policy: "
                "leave out policy_kwargs, so that the saved ones are used"
            )
    policy.load_state_dict(saved)


def normalized_as(archive: Archive, env: VecEnv) -> VecEnv:
    """The env with the ``VecNormalize`` statistics that the zip holds, if it holds any."""
    statistics = archive.data.get("vec_normalize")
    return env if statistics is None else with_statistics(env, statistics)


def lacks_vec_normalize(archive: Archive, env: Any) -> bool:
    """Whether the saved policy needs normalised observations, and the env that the user gave has raw ones."""
    statistics = archive.data.get("vec_normalize")
    return statistics is not None and statistics["settings"]["norm_obs"] and not has_vec_normalize(env)


def load_vec_normalize(path: Source, venv: VecEnv, training: bool = False) -> VecEnv:
    """An env that normalises as the saved model's did when it was saved; ``venv`` itself if that did not.

    :param venv: gets a ``VecNormalize`` wrapper, unless it has one for the statistics to go into
    :param training: if false, the statistics stay fixed and rewards are raw, as evaluation needs
    """
    archive = Archive(path)
    archive.algorithm()
    statistics = archive.data["vec_normalize"]
    if statistics is None:
        return venv
    venv = with_statistics(venv, statistics)
    wrapper = unwrap_vec_normalize(venv)
    assert wrapper is not None
    wrapper.training, wrapper.norm_reward = training, training and statistics["settings"]["norm_reward"]
    return venv
