"""Saving, loading and warm starts."""

import contextlib
import copy
import io
import os
import warnings
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch as th
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize
from typing_extensions import Self

from sb3_pg_extras.collection.envs import mask_reader
from sb3_pg_extras.collection.vec_normalize import read_statistics, with_statistics
from sb3_pg_extras.core.archive import Archive, Source
from sb3_pg_extras.core.arguments import refuse_unknown
from sb3_pg_extras.core.migrations import FORMAT_VERSION
from sb3_pg_extras.core.model import Model
from sb3_pg_extras.core.schedules import PYTHON, SCHEDULED, SavedSchedule
from sb3_pg_extras.files import write_atomically
from sb3_pg_extras.policies import POLICIES

_POLICY_ENTRIES = ("policy_class", "policy_kwargs", "use_sde", "observation_space", "action_space")
_LIVE_MODELS: "weakref.WeakSet[SavedModel]" = weakref.WeakSet()


class SavedModel(Model):
    """A model that saves atomically, with no pickled code of this package, and checks what it loads."""

    #: What the env was registered as, and its ``VecNormalize``'s state, when the model was saved.
    env_id: str | None = None
    vec_normalize: dict[str, Any] | None = None
    #: As yaml, the modules, keywords and wrappers that ``sb3-pg train`` made the env with.
    env_config: str | None = None
    # The counters as they were after the last complete update, while a rollout or an update is under way.
    _last_complete: dict[str, Any] | None = None
    # True while the env's ``VecNormalize`` holds another model's statistics, and ``vec_normalize`` holds this one's.
    _displaced = False

    @classmethod
    def user_class_name(cls) -> str | None:
        """The full name of a user's subclass. This package's classes have none, so that their modules can move."""
        return None if cls is cls.package_class() else f"{cls.__module__}.{cls.__qualname__}"

    def _excluded_save_params(self) -> list[str]:
        own = "lr_schedule", "_chooses_device", "_probe_stream", "_last_complete", "_displaced"
        return [*super()._excluded_save_params(), *own, "_may_get_raw_observations"]

    def save(self, path: Source, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """As in SB3, and atomic. In the middle of a rollout it saves the last complete update, counters included."""
        saved = copy.copy(self)
        entries = vars(saved)
        entries.update(self._last_complete or {})
        entries.update(algorithm=type(self).__name__, format_version=FORMAT_VERSION, python=PYTHON)
        entries.update(user_class=self.user_class_name(), needs_masks=self.policy.needs_masks)
        entries.update(env_id=self.env_id, env_config=self.env_config, vec_normalize=self._statistics())
        if self.policy_class in POLICIES.values():
            entries["policy_class"] = self.policy_class.__name__
        for name in SCHEDULED:
            if callable(entries.get(name)):
                entries[name] = SavedSchedule.of(name, entries[name])
        content = io.BytesIO()
        Model.save(saved, content, exclude, include)
        if isinstance(path, str | os.PathLike):
            write_atomically(path if Path(path).suffix else Path(path).with_suffix(".zip"), content.getvalue())
        else:
            path.write(content.getvalue())

    def _statistics(self) -> dict[str, Any] | None:
        wrapper = self.get_vec_normalize_env()
        return self.vec_normalize if wrapper is None or self._displaced else read_statistics(wrapper)

    def _reclaim_statistics(self) -> None:
        if self._displaced and self.env is not None and self.vec_normalize is not None:
            _install_statistics(self.env, self.vec_normalize)
            self._displaced, self._last_obs = False, None

    def _setup_model(self) -> None:
        super()._setup_model()
        _LIVE_MODELS.add(self)
        self.policy.needs_masks = vars(self).pop("needs_masks", False)
        self._note_env_id()

    def _note_env_id(self) -> None:
        """Forget how the last env was made, and keep this one's id."""
        if self.env is None:
            return
        self.env_config = None
        self.policy.needs_masks = self.policy.needs_masks and mask_reader(self.env) is not None
        # Asking a worker process for a spec that it cannot pickle would kill it.
        if isinstance(envs := self.env.unwrapped, DummyVecEnv):
            self.env_id = getattr(envs.envs[0].unwrapped.spec, "id", None)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """As in SB3. A model that was trained under ``VecNormalize`` brings its statistics along."""
        env, statistics = self._wrap_env(env, self.verbose), self._statistics()
        self._may_get_raw_observations &= not _has_vec_normalize(env)
        if statistics is not None and (self.env is None or self._displaced or unwrap_vec_normalize(env) is None):
            env = _install_statistics(env, statistics)
        super().set_env(env, force_reset)
        self._displaced = False
        self._note_env_id()

    @classmethod
    def load(
        cls,
        path: Source,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """As in SB3. If the model was trained under ``VecNormalize``, ``env`` gets that wrapper and its statistics.

        Loading runs the pickles in the zip, so load only a file that you trust.

        :param kwargs: constructor arguments to change
        """
        refuse_unknown(cls.__name__, kwargs, cls.argument_names() - {"policy", "_init_setup_model"})
        archive = Archive(path)
        for name in kwargs.keys() & {"action_center", "action_scale"}:
            raise ValueError(f"{name} is part of the saved policy, and another would change its actions: leave it out")
        if archive.algorithm() not in cls._loadable_names():
            raise ValueError(
                f"{archive.name} was saved by {archive.algorithm()}, not {cls.__name__}: use sb3_pg_extras.load(path), "
                f"or {cls.__name__}.warm_start(path, env) to start from its policy"
            )
        if "stats_window_size" in kwargs:
            kwargs["_stats_window_size"] = kwargs.pop("stats_window_size")
        is_unaware = _needs_normalized(archive) and not _has_vec_normalize(env)
        if env is not None:
            env = cls._normalized_as(archive, env)
        replacements = _replacements(archive, custom_objects or {})
        with _whole(archive):
            model = super().load(archive, env, device, replacements, print_system_info, force_reset, **kwargs)
        model._may_get_raw_observations = is_unaware
        return model

    @classmethod
    def _loadable_names(cls) -> list[str]:
        """A user's subclass loads what its bases saved; one method of this package never loads another's."""
        return [base.__name__ for base in cls.__mro__[: cls.__mro__.index(cls.package_class()) + 1]]

    @classmethod
    def _normalized_as(cls, archive: Archive, env: GymEnv | str) -> VecEnv:
        wrapped = cls._wrap_env(maybe_make_env(env, verbose=0))
        statistics = archive.data.get("vec_normalize")
        return wrapped if statistics is None else _install_statistics(wrapped, statistics)

    @classmethod
    def warm_start(cls, path: Source, env: GymEnv | str, **kwargs: Any) -> Self:
        """A new model whose policy starts as the one in a zip of PPO, A2C, sb3-contrib's TRPO or this package.

        :param kwargs: constructor arguments; the policy's own come from the zip
        """
        archive = Archive(path)
        unused = dict.fromkeys(archive.data.keys() - set(_POLICY_ENTRIES))
        replacements = _replacements(archive, unused)
        with _whole(archive):
            data, parameters, _ = load_from_zip_file(archive, custom_objects=replacements, device="cpu")
        assert data is not None
        wrapped = cls._normalized_as(archive, env)
        was_normalized = archive.data.get("_last_original_obs") is not None
        if was_normalized and unwrap_vec_normalize(wrapped) is None:
            raise ValueError(
                f"{archive.name} was trained under VecNormalize, whose statistics it does not hold: "
                "pass VecNormalize.load(statistics_path, env) as the env"
            )
        check_for_correct_spaces(wrapped, data["observation_space"], data["action_space"])
        # The saved optimiser's settings belong to the other algorithm.
        architecture = {
            name: value for name, value in data["policy_kwargs"].items() if not name.startswith("optimizer")
        }
        kwargs["policy_kwargs"] = architecture | (kwargs.get("policy_kwargs") or {})
        model = cls(kwargs.pop("policy", data["policy_class"]), wrapped, **{"use_sde": data["use_sde"], **kwargs})
        weights: Any = parameters["policy"]
        _refuse_mismatch(archive.name, weights, model.policy.state_dict())
        model.policy.load_state_dict(weights)
        model._may_get_raw_observations = _needs_normalized(archive) and not _has_vec_normalize(env)
        return model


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
    venv = _install_statistics(venv, statistics)
    wrapper = unwrap_vec_normalize(venv)
    assert wrapper is not None
    wrapper.training, wrapper.norm_reward = training, training and statistics["settings"]["norm_reward"]
    return venv


def _install_statistics(env: VecEnv, statistics: dict[str, Any]) -> VecEnv:
    """The env with these statistics. A model that was training under its ``VecNormalize`` keeps its own aside."""
    if (wrapper := unwrap_vec_normalize(env)) is not None:
        for model in _LIVE_MODELS:
            if model.get_vec_normalize_env() is wrapper:
                model.vec_normalize, model._displaced = model._statistics(), True
    return with_statistics(env, statistics)


def _needs_normalized(archive: Archive) -> bool:
    statistics = archive.data.get("vec_normalize")
    return statistics is not None and statistics["settings"]["norm_obs"]


def _has_vec_normalize(env: GymEnv | str | None) -> bool:
    return isinstance(env, VecEnv) and unwrap_vec_normalize(env) is not None


@contextlib.contextmanager
def _whole(archive: Archive) -> Iterator[None]:
    """SB3 only warns of an entry that it cannot unpickle, and goes on to build another model without it."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Could not deserialize object")
            yield
    except (ImportError, KeyError, UserWarning) as error:
        remedy = "install or import it, or give a replacement in custom_objects"
        raise ValueError(f"{archive.name} needs something that is missing here ({error}): {remedy}") from error


def _replacements(archive: Archive, custom_objects: dict[str, Any]) -> dict[str, Any]:
    """What to use in place of the zip's own entries."""
    archive.refuse_foreign_code(custom_objects)
    policy = archive.data.get("policy_class")
    return ({"policy_class": POLICIES[policy]} if isinstance(policy, str) else {}) | custom_objects


def _refuse_mismatch(name: str, saved: dict[str, th.Tensor], own: dict[str, th.Tensor]) -> None:
    for key in sorted(saved.keys() | own.keys()):
        there, here = (tuple(weights[key].shape) if key in weights else "absent" for weights in (saved, own))
        if there != here and not key.startswith(("normalizer.", "scaler.")):
            raise ValueError(
                f"The shape of {key} is {there} in {name} and {here} in this policy: "
                "leave out policy_kwargs, so that the saved ones are used"
            )
