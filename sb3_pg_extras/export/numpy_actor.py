"""Runs a ``.npz`` export. The manual shows this code for users to copy, so it needs nothing but NumPy."""

from typing import Any

import numpy as np

ACTIVATIONS: Any = {"none": lambda x: x, "tanh": np.tanh, "relu": lambda x: np.maximum(x, 0)}
ACTIVATIONS |= {"cos": np.cos, "exp": np.exp, "is_zero": lambda x: x == 0}  # For LinearPolicy's bases.


def act(file: dict, observation: Any, action_masks: Any = True) -> np.ndarray:
    parts = [observation[key] for key in file["keys"]] if "keys" in file else [observation]
    x = np.hstack([np.reshape(part, (len(part), -1)) for part in parts], dtype=float)[:, file["columns"]]
    x = np.where(np.isnan(file["one_hot"]), x, x == file["one_hot"])
    x = (np.clip(x, file["low"], file["high"]) - file["shift"]) / file["scale"]
    if "unbounded" in file:  # These three are for LinearPolicy's bases.
        x = np.where(file["unbounded"], (1 + np.tanh(x)) / 2, x)
    if "n_bins" in file:
        x = np.minimum(np.floor(x * file["n_bins"]), file["n_bins"] - 1)
    if "factors" in file:
        x = np.insert(x, 0, 1, axis=1)[:, file["factors"]].prod(axis=2)
    for i, name in enumerate(file["activations"]):
        x = ACTIVATIONS[name](x @ file[f"weight_{i}"].T + file[f"bias_{i}"])
    low, high = file["action_low"], file["action_high"]
    if "splits" in file:  # Discrete actions: the best allowed value of each choice.
        choices = np.split(np.where(action_masks, x, -np.inf), file["splits"], axis=1)
        x = np.stack([logits.argmax(axis=1) for logits in choices], axis=1) + low.ravel()
    x = np.clip(x.reshape(-1, *low.shape), low, high)
    return (x if low.dtype.kind == "f" else np.rint(x)).astype(low.dtype)
