"""How a run gets its model from a saved one: by resuming it, or by a warm start from another algorithm's policy."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.experiments.building import share_discount
from sb3_pg_extras.experiments.config import SEED_LIMIT, RunConfig, resolve_config, warn_of_plain_steps
from sb3_pg_extras.experiments.errors import blame
from sb3_pg_extras.experiments.hyperparams import ENV_KEYS, POLICY_KEYS, constructor_arguments
from sb3_pg_extras.experiments.model_files import load_model, restore_statistics
from sb3_pg_extras.experiments.names import algorithm_class, canonical_algo
from sb3_pg_extras.experiments.saved import ModelFile

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resume:
    """
    Go on training a saved model.

    :param saved: The model
    :param changes: The hyperparameters that differ from those it was trained with
    :param reseed: Start a new random stream from the config's seed, instead of continuing the saved one
    """

    saved: ModelFile
    changes: dict[str, Any]
    reseed: bool = False

    def make_model(self, config: RunConfig, env: VecEnv, **kwargs: Any) -> BaseAlgorithm:
        """Load the model, as ``building.make_model`` builds a new one."""
        kwargs |= constructor_arguments(self.changes, algorithm_class(config.algo))
        model = load_model(self.saved.path, config.algo, env, self.saved.statistics, device=config.device, **kwargs)
        share_discount(config, model)
        if not isinstance(model, PolicyGradient):
            # Its random stream is not saved, and the first seed would replay the start of the run.
            model.set_random_seed((config.seed + model.num_timesteps) % SEED_LIMIT)
        elif self.reseed:
            model.set_random_seed(config.seed)
        return model


@dataclass(frozen=True)
class WarmStart:
    """
    Start one of our algorithms, at step 0, from the policy of another of ours, PPO, A2C or sb3-contrib's TRPO.

    :param saved: That model
    """

    saved: ModelFile

    def make_model(self, config: RunConfig, env: VecEnv, **kwargs: Any) -> BaseAlgorithm:
        """Build the model around the saved policy, as ``building.make_model`` builds a new one."""
        cls = algorithm_class(config.algo)
        restore_statistics(self.saved.path, env, self.saved.statistics)
        kwargs |= constructor_arguments(config.hyperparams, cls)
        with blame(f"cannot start from {self.saved.path}"):
            model = cls.warm_start(self.saved.path, env, seed=config.seed, device=config.device, **kwargs)
        share_discount(config, model)
        return model


def resolve_start(
    saved: ModelFile,
    algo: str | None = None,
    env: str | None = None,
    *,
    seed: int | None = None,
    n_timesteps: int | None = None,
    conf_file: str | Path | None = None,
    entry: str | None = None,
    hyperparams: Mapping[str, Any] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    gym_packages: Sequence[str] = (),
    vec_env: str | None = None,
    device: str = "auto",
) -> tuple[RunConfig, Resume | WarmStart]:
    """
    Find the config of a run that starts from a saved model. The other arguments are those of ``resolve_config``.

    The config's ``n_timesteps`` is where a resumed run ends: after ``n_timesteps`` more steps, or else at the total
    that ``hyperparams`` or the named entry gives, or else at its first budget.
    """
    algo = canonical_algo(algo) if algo else None
    if any(key in (hyperparams or {}) for key in POLICY_KEYS):
        raise ValueError(f"the policy comes from {saved.path}; leave policy and policy_kwargs out of --hyperparams")
    is_warm = algo is not None and issubclass(algorithm_class(algo), PolicyGradient) and not saved.was_saved_by(algo)
    recorded = saved.config(algo, env, gym_packages=gym_packages, env_only=is_warm)
    if is_warm:
        config = _warm_config(saved, recorded, str(algo), seed, conf_file, entry)
    elif algo not in (None, recorded.algo):
        raise ValueError(f"{saved.path} was trained by {recorded.algo}, not {algo}; leave out --algo to resume it")
    else:
        config = replace(recorded, hyperparams=_drop(recorded.hyperparams, ["n_timesteps"]))
        config = config.with_entry(conf_file, entry)
        config = replace(config, hyperparams=_drop(config.hyperparams, POLICY_KEYS) | _keep(recorded, POLICY_KEYS))
    seed = config.seed if seed is None else seed
    config = replace(config, seed=seed, vec_env=vec_env or config.vec_env, device=device)
    config = config.override(hyperparams, env_kwargs)
    warn_of_plain_steps(config)
    if is_warm:
        logger.info("Warm start from the policy in %s", saved.path)
        return config.override({"n_timesteps": n_timesteps} if n_timesteps else {}), WarmStart(saved)
    budget = _budget(saved, n_timesteps, config.hyperparams.get("n_timesteps"))
    changes = dict(item for item in config.hyperparams.items() if item not in recorded.hyperparams.items())
    return config.override({"n_timesteps": budget}), Resume(saved, changes, reseed=seed != recorded.seed)


def _drop(hyperparams: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in hyperparams.items() if key not in keys}


def _keep(config: RunConfig, keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in config.hyperparams.items() if key in keys}


def _warm_config(
    saved: ModelFile, recorded: RunConfig, algo: str, seed: int | None, conf_file: str | Path | None, entry: str | None
) -> RunConfig:
    """Return the new algorithm's config, with the env as the saved policy knows it."""
    config = resolve_config(
        algo, recorded.env, seed=seed, conf_file=conf_file, entry=entry, gym_packages=recorded.gym_packages
    )
    settings = _drop(config.hyperparams, POLICY_KEYS if conf_file else (*POLICY_KEYS, *ENV_KEYS, "use_sde"))
    # Only our own policies are saved by name. SB3's, which are pickled, are networks.
    policy = name if isinstance(name := saved.header.get("policy_class"), str) else "MlpPolicy"
    tuned_for, dropped = config.hyperparams.get("policy", policy), sorted(settings.keys() - {"n_timesteps"})
    if dropped and tuned_for != policy and not (conf_file or entry):
        logger.warning("%s is for %s, not the saved policy; left out: %s", config.origin, tuned_for, ", ".join(dropped))
        settings = _drop(settings, dropped)
    return replace(config, hyperparams=settings | _keep(recorded, ENV_KEYS))


def _budget(saved: ModelFile, more: int | None, total: int | None) -> int:
    done = saved.header.get("num_timesteps", 0)
    budget = done + more if more else total or saved.header.get("_total_timesteps", 0)
    if budget <= done:
        raise ValueError(f"{saved.path} has finished its budget ({done} of {budget} steps); pass -n N for N more steps")
    logger.info("Resuming %s at %d of %d steps", saved.path, done, budget)
    return budget
