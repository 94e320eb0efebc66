"""From an algorithm, an env, a yaml file and overrides to the plain data that decides a run."""

import logging
import os
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import sb3_pg_extras
from sb3_pg_extras.api import ENAC, NAC
from sb3_pg_extras.experiments.config.hyperparams import RUN_KEYS, clean_entry, positive_integer, without
from sb3_pg_extras.experiments.config.names import algorithm_class, canonical_algo, env_spec, find_env, keywords
from sb3_pg_extras.experiments.config.yaml_files import dump_yaml, read_yaml
from sb3_pg_extras.experiments.errors import EntryError, blame, expect
from sb3_pg_extras.hints import nearest, suggestion
from sb3_pg_extras.registry import ALGORITHMS

logger = logging.getLogger(__name__)

DEFAULT_TIMESTEPS = 100_000
#: NumPy takes seeds below 2**32, and each env adds its rank to the run's.
SEED_LIMIT = 2**32 - 2**16
VEC_ENVS = ("dummy", "subproc", "gymnasium", "sync", "async", "workers")


@dataclass(frozen=True)
class RunConfig:
    """Everything that decides what a run learns, as plain data. ``resolve_config`` makes one.

    :param algo: The zoo key of one of our algorithms, or ``package:Class``
    :param env: The env's id
    :param seed: The seed of the model and the envs
    :param hyperparams: One entry in the zoo's layout, checked and in one spelling
    :param gym_packages: Modules to import so that the env is registered
    :param vec_env: What steps the envs: SB3's ``"dummy"`` or ``"subproc"``; Gymnasium's ``"sync"`` or ``"async"``;
        ``"gymnasium"``, the env's native vector env or else ``"sync"``; or ``"workers"``, a ``WorkerVecEnv``
    :param device: The torch device, or ``"auto"``
    :param origin: Where the hyperparameters came from, for messages only
    :param needs_normalized_env: The run starts from a saved model whose policy does not normalise for itself
    """

    algo: str
    env: str
    seed: int
    hyperparams: dict[str, Any]
    gym_packages: list[str] = field(default_factory=list)
    vec_env: str = "dummy"
    device: str = "auto"
    origin: str = field(default="the config", compare=False)
    needs_normalized_env: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        expect("seed", self.seed, Integral, "give a whole number")
        # A caller may give a NumPy integer or a torch.device, which yaml cannot record.
        vars(self).update(seed=int(self.seed), device=str(self.device))
        if not 0 <= self.seed < SEED_LIMIT:
            raise ValueError(f"seed {self.seed} is out of range; use one from 0 to {SEED_LIMIT - 1}")
        if self.vec_env not in VEC_ENVS:
            raise ValueError(f"unknown vec_env {self.vec_env!r}; choose from {', '.join(VEC_ENVS)}")

    @property
    def is_native(self) -> bool:
        """Whether the run is on the env's own vector env, whose observations may differ from the single env's."""
        return self.vec_env == "gymnasium" and env_spec(self.env, self.gym_packages).vector_entry_point is not None

    @property
    def normalize(self) -> dict[str, Any] | None:
        """The keywords for ``VecNormalize``, or None if the config has no ``normalize``."""
        settings = self.hyperparams.get("normalize")
        return {} if settings is True else settings

    def to_dict(self) -> dict[str, Any]:
        """Return the config for JSON or a hash. Two spellings of one run give equal dictionaries."""
        return without(asdict(self), ("origin", "needs_normalized_env"))

    def check_recordable(self) -> None:
        """Refuse a config that holds objects, such as a class or a function, which a record cannot."""
        for key, value in self.hyperparams.items():
            with blame(f"{key} is recorded, so use only numbers, text and lists, and a class's import path"):
                dump_yaml(value)

    def override(
        self, hyperparams: Mapping[str, Any] | None = None, env_kwargs: Mapping[str, Any] | None = None
    ) -> "RunConfig":
        """Return a checked copy in which these keys are replaced, and these env keywords are added."""
        for name, given in (("hyperparams", hyperparams), ("env_kwargs", env_kwargs)):
            expect(name, given or {}, Mapping, "give a dictionary of keywords")
        with blame("--hyperparams"):
            entry = {**self.hyperparams, **(hyperparams or {})}
            entry = clean_entry(entry, algorithm_class(self.algo)) if hyperparams else entry
        if env_kwargs:
            entry["env_kwargs"] = {**entry.get("env_kwargs", {}), **env_kwargs}
        # If the algorithm later rejects a value, the message has to name both places that it may have come from.
        is_mixed = bool(set(hyperparams or ()) - {"n_timesteps", "policy"})
        return replace(self, hyperparams=entry, origin=f"--hyperparams or {self.origin}" if is_mixed else self.origin)

    def with_entry(self, conf_file: str | Path | None, entry: str | None = None) -> "RunConfig":
        """Return a checked copy in which the keys of an entry replace these. No file means the shipped one."""
        cls = algorithm_class(self.algo)
        settings, origin = find_entry(self.algo, self.env, conf_file, entry)
        with blame(origin, EntryError):
            # Cleaning drops a key that is set to null. Merge first, so that such a key can remove one of these.
            return replace(self, hyperparams=clean_entry(self.hyperparams | settings, cls), origin=origin)


def draw_seed() -> int:
    """Return a seed for a run that was given none."""
    return secrets.randbelow(2**31)


def evaluation_seed(config: RunConfig) -> int:
    """Return a seed for a run's evaluations that is far from those of its training envs."""
    return (config.seed + 2**31) % SEED_LIMIT


