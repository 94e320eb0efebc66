"""How a run gets its model from a saved one: by resuming it, or by a warm start from another algorithm's policy."""

import logging
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.experiments.building import normalizers, share_discount
from sb3_pg_extras.experiments.config import (
    DEFAULT_TIMESTEPS,
    SEED_LIMIT,
    RunConfig,
    draw_seed,
    read_entry,
    warn_of_plain_steps,
)
from sb3_pg_extras.experiments.errors import blame, expect
from sb3_pg_extras.experiments.hyperparams import ENV_KEYS, POLICY_KEYS, constructor_arguments, policy_class
from sb3_pg_extras.experiments.model_files import load_model, restore_statistics
from sb3_pg_extras.experiments.names import algorithm_class, canonical_algo
from sb3_pg_extras.experiments.normalization import configure_policy, normalize_settings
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
        changes = constructor_arguments(_drop(self.changes, POLICY_KEYS), algorithm_class(config.algo))
        with _keeping_settings(env):
            model = load_model(
                self.saved.path, config.algo, env, self.saved.statistics, device=config.device, **kwargs, **changes
            )
        _refuse_other_policy(self.changes, model, config, self.saved)
        # Loading sets attributes and runs no constructor, so an argument that is not kept as one would do nothing.
        if window := changes.pop("stats_window_size", None):
            model._stats_window_size = window
            model.ep_info_buffer = deque(model.ep_info_buffer or (), window)
            model.ep_success_buffer = deque(model.ep_success_buffer or (), window)
        if fixed := sorted(changes.keys() - self.saved.header.keys()):
            raise ValueError(f"{config.origin}: {fixed[0]} is fixed once a model is built; leave it out to resume")
        configure_policy(config, model)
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
        kwargs |= constructor_arguments(_drop(config.hyperparams, POLICY_KEYS), cls)
        with _keeping_settings(env):
            restore_statistics(self.saved.path, env, self.saved.statistics)
            with blame(f"cannot start from {self.saved.path}"):
                model = cls.warm_start(self.saved.path, env, seed=config.seed, device=config.device, **kwargs)
        _refuse_other_policy(config.hyperparams, model, config, self.saved)
        configure_policy(config, model)
        share_discount(config, model)
        return model


@contextmanager
def _keeping_settings(env: VecEnv) -> Iterator[None]:
    """A model's statistics come with the settings that it was trained with, but the new run's are its config's."""
    built = [(normalizer, normalizer.clip_obs, normalizer.epsilon) for normalizer in normalizers(env)]
    yield
    for normalizer, clip_obs, epsilon in built:
        normalizer.clip_obs, normalizer.epsilon = clip_obs, epsilon


def _refuse_other_policy(given: dict[str, Any], model: BaseAlgorithm, config: RunConfig, saved: ModelFile) -> None:
    """A config file may describe the saved policy, as the run's own file does, but it cannot change it."""
    wanted = constructor_arguments(given, type(model)).get("policy_kwargs") or {}
    used = vars(model.policy) | model.policy_kwargs
    different = [f"policy_kwargs: {key}" for key, value in wanted.items() if key not in used or used[key] != value]
    # In a warm start, SB3's policy class is built as ours of the same name.
    if "policy" in given and policy_class(given["policy"], type(model)) not in (model.policy_class, type(model.policy)):
        different.insert(0, "policy")
    if different:
        cause = f"the policy comes from {saved.path}, whose {different[0]} is another"
        raise ValueError(f"{config.origin}: {cause}; leave policy and policy_kwargs out of the entry")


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
    expect("saved", saved, ModelFile, "give ModelFile.find(path)")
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
        # A shipped entry is not the user's to edit, so its policy gives way. One in the user's file is checked.
        settings = config.hyperparams if conf_file else _drop(config.hyperparams, POLICY_KEYS)
        config = replace(config, hyperparams=_keep(recorded, POLICY_KEYS) | settings)
    seed = config.seed if seed is None else seed
    config = replace(config, seed=seed, vec_env=vec_env or config.vec_env, device=device)
    config = replace(config, needs_normalized_env=saved.needs_normalized_env)
    config = config.override(hyperparams, env_kwargs)
    _refuse_unused_discount(config, recorded)
    _refuse_other_inputs(config, recorded)
    warn_of_plain_steps(config)
    if is_warm:
        logger.info("Warm start from the policy in %s", saved.path)
        budget = n_timesteps or config.hyperparams.get("n_timesteps", DEFAULT_TIMESTEPS)
        return config.override({"n_timesteps": budget}), WarmStart(saved)
    budget = _budget(saved, n_timesteps, config.hyperparams.get("n_timesteps"))
    changes = dict(item for item in config.hyperparams.items() if item not in recorded.hyperparams.items())
    # The record names the whole of the saved policy, of which a file may give a part.
    config = replace(config, hyperparams=config.hyperparams | _keep(recorded, POLICY_KEYS))
    return config.override({"n_timesteps": budget}), Resume(saved, changes, reseed=seed != recorded.seed)


