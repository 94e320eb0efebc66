"""How a run gets its model from a saved one: by resuming it, or by a warm start from another algorithm's policy."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.experiments.config.hyperparams import (
    ENV_KEYS,
    POLICY_KEYS,
    constructor_arguments,
    only,
    policy_class,
    without,
)
from sb3_pg_extras.experiments.config.names import algorithm_class, canonical_algo
from sb3_pg_extras.experiments.config.resolved import ResolvedRun, normalize_settings, resolve_run
from sb3_pg_extras.experiments.config.run_config import (
    SEED_LIMIT,
    RunConfig,
    draw_seed,
    read_entry,
    warn_of_plain_steps,
    with_budget,
)
from sb3_pg_extras.experiments.errors import blame, expect
from sb3_pg_extras.experiments.runs.normalization import configure_normalization
from sb3_pg_extras.experiments.sb3_internals import resize_episode_window
from sb3_pg_extras.experiments.storage.model_files import normalizers, refuse_other_inputs, restore_statistics
from sb3_pg_extras.experiments.storage.saved import ModelFile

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

    def make_model(self, config: RunConfig | ResolvedRun, env: VecEnv, **kwargs: Any) -> BaseAlgorithm:
        """Load the model, as ``building.make_model`` builds a new one."""
        run = resolve_run(config)
        config, changes = run.config, constructor_arguments(without(self.changes, POLICY_KEYS), run.algorithm)
        with _loading(self.saved, env, "cannot load"):
            model = run.algorithm.load(self.saved.path, env=env, device=config.device, **kwargs, **changes)
        _refuse_other_policy(self.changes, model, config, self.saved)
        if window := changes.pop("stats_window_size", None):
            resize_episode_window(model, window)
        # Loading sets attributes and runs no constructor, so an argument that is not kept as one would do nothing.
        if fixed := sorted(changes.keys() - self.saved.header.keys()):
            raise ValueError(f"{config.origin}: {fixed[0]} is fixed once a model is built; leave it out to resume")
        configure_normalization(run, model)
        if not isinstance(model, PolicyGradient):
            # SB3 does not save its random stream, and the run's own seed would repeat the run's first draws.
            model.set_random_seed((config.seed + model.num_timesteps) % SEED_LIMIT)
        elif self.reseed:
            model.set_random_seed(config.seed)
        return model


@dataclass(frozen=True)
class WarmStart:
    """
    Start one of our algorithms, at env step 0, from the policy of another of ours, PPO, A2C or sb3-contrib's TRPO.

    :param saved: That model
    """

    saved: ModelFile

    def make_model(self, config: RunConfig | ResolvedRun, env: VecEnv, **kwargs: Any) -> BaseAlgorithm:
        """Build the model around the saved policy, as ``building.make_model`` builds a new one."""
        run = resolve_run(config)
        config, kwargs = run.config, kwargs | without(run.arguments, POLICY_KEYS)
        with _loading(self.saved, env, "cannot start from"):
            model = run.algorithm.warm_start(self.saved.path, env, seed=config.seed, device=config.device, **kwargs)
        _refuse_other_policy(config.hyperparams, model, config, self.saved)
        configure_normalization(run, model)
        return model


@contextmanager
def _loading(saved: ModelFile, env: VecEnv, failure: str) -> Iterator[None]:
    """Give an env the statistics of the model that is loaded inside, but keep the new run's clipping and epsilon."""
    built = [(normalizer, normalizer.clip_obs, normalizer.epsilon) for normalizer in normalizers(env)]
    restore_statistics(saved.path, saved.header, env, saved.statistics)
    with blame(f"{failure} {saved.path}"):
        yield
    for normalizer, clip_obs, epsilon in built:
        normalizer.clip_obs, normalizer.epsilon = clip_obs, epsilon


