"""A config's names, looked up once. A run is built from the objects that they stand for."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gymnasium.envs.registration import EnvSpec, load_env_creator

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
    #: The class or function that the env's registration names: for its native vector env, if the run is on that.
    env_creator: Any
    #: None if the config leaves the choice to the env's observations.
    policy: type | None
    #: The keywords of the algorithm's constructor.
    arguments: dict[str, Any]
    env_wrappers: list[partial]
    vec_env_wrappers: list[partial]
    callbacks: list[partial]

    @property
    def policy_normalizes(self) -> bool:
        """Whether the policy normalises the observations, which SB3's algorithms leave to ``VecNormalize``."""
        settings = self.config.normalize
        return issubclass(self.algorithm, PolicyGradient) and settings is not None and settings.get("norm_obs", True)

    def for_evaluation(self, env_kwargs: dict[str, Any] | None = None) -> "ResolvedRun":
        """Return the run with its evaluation seed, and with these keywords added to its env's."""
        return replace(self, config=replace(self.config.override({}, env_kwargs), seed=evaluation_seed(self.config)))


def resolve_run(config: RunConfig | ResolvedRun) -> ResolvedRun:
    """Import all that a config names. A run that is resolved already is returned as it is."""
    if isinstance(config, ResolvedRun):
        return config
    expect("config", config, RunConfig, "give what resolve_config(algo, env) returns")
    spec, cls, settings = env_spec(config.env, config.gym_packages), algorithm_class(config.algo), config.hyperparams
    with blame(f"cannot make {config.env}"):
        entry_point = spec.vector_entry_point if config.is_native else spec.entry_point
        creator = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    with blame(config.origin):
        return ResolvedRun(
            config=config,
            algorithm=cls,
            env_spec=spec,
            env_creator=creator,
            policy=policy_class(settings["policy"], cls) if "policy" in settings else None,
            arguments=constructor_arguments(settings, cls),
            env_wrappers=_factories(settings.get("env_wrapper", [])),
            vec_env_wrappers=_factories(settings.get("vec_env_wrapper", [])),
            callbacks=_factories(settings.get("callback", [])),
        )


def _factories(items: list[dict[str, dict[str, Any]]]) -> list[partial]:
    return [partial(import_object(path), **kwargs) for item in items for path, kwargs in item.items()]
