"""Finished runs, sorted into the sets of seeds that the table and the plots sum up."""

from collections import defaultdict
from collections.abc import Sequence

from sb3_pg_extras.experiments.comparison.results import Run


def group_runs(runs: Sequence[Run]) -> dict[str, dict[str, list[Run]]]:
    """Return the runs by env and algorithm. Those of one group must be different seeds of one experiment."""
    if not runs:
        raise ValueError("there are no finished runs to report; make some with sb3-pg compare")
    groups: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    seen = set()
    for run in runs:
        group = groups[run.env][run.algorithm]
        if (run.env, run.algorithm, run.seed) in seen:
            raise ValueError(f"{run.algorithm} on {run.env} has seed {run.seed} twice; drop one run, or rename it")
        seen.add((run.env, run.algorithm, run.seed))
        group.append(run)
        if len({(other.config, other.versions, other.eval_episodes) for other in (run, group[0])}) > 1:
            raise ValueError(f"the runs of {run.algorithm} on {run.env} differ in config or versions; rename one set")
    return groups
