"""A config's names, looked up once. A run is built from the objects that they stand for."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gymnasium.envs.registration import EnvSpec

from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.experiments.config.hyperparams import constructor_arguments, policy_class
from sb3_pg_extras.experiments.config.names import algorithm_class, env_spec, import_object
from sb3_pg_extras.experiments.config.run_config import RunConfig, evaluation_seed
from sb3_pg_extras.experiments.errors import blame, expect


@dataclass(frozen=True)
class ResolvedRun:
    """A ``RunConfig`` with objects in place of its names. It stays in one process; workers are sent the config."""

    config: RunConfig
    algorithm: Any
    env_spec: EnvSpec
    #: None if the config leaves the choice to the env's observations.
    policy: type | None
    #: The keywords of the algorithm's constructor.
    arguments: dict[str, Any]
    env_wrappers: list[partial]
    vec_env_wrappers: list[partial]
    callbacks: list[partial]
    #: The keywords of ``VecNormalize``, or None if the config has no ``normalize``.
    normalize: dict[str, Any] | None

    @property
    def policy_normalizes(self) -> bool:
        """Whether the policy normalises the observations, which SB3's algorithms leave to ``VecNormalize``."""
        is_ours = issubclass(self.algorithm, PolicyGradient)
        return is_ours and self.normalize is not None and self.normalize.get("norm_obs", True)

    def for_evaluation(self, env_kwargs: dict[str, Any] | None = None) -> "ResolvedRun":
        """Return the run with its evaluation seed, and with these keywords added to its env's."""
        return replace(self, config=replace(self.config.override({}, env_kwargs), seed=evaluation_seed(self.config)))


def normalize_settings(config: RunConfig) -> dict[str, Any] | None:
    """Return the keywords that a config gives ``VecNormalize``, or None if it has no ``normalize``."""
    settings = config.hyperparams.get("normalize")
    return {} if settings is True else settings


def resolve_run(config: RunConfig | ResolvedRun) -> ResolvedRun:
    """Import all that a config names. A run that is resolved already is returned as it is."""
    if isinstance(config, ResolvedRun):
        return config
    expect("config", config, RunConfig, "give what resolve_config(algo, env) returns")
    spec, cls, settings = env_spec(config.env, config.gym_packages), algorithm_class(config.algo), config.hyperparams
    with blame(config.origin):
        return ResolvedRun(
            config=config,
            algorithm=cls,
            env_spec=spec,
            policy=policy_class(settings["policy"], cls) if "policy" in settings else None,
            arguments=constructor_arguments(settings, cls),
            env_wrappers=_factories(settings.get("env_wrapper", [])),
            vec_env_wrappers=_factories(settings.get("vec_env_wrapper", [])),
            callbacks=_factories(settings.get("callback", [])),
            normalize=normalize_settings(config),
        )


def _factories(items: list[dict[str, dict[str, Any]]]) -> list[partial]:
    return [partial(import_object(path), **kwargs) for item in items for path, kwargs in item.items()]