def _refuse_other_policy(given: dict[str, Any], model: BaseAlgorithm, config: RunConfig, saved: ModelFile) -> None:
    """A config file may describe the saved policy, as the run's own file does, but it cannot change it."""
    wanted = constructor_arguments(only(given, POLICY_KEYS), type(model)).get("policy_kwargs") or {}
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

    The config's ``n_timesteps`` is where a resumed run ends: after ``n_timesteps`` more env steps, or else at the
    total that ``hyperparams`` or the named entry gives, or else at its first budget.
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
        config = replace(recorded, hyperparams=without(recorded.hyperparams, ["n_timesteps"]))
        config = config.with_entry(conf_file, entry)
        # The user cannot edit a shipped entry, so its policy is ignored. A policy in the user's file is checked later.
        settings = config.hyperparams if conf_file else without(config.hyperparams, POLICY_KEYS)
        config = replace(config, hyperparams=only(recorded.hyperparams, POLICY_KEYS) | settings)
    seed = config.seed if seed is None else seed
    config = replace(config, seed=seed, vec_env=vec_env or config.vec_env, device=device)
    config = replace(config, needs_normalized_env=saved.needs_normalized_env).override(hyperparams, env_kwargs)
    _check_normalize(saved, config, recorded)
    warn_of_plain_steps(config)
    if is_warm:
        logger.info("Warm start from the policy in %s", saved.path)
        return with_budget(config, n_timesteps or None), WarmStart(saved)
    budget = _budget(saved, n_timesteps, config.hyperparams.get("n_timesteps"))
    changes = dict(item for item in config.hyperparams.items() if item not in recorded.hyperparams.items())
    # The user's file may repeat only some of the policy's settings, and the new record needs them all.
    config = replace(config, hyperparams=config.hyperparams | only(recorded.hyperparams, POLICY_KEYS))
    return with_budget(config, budget), Resume(saved, changes, reseed=seed != recorded.seed)


def _check_normalize(saved: ModelFile, config: RunConfig, recorded: RunConfig) -> None:
    """Refuse changes under ``normalize`` that would have no effect, or that the saved weights do not fit."""
    before, now = normalize_settings(recorded), normalize_settings(config)
    asked = (now or {}).get("gamma")
    if asked not in (None, (before or {}).get("gamma"), gamma := config.hyperparams.get("gamma", asked)):
        raise ValueError(f"normalize takes the run's gamma, {gamma}, and not {asked}; change gamma itself instead")
    if before is not None and now is not None:
        refuse_other_inputs(saved.path, before, now)


def _warm_config(
    saved: ModelFile, recorded: RunConfig, algo: str, seed: int | None, conf_file: str | Path | None, entry: str | None
) -> RunConfig:
    """Return the new algorithm's config, with the env as the saved policy knows it."""
    seed = draw_seed() if seed is None else seed
    config = RunConfig(algo, recorded.env, seed, only(recorded.hyperparams, ENV_KEYS), recorded.gym_packages)
    if conf_file:
        return config.with_entry(conf_file, entry)
    shipped, origin = read_entry(algo, recorded.env, None, entry, {})
    settings = without(shipped, (*POLICY_KEYS, *ENV_KEYS, "use_sde"))
    # Only our own policies are saved by name. SB3's, which are pickled, are networks.
    policy = name if isinstance(name := saved.header.get("policy_class"), str) else "MlpPolicy"
    tuned_for, dropped = shipped.get("policy", policy), sorted(settings.keys() - {"n_timesteps"})
    if dropped and tuned_for != policy and not entry:
        logger.warning("%s is for %s, not the saved policy; left out: %s", origin, tuned_for, ", ".join(dropped))
        settings = without(settings, dropped)
    return replace(config, hyperparams=settings | config.hyperparams, origin=origin)


def _budget(saved: ModelFile, more: int | None, total: int | None) -> int:
    done = saved.header.get("num_timesteps", 0)
    budget = done + more if more else total or saved.header.get("_total_timesteps", 0)
    if budget <= done:
        raise ValueError(f"{saved.path} has finished its budget ({done} of {budget} steps); pass -n N for N more steps")
    logger.info("Resuming %s at %d of %d steps", saved.path, done, budget)
    return budget
