"""Importing modules that may not be installed."""

import importlib
from types import ModuleType

#: Top-level module to what ``pip install`` needs for it. Pip adds an extra to the installed package, wherever that
#: came from.
_REQUIREMENTS = {
    **dict.fromkeys(["rl_zoo3", "optuna", "pandas", "requests", "seaborn"], '"sb3-pg-extras[zoo]"'),
    **dict.fromkeys(["dask", "distributed"], '"sb3-pg-extras[dask]"'),
    **dict.fromkeys(["onnx", "onnxscript", "onnxruntime"], '"sb3-pg-extras[onnx]"'),
    "sb3_contrib": "sb3-contrib",
    "tensorboard": "tensorboard",
}


def require(module: str) -> ModuleType:
    """Import a module that may not be installed.

    :raises ModuleNotFoundError: with the install command, if what is missing is one of our optional dependencies
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        missing = (error.name or module).partition(".")[0]
        if missing not in _REQUIREMENTS:
            remedy = "check the spelling, and install it, run from its folder or add that folder to PYTHONPATH"
            raise ModuleNotFoundError(f"{error}; {remedy}", name=missing) from error
        message = f"{missing} is not installed; run: pip install {_REQUIREMENTS[missing]}"
        raise ModuleNotFoundError(message, name=missing) from error
