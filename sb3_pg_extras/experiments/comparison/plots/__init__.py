"""The pictures of a comparison."""

from sb3_pg_extras.experiments.comparison.plots.aggregate import plot_aggregate
from sb3_pg_extras.experiments.comparison.plots.curves import plot
from sb3_pg_extras.experiments.comparison.plots.sweep import plot_sweep

__all__ = ["plot", "plot_aggregate", "plot_sweep"]
