"""Bringing the ``data`` of a saved model up to the present format.

The policy's ``load_state_dict`` does the same for the weights, since a policy can also be saved alone.
"""

import base64
import pickle
from typing import Any

from sb3_pg_extras.collection.vec_normalize import plain_settings

#: Raise this, with a step in :func:`migrate`, when a release changes what a saved entry means.
FORMAT_VERSION = 2


def migrate(data: dict[str, Any]) -> dict[str, Any]:
    """The entries of any earlier format as those of the present one."""
    return _from_format_1(data) | {"format_version": FORMAT_VERSION}


def _from_format_1(data: dict[str, Any]) -> dict[str, Any]:
    data = {name: entry for name, entry in data.items() if name != "_fresh_weights"}
    if data["algorithm"] == "GPOMDP" and data.get("baseline") == "optimal":
        data["baseline"] = "auto"  # Off the fast path, "optimal" meant the mean baseline.
    if ":serialized:" in (data.get("vec_normalize") or {}):
        # A setting of one of NumPy's types made SB3 pickle the whole entry.
        statistics = pickle.loads(base64.b64decode(data["vec_normalize"][":serialized:"]))
        data["vec_normalize"] = statistics | {"settings": plain_settings(statistics["settings"])}
    return data
