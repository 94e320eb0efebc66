"""How a run gets its model from a saved one: by resuming it, or by a warm start from another algorithm's policy."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.experiments.config.hyperparams import ENV_KEYS, POLICY_KEYS, only, positive_integer, without
from sb3_pg_extras.experiments.config.names import algorithm_class, canonical_algo
from sb3_pg_extras.experiments.config.resolved import ResolvedRun, resolve_run
from sb3_pg_extras.experiments.config.run_config import SEED_LIMIT, RunConfig, draw_seed, finish_config
from sb3_pg_extras.experiments.errors import blame, expect
from sb3_pg_extras.experiments.runs.normalization import configure_normalization
from sb3_pg_extras.experiments.sb3_internals import normalizers, resize_episode_window, saved_budget
from sb3_pg_extras.experiments.storage.saved import ModelFile

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """The saved model that a run begins with.

    :param saved: The model
    :param is_warm: Take only its policy, into another algorithm at env step 0. Otherwise its training is resumed.
    :param changes: The hyperparameters that it was not trained with
    :param reseed: On resuming, start a new random stream from the config's seed instead of continuing the saved one
    """

    saved: ModelFile
    is_warm: bool
    changes: dict[str, Any]
    reseed: bool = False

    def make_model(self, config: RunConfig | ResolvedRun, env: VecEnv, **kwargs: Any) -> BaseAlgorithm:
        """Make the run's model from the saved one. The arguments are those of the function ``make_model``."""
        run, path = resolve_run(config), self.saved.path
        changes = only(run.arguments, without(self.changes, POLICY_KEYS))
        kwargs |= {"device": run.config.device, **changes}
        # The saved statistics bring their own clipping and epsilon, but the new run's settings have to win.
        settings = [(normalizer, normalizer.clip_obs, normalizer.epsilon) for normalizer in normalizers(env)]
        self.saved.restore_statistics(env)
        with blame(f"cannot {'start from' if self.is_warm else 'load'} {path}"):
            load = partial(run.algorithm.warm_start, seed=run.config.seed) if self.is_warm else run.algorithm.load
            model = load(path, env=env, **kwargs)
        for normalizer, clip_obs, epsilon in settings:
            normalizer.clip_obs, normalizer.epsilon = clip_obs, epsilon
        _refuse_other_policy(self.changes, run, model, self.saved)
        configure_normalization(run, model)
        if not self.is_warm:
            self._finish_loading(model, run.config, changes)
        return model

    def _finish_loading(self, model: BaseAlgorithm, config: RunConfig, changes: dict[str, Any]) -> None:
        if window := changes.pop("stats_window_size", None):
            resize_episode_window(model, window)
        # Loading sets attributes and runs no constructor, so an argument that is not kept as one would do nothing.
        if fixed := sorted(changes.keys() - self.saved.header.keys()):
            raise ValueError(f"{config.origin}: {fixed[0]} is fixed once a model is built; leave it out to resume")
        if not isinstance(model, PolicyGradient):
            # SB3 does not save its random stream, and the run's own seed would repeat the run's first draws.
            model.set_random_seed((config.seed + model.num_timesteps) % SEED_LIMIT)
        elif self.reseed:
            model.set_random_seed(config.seed)


