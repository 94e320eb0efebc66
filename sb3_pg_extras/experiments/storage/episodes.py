"""One monitor file for all of a run's envs, where they cannot each write their own."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from stable_baselines3.common.monitor import ResultsWriter

from sb3_pg_extras.experiments.config.run_config import RunConfig


class EpisodeFile:
    """Writes ``0.monitor.csv`` in a folder, as ``Monitor`` would, so that SB3's and the zoo's plots read it."""

    def __init__(self, folder: Path, config: RunConfig) -> None:
        settings = config.hyperparams.get("monitor_kwargs", {})
        self._extra_keys = (*settings.get("reset_keywords", ()), *settings.get("info_keywords", ()))
        self._start = time.time()
        self._writer = ResultsWriter(
            str(folder / "0"), {"t_start": self._start, "env_id": config.env}, self._extra_keys
        )

    def write(self, episodes: Iterable[tuple[float, Mapping[str, Any]]]) -> None:
        """Add episodes, each as the seconds since it ended and its ``info["episode"]``."""
        now = time.time() - self._start
        self._writer.logger.writerows(
            {"r": round(float(record["r"]), 6), "l": record["l"], "t": round(now - age, 6)}
            | {key: record.get(key) for key in self._extra_keys}
            for age, record in episodes
        )
        self._writer.file_handler.flush()

    def close(self) -> None:
        """Close the file."""
        self._writer.close()