def _refuse_other_inputs(config: RunConfig, recorded: RunConfig) -> None:
    """The weights fit the observations that were normalised, so that choice stays."""
    before, now = normalize_settings(recorded), normalize_settings(config)
    for key, default in {"norm_obs": True, "norm_obs_keys": None}.items():
        if before is not None and now is not None and (used := before.get(key, default)) != now.get(key, default):
            raise ValueError(f"the model was trained with {key}={used}, which cannot change; give that under normalize")


def _refuse_unused_discount(config: RunConfig, recorded: RunConfig) -> None:
    before, now = (
        settings.get("gamma") if isinstance(settings := each.hyperparams.get("normalize"), dict) else None
        for each in (recorded, config)
    )
    if now not in (None, before, gamma := config.hyperparams.get("gamma", now)):
        raise ValueError(f"normalize takes the run's gamma, {gamma}, and not {now}; change gamma itself instead")


def _drop(hyperparams: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in hyperparams.items() if key not in keys}


def _keep(config: RunConfig, keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in config.hyperparams.items() if key in keys}


def _warm_config(
    saved: ModelFile, recorded: RunConfig, algo: str, seed: int | None, conf_file: str | Path | None, entry: str | None
) -> RunConfig:
    """Return the new algorithm's config, with the env as the saved policy knows it."""
    seed = draw_seed() if seed is None else seed
    config = RunConfig(algo, recorded.env, seed, _keep(recorded, ENV_KEYS), recorded.gym_packages)
    if conf_file:
        return config.with_entry(conf_file, entry)
    shipped, origin = read_entry(algo, recorded.env, None, entry)
    settings = _drop(shipped, (*POLICY_KEYS, *ENV_KEYS, "use_sde"))
    # Only our own policies are saved by name. SB3's, which are pickled, are networks.
    policy = name if isinstance(name := saved.header.get("policy_class"), str) else "MlpPolicy"
    tuned_for, dropped = shipped.get("policy", policy), sorted(settings.keys() - {"n_timesteps"})
    if dropped and tuned_for != policy and not entry:
        logger.warning("%s is for %s, not the saved policy; left out: %s", origin, tuned_for, ", ".join(dropped))
        settings = _drop(settings, dropped)
    return replace(config, hyperparams=settings | config.hyperparams, origin=origin)


def _budget(saved: ModelFile, more: int | None, total: int | None) -> int:
    done = saved.header.get("num_timesteps", 0)
    budget = done + more if more else total or saved.header.get("_total_timesteps", 0)
    if budget <= done:
        raise ValueError(f"{saved.path} has finished its budget ({done} of {budget} steps); pass -n N for N more steps")
    logger.info("Resuming %s at %d of %d steps", saved.path, done, budget)
    return budget
