"""Compare algorithms over seeds and envs: ``sb3-pg compare`` as Python functions."""

from sb3_pg_extras.experiments.comparison.intervals import interquartile_mean, interval
from sb3_pg_extras.experiments.comparison.planning import Contender
from sb3_pg_extras.experiments.comparison.reports import plot, table
from sb3_pg_extras.experiments.comparison.results import Run, read_results
from sb3_pg_extras.experiments.comparison.running import Comparison, compare

__all__ = [
    "Comparison",
    "Contender",
    "Run",
    "compare",
    "interquartile_mean",
    "interval",
    "plot",
    "read_results",
    "table",
]
