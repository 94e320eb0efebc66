"""Which software a run's result depends on."""

import hashlib
import pkgutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import sb3_pg_extras
from sb3_pg_extras.experiments.config import RunConfig
from sb3_pg_extras.experiments.folders import SIMULATORS, package_versions
from sb3_pg_extras.experiments.names import algorithm_class, env_spec, import_object

#: The parts of this package that decide what its algorithms learn.
_LEARNING_CODE = ("maths", "policies", "actors", "core", "algorithms")


def software(config: RunConfig, read: Callable[[Path], bytes] = Path.read_bytes) -> dict[str, str]:
    """
    Return the versions behind a run, and under ``"source"`` a digest of its code, which edits change without a release.

    :param config: The run's config
    :param read: Gives the content of a source file
    """
    modules = set(_modules(config))
    versions = dict(package_versions(config)) | {"python": "{}.{}".format(*sys.version_info)}
    # The machines of a cluster may differ in these, and SciPy only summarises.
    unused = {"platform", "scipy"}
    if all(
        module.startswith(("gymnasium.", "stable_baselines3.", "sb3_contrib.", "sb3_pg_extras.")) for module in modules
    ):
        # Installing a simulator must not make the runs on other envs unfinished. A stranger's code may use any.
        names = " ".join(modules).replace("_", "-")
        unused |= {name for name in (*SIMULATORS, "sb3-contrib") if name not in names}
    files = {Path(file) for name in modules if (file := getattr(sys.modules.get(name), "__file__", None))}
    if any(module.startswith("sb3_pg_extras.core.") for module in modules):
        files |= {file for part in _LEARNING_CODE for file in Path(sb3_pg_extras.__path__[0], part).rglob("*.py")}
    source = hashlib.sha256(b"".join(sorted(map(read, files)))).hexdigest()[:12]
    return {name: version for name, version in versions.items() if name not in unused} | {"source": source}


def _modules(config: RunConfig) -> Iterator[str]:
    """Yield the modules that define a config's algorithm, env, wrappers, callbacks and policy, and their bases."""
    entry_point, settings = env_spec(config.env, config.gym_packages).entry_point, config.hyperparams
    paths = [path for key in ("env_wrapper", "vec_env_wrapper", "callback") for (path,) in settings.get(key, [])]
    paths += [settings["policy"]] if "." in str(settings.get("policy")) else []
    creator = pkgutil.resolve_name(entry_point) if isinstance(entry_point, str) else entry_point
    for part in (algorithm_class(config.algo), creator, *map(import_object, paths)):
        modules = (getattr(base, "__module__", "functools") for base in getattr(part, "__mro__", [part]))
        yield from (module for module in modules if module not in sys.stdlib_module_names)
    yield from config.gym_packages
