"""The ``locals`` that callbacks read, with the costly ones computed only for a callback that asks."""

from collections.abc import Callable, Iterator
from typing import Any

from stable_baselines3.common.callbacks import CallbackList

#: What SB3's loop has at each step and this one does not: a pass through torch costs more than most envs' step.
ON_DEMAND = ("obs_tensor", "values", "log_probs")


class StepLocals(dict[str, Any]):
    """A dict that fills in :data:`ON_DEMAND` from ``compute`` when one is looked up, or when it is listed."""

    compute: Callable[[], dict[str, Any]] | None = None
    filled = False

    def forget(self) -> None:
        """Drop what was computed for an earlier step."""
        self.filled = False
        for name in ON_DEMAND:
            self.pop(name, None)

    def _fill(self) -> dict[str, Any]:
        if self.compute is not None and not self.filled:
            for name, value in self.compute().items():
                self.setdefault(name, value)
            self.filled = True
        return dict(super().items())

    def __missing__(self, name: str) -> Any:
        if name not in ON_DEMAND:
            raise KeyError(name)
        return self._fill()[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or (name in ON_DEMAND and self.compute is not None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._fill())

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def keys(self) -> Any:
        return self._fill().keys()

    def values(self) -> Any:
        return self._fill().values()

    def items(self) -> Any:
        return self._fill().items()

    def copy(self) -> dict[str, Any]:
        return self._fill()


class RootCallback(CallbackList):
    """Holds the user's callback. SB3 hands one dict down to every callback, so this is where it is exchanged."""

    #: True if the user gave no callback, so that there is nobody to tell of each step.
    is_empty = False

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        super().on_training_start(StepLocals(locals_), globals_)
        # From here on the user's callback is called directly, which saves two calls a step.
        vars(self).update(on_step=self.callbacks[0].on_step, update_locals=self.callbacks[0].update_locals)