def _refuse_other_policy(given: dict[str, Any], run: ResolvedRun, model: BaseAlgorithm, saved: ModelFile) -> None:
    """A config file may describe the saved policy, as the run's own file does, but it cannot change it."""
    wanted = only(run.arguments.get("policy_kwargs") or {}, given.get("policy_kwargs") or ())
    used = vars(model.policy) | model.policy_kwargs
    different = [f"policy_kwargs: {key}" for key, value in wanted.items() if key not in used or used[key] != value]
    # In a warm start, SB3's policy class is built as ours of the same name.
    if "policy" in given and run.policy not in (model.policy_class, type(model.policy)):
        different.insert(0, "policy")
    if different:
        cause = f"the policy comes from {saved.path}, whose {different[0]} is another"
        raise ValueError(f"{run.config.origin}: {cause}; leave policy and policy_kwargs out of the entry")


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
) -> tuple[RunConfig, Start]:
    """Find the config of a run that starts from a saved model. The other arguments are those of ``resolve_config``.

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
        config = _warm_config(saved, recorded, str(algo), conf_file, entry)
    elif algo not in (None, recorded.algo):
        raise ValueError(f"{saved.path} was trained by {recorded.algo}, not {algo}; leave out --algo to resume it")
    else:
        config = _resumed_config(recorded, conf_file, entry)
    seed = config.seed if seed is None else seed
    config = replace(config, seed=seed, vec_env=vec_env or config.vec_env, device=device)
    config = replace(config, needs_normalized_env=saved.needs_normalized_env).override(hyperparams, env_kwargs)
    _check_normalize(saved, config, recorded)
    if config.is_native != recorded.is_native:
        trained_on = "the native vector env" if recorded.is_native else "single envs"
        logger.warning("%s was trained on %s, so this run's observations may differ", saved.path, trained_on)
    if is_warm:
        logger.info("Warm start from the policy in %s", saved.path)
        return finish_config(config, n_timesteps), Start(saved, is_warm, config.hyperparams)
    settings, before = config.hyperparams, recorded.hyperparams
    changes = dict(item for item in settings.items() if item not in before.items())
    # The user's file may repeat only some of the policy's settings, and the new record needs them all.
    if before.get("policy_kwargs"):
        settings = settings | {"policy_kwargs": before["policy_kwargs"] | (settings["policy_kwargs"] or {})}
    budget = _budget(saved, n_timesteps, settings.get("n_timesteps"))
    config = finish_config(replace(config, hyperparams=settings), budget)
    return config, Start(saved, is_warm, changes, reseed=seed != recorded.seed)


def _resumed_config(recorded: RunConfig, conf_file: str | Path | None, entry: str | None) -> RunConfig:
    """Return the run's own config without its budget, and with the keys of an entry if the user names one."""
    config = replace(recorded, hyperparams=without(recorded.hyperparams, ["n_timesteps"]))
    if conf_file is not None or entry is not None:
        config = config.with_entry(conf_file, entry)
    # The user cannot edit a shipped entry, so its policy is ignored. A policy in the user's file is checked later.
    settings = config.hyperparams if conf_file else without(config.hyperparams, POLICY_KEYS)
    return replace(config, hyperparams=only(recorded.hyperparams, POLICY_KEYS) | settings)


def _check_normalize(saved: ModelFile, config: RunConfig, recorded: RunConfig) -> None:
    """Refuse changes under ``normalize`` that would have no effect, or that the saved weights do not fit."""
    before, now = recorded.normalize, config.normalize
    # The run's gamma replaces the one under normalize, so a new and different value there would be ignored.
    asked = (now or {}).get("gamma")
    if asked not in (None, (before or {}).get("gamma"), gamma := config.hyperparams.get("gamma", asked)):
        raise ValueError(f"normalize takes the run's gamma, {gamma}, and not {asked}; change gamma itself instead")
    if before is not None and now is not None:
        saved.refuse_other_inputs(before, now)


def _warm_config(
    saved: ModelFile, recorded: RunConfig, algo: str, conf_file: str | Path | None, entry: str | None
) -> RunConfig:
    """Return the new algorithm's config, with a new seed, and the env as the saved policy knows it."""
    config = RunConfig(algo, recorded.env, draw_seed(), only(recorded.hyperparams, ENV_KEYS), recorded.gym_packages)
    config = replace(config, vec_env="gymnasium") if recorded.is_native else config
    if conf_file:
        return config.with_entry(conf_file, entry)
    found = replace(config, hyperparams={}).with_entry(None, entry)
    shipped, origin = found.hyperparams, found.origin
    settings = without(shipped, (*POLICY_KEYS, *ENV_KEYS, "use_sde"))
    # Our zips name their policy. SB3's pickle its class instead, and those are all taken for MlpPolicy.
    policy = name if isinstance(name := saved.header.get("policy_class"), str) else "MlpPolicy"
    tuned_for, dropped = shipped.get("policy", policy), sorted(settings.keys() - {"n_timesteps"})
    if dropped and tuned_for != policy and not entry:
        logger.warning("%s is for %s, not the saved policy; left out: %s", origin, tuned_for, ", ".join(dropped))
        settings = without(settings, dropped)
    return replace(config, hyperparams=settings | config.hyperparams, origin=origin)


def _budget(saved: ModelFile, more: int | None, total: int | None) -> int:
    done = saved.header.get("num_timesteps", 0)
    total = total or saved_budget(saved.header) or 0
    budget = total if more is None else done + positive_integer("n_timesteps", more)
    if budget <= done:
        raise ValueError(f"{saved.path} has finished its budget ({done} of {budget} steps); pass -n N for N more steps")
    logger.info("Resuming %s at %d of %d steps", saved.path, done, budget)
    return budget
