"""Which software a run's result depends on."""

import ast
import hashlib
import importlib.util
import pkgutil
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from importlib import metadata
from os.path import isfile
from pathlib import Path
from typing import Any

import numpy as np

import sb3_pg_extras
from sb3_pg_extras.experiments.config.resolved import ResolvedRun
from sb3_pg_extras.experiments.storage.folders import SIMULATORS, package_versions

#: The parts of this package that no run calls. Every other file is in the digest, so new or moved code counts too.
_NOT_RUN = (
    "__main__.py",
    "cli/*",
    "export/*",
    "plotting.py",
    "experiments/zoo/*",
    "experiments/comparison/across_tasks.py",
    "experiments/comparison/aggregates.py",
    "experiments/comparison/groups.py",
    "experiments/comparison/intervals.py",
    "experiments/comparison/plots/*.py",
    "experiments/comparison/reports.py",
)
#: Installed copies of these are known by their versions, so their imports are not followed.
_LIBRARIES = {"gymnasium", "numpy", "sb3_contrib", "sb3_pg_extras", "scipy", "stable_baselines3", "torch"}
_IMPORT_PATH = re.compile(r"[^\W\d]\w*([.:]\w+)+")

_distributions = cache(metadata.packages_distributions)


def software(run: ResolvedRun, read: Callable[[Path], bytes] = Path.read_bytes) -> dict[str, str]:
    """Return the versions behind a run, and two digests of what edits change without a release.

    ``"source"`` covers the code. ``"inputs"`` covers the env's registration and the files that the config names.
    """
    config, spec = run.config, run.env_spec
    wrappers = [(wrapper.entry_point, wrapper.kwargs) for wrapper in spec.additional_wrappers]
    entry_point = spec.vector_entry_point if config.is_native else spec.entry_point
    registration = list(_leaves([entry_point, spec.max_episode_steps, spec.kwargs, wrappers]))
    values = [*registration, *_leaves(config.hyperparams)]
    named = {*config.gym_packages, *_modules([run.algorithm, run.env_creator, *values])}
    files, installed = _follow_imports(named, read)

    versions = dict(package_versions(config)) | {"python": "{}.{}".format(*sys.version_info)}
    # The machines of one cluster may run different operating systems, so the platform is left out.
    unused = {"platform"}
    if {module.partition(".")[0] for module in named} <= _LIBRARIES:
        # Only known libraries are in use, so leave out the optional ones that the run does not name. Otherwise
        # installing a simulator would make finished runs on other envs stale.
        names = " ".join(named).replace("_", "-")
        unused |= {name for name in (*SIMULATORS, "sb3-contrib") if name not in names}
    for package in sorted(installed - _LIBRARIES):
        versions |= {name.lower(): metadata.version(name) for name in _distributions().get(package, [])}

    root = Path(sb3_pg_extras.__path__[0])
    files |= set(root.rglob("*.py")) - {file for pattern in _NOT_RUN for file in root.glob(pattern)}
    source = _digest(sorted(file.name.encode() + read(file) for file in files))
    data = (block for value in values if isinstance(value, str | Path) and isfile(value) for block in _blocks(value))
    inputs = _digest([*map(_describe, registration), _digest(data).encode()])
    return {name: versions[name] for name in versions if name not in unused} | {"source": source, "inputs": inputs}


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part).digest())
    return digest.hexdigest()[:12]


def _blocks(path: str | Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(partial(file.read, 2**20), b"")


def _leaves(value: Any) -> Iterator[Any]:
    """Yield the keys and values inside nested settings."""
    if isinstance(value, partial):
        value = [value.func, value.args, value.keywords]
    if isinstance(value, Mapping | set | frozenset):
        value = list(value.items()) if isinstance(value, Mapping) else sorted(value, key=repr)
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _describe(value: Any) -> bytes:
    """Return a value in full, without the memory addresses that differ from one process to the next."""
    text = repr(value.tolist() if isinstance(value, np.ndarray) else value)
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text).encode()


def _modules(values: Iterable[Any]) -> Iterator[str]:
    """Yield the modules that import paths, classes, functions and other objects come from."""
    for value in values:
        if isinstance(value, str):
            # Text may only look like an import path, so nothing is imported to find out.
            modules = list(_files(value.replace(":", ".")))[-1:] if _IMPORT_PATH.fullmatch(value) else []
        else:
            parts = value.__mro__ if isinstance(value, type) else [value, *type(value).__mro__]
            modules = [getattr(part, "__module__", None) or "builtins" for part in parts]
        yield from (module for module in modules if not _is_standard(module))


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def _files(module: str) -> dict[str, Path]:
    """Return the file of a module and of each package above it, as far as they exist. Nothing is imported."""
    name, *parts = module.split(".")
    if name in ("__main__", "__mp_main__"):
        file = getattr(sys.modules.get(name), "__file__", None)
        return {name: Path(file)} if file and isfile(file) else {}
    spec = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else importlib.util.find_spec(name)
    files = {}
    while spec is not None:
        if spec.origin and isfile(spec.origin):
            files[name] = Path(spec.origin)
        if not parts:
            break
        name += f".{parts.pop(0)}"
        finders = map(pkgutil.get_importer, spec.submodule_search_locations or [])
        spec = next(filter(None, (finder.find_spec(name) for finder in finders if finder)), None)
    return files


def _follow_imports(named: set[str], read: Callable[[Path], bytes]) -> tuple[set[Path], set[str]]:
    """Return the files of some modules and of the user's own that they import, and the installed packages on the way.

    The imports are read from the source, so that one inside a function counts before it has run.
    """
    own_packages = {module.partition(".")[0] for module in named} - _LIBRARIES
    waiting, seen, files, installed = list(named), set(named), set(), set()
    followed: set[Path] = set()
    while waiting:
        wanted = waiting.pop()
        for module, file in _files(wanted).items():
            package = module.partition(".")[0]
            is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
            is_own = package in own_packages or not (is_installed or package == "sb3_pg_extras")
            installed |= {package} if is_installed else set()
            files |= {file} if is_own or module in named else set()
            if is_own and file.suffix == ".py" and file not in followed:
                followed.add(file)
                home = module if file.stem == "__init__" else module.rpartition(".")[0]
                waiting += (found := _imports(read(file), home) - seen)
                seen |= found
    return files, installed


@cache
def _imports(source: bytes, package: str) -> frozenset[str]:
    """Return the names that a module in a package imports from outside the standard library. Not all are modules."""
    names = set()
    # A module that cannot be parsed cannot be imported either, so it imports nothing.
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Import(aliases):
                    names |= {alias.name for alias in aliases}
                case ast.ImportFrom(module, aliases, level):
                    prefix = "." * level + (f"{module}." if module else "")
                    names |= {prefix + alias.name for alias in aliases}
                case ast.Call(
                    ast.Name("import_module") | ast.Attribute(_, "import_module"), [ast.Constant(str(name)), *_]
                ):
                    names.add(name)
    absolute = set()
    for name in names:
        # A script may try a relative import, and fall back on another when it fails.
        with suppress(ImportError):
            absolute.add(importlib.util.resolve_name(name, package))
    return frozenset(name for name in absolute if not _is_standard(name))
