"""Compare algorithms over seeds and envs: ``sb3-pg compare`` as Python functions."""

from sb3_pg_extras.experiments.comparison.across_tasks import Aggregate, aggregate
from sb3_pg_extras.experiments.comparison.aggregates import (
    aggregate_iqm,
    normalize_scores,
    performance_profile,
    probability_of_improvement,
    stratified_interval,
)
from sb3_pg_extras.experiments.comparison.contenders import Contender
from sb3_pg_extras.experiments.comparison.intervals import interquartile_mean, interval
from sb3_pg_extras.experiments.comparison.plots import plot, plot_aggregate, plot_sweep
from sb3_pg_extras.experiments.comparison.reports import table
from sb3_pg_extras.experiments.comparison.results import Run, read_results
from sb3_pg_extras.experiments.comparison.running import Comparison, compare

__all__ = [
    "Aggregate",
    "Comparison",
    "Contender",
    "Run",
    "aggregate",
    "aggregate_iqm",
    "compare",
    "interquartile_mean",
    "interval",
    "normalize_scores",
    "performance_profile",
    "plot",
    "plot_aggregate",
    "plot_sweep",
    "probability_of_improvement",
    "read_results",
    "stratified_interval",
    "table",
]