def resolve_config(
    algo: str,
    env: str,
    *,
    seed: int | None = None,
    n_timesteps: int | None = None,
    conf_file: str | Path | None = None,
    entry: str | None = None,
    hyperparams: Mapping[str, Any] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    gym_packages: Iterable[str] = (),
    vec_env: str = "dummy",
    device: str = "auto",
) -> RunConfig:
    """Find and check the config of a run, and log which entry it uses. No env is made and nothing is written.

    :param algo: A zoo key, ``trpo`` for our TRPO, or ``package:Class``
    :param env: The env's id, or ``module:id``
    :param seed: None draws one
    :param n_timesteps: The budget, in place of the entry's
    :param conf_file: A yaml file in the zoo's layout, in place of the shipped one
    :param entry: The entry to use, in place of the env's
    :param hyperparams: Keys that replace the entry's
    :param env_kwargs: Keywords for the env, added to the entry's
    :param gym_packages: Modules to import so that the env is registered
    :param vec_env: What steps the envs, as in ``RunConfig``
    :param device: The torch device, or ``"auto"``
    :raises ValueError: with one line that names the input at fault
    """
    algo = canonical_algo(algo)
    env, packages = find_env(env, gym_packages)
    config = RunConfig(algo, env, draw_seed() if seed is None else seed, {}, packages, vec_env, device)
    return finish_config(config.with_entry(conf_file, entry).override(hyperparams, env_kwargs), n_timesteps)


def finish_config(config: RunConfig, n_timesteps: int | None) -> RunConfig:
    """Settle a config's budget in env steps, where None keeps its own, and warn of a setting that is rarely meant."""
    cls = algorithm_class(config.algo)
    # A learning_rate that was copied from another method's config would silently turn off the trust region.
    if issubclass(cls, ENAC | NAC) and config.hyperparams.get("learning_rate") is not None:
        effect = "a plain step in place of the one scaled to target_kl; leave it out unless it was tuned for that"
        logger.warning("learning_rate gives %s %s", cls.__name__, effect)
    budget = config.hyperparams.get("n_timesteps", DEFAULT_TIMESTEPS) if n_timesteps is None else n_timesteps
    settings = config.hyperparams | {"n_timesteps": positive_integer("n_timesteps", budget)}
    return replace(config, hyperparams=dict(sorted(settings.items())))


def shipped_config(algo: str) -> Path | None:
    """Return the config file that comes with one of our algorithms: inside the package, or beside it in a checkout."""
    package = Path(sb3_pg_extras.__path__[0])
    paths = (folder / "zoo_configs" / f"{algo}.yml" for folder in (package, package.parent))
    return next((path for path in paths if algo in ALGORITHMS and path.is_file()), None)


def find_entry(
    algo: str, env: str, conf_file: str | Path | None = None, entry: str | None = None
) -> tuple[dict[str, Any], str]:
    """Return the settings for a registered env as the file has them, and the words that say where they are."""
    expect("conf_file", conf_file, str | os.PathLike | None, "give a yaml file's path, and a dictionary as hyperparams")
    expect("entry", entry, str | None, "give the name of an entry in the yaml file")
    path = shipped_config(algo) if conf_file is None else Path(conf_file)
    if path is not None and path.suffix == ".py":
        raise ValueError(f"{path}: Python configs are not run; write it as yaml, or use sb3-pg zoo train")
    entries = read_yaml(path) if path else {}
    loose = entries.keys() & {*RUN_KEYS, *(keywords(algorithm_class(algo)) or ())}
    has_entries = env in entries or any(_is_entry(key, entries[key]) for key in entries.keys() - loose)
    # A file with settings and no entries, such as the config.yml of a run folder, is one entry with no name.
    if entry is None and loose and not has_entries:
        logger.info("Using %s", path)
        return entries, str(path)
    if entry is not None and entry not in entries:
        raise ValueError(f"{path or algo} has no entry {entry!r}; {suggestion(entry, entries)}")
    name = entry or _choose_entry(entries, env, path or algo, is_users=conf_file is not None)
    if name is None:
        return {}, f"{algo} on {env}"
    origin = f"{path}, entry {name!r}"
    if not isinstance(entries[name], dict):
        raise ValueError(f'{origin}: no settings found; indent them below it, as "key: value" lines')
    for key in sorted(loose):
        logger.warning("%s: %r is outside every entry and has no effect; indent it below its entry", path, key)
    logger.info("Using %s", origin)
    return entries[name], origin


def _is_entry(key: str, value: Any) -> bool:
    return isinstance(value, dict) and not key.endswith("_kwargs")


def _choose_entry(entries: dict[str, Any], env: str, place: Path | str, is_users: bool) -> str | None:
    if env in entries:
        return env
    if "atari" in entries and "AtariEnv" in str(env_spec(env).entry_point):
        return "atari"
    near_miss = nearest(env, entries, cutoff=0.8) or nearest("default", entries.keys() - {"default"}, cutoff=0.8)
    missing = f"{place} has no entry for {env}"
    remedy = f"; its nearest is {near_miss!r}, which --entry selects" if near_miss else ""
    if "default" in entries:
        logger.warning("%s, so the run uses 'default'%s", missing, remedy)
        return "default"
    if is_users and near_miss:
        raise ValueError(f"{missing} and no 'default'{remedy}")
    logger.warning("%s, so the run uses the class's defaults%s", missing, remedy)
    return None
