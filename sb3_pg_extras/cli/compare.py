"""What ``sb3-pg compare`` does with its parsed flags."""

import sys
from argparse import Namespace
from collections.abc import Sequence

from sb3_pg_extras.experiments.comparison.planning import Contender
from sb3_pg_extras.experiments.comparison.reports import table
from sb3_pg_extras.experiments.comparison.results import CURVES, RESULTS
from sb3_pg_extras.experiments.comparison.running import compare
from sb3_pg_extras.experiments.comparison.store import PLOT, TABLE
from sb3_pg_extras.experiments.config.literals import parse_pairs

_PASSED_ON = ("n_seeds", "seed", "n_timesteps", "eval_episodes", "defaults", "gym_packages", "device", "n_workers")


def compare_command(args: Namespace) -> int:
    """Run a comparison and print its table. The exit code is 1 if any run failed."""
    files, pairs = _by_algorithm(args.conf_file, args.algo), _by_algorithm(args.hyperparams, args.algo)
    contenders = [
        Contender(algo, conf_file=_one_file(files[algo]), hyperparams=parse_pairs(pairs[algo], "--hyperparams"))
        for algo in args.algo
    ]
    result = compare(
        contenders,
        args.env,
        args.log_folder,
        conf_file=_one_file(files[None]),
        hyperparams=parse_pairs(pairs[None], "--hyperparams"),
        env_kwargs=parse_pairs(args.env_kwargs, "--env-kwargs"),
        scheduler=args.scheduler,
        progress=args.verbose > 0,
        **{name: getattr(args, name) for name in _PASSED_ON},
    )
    if result.runs:
        print(table(result.runs))
        print(f"\nIQM: interquartile mean over seeds of the final policy's return in {args.eval_episodes} episodes.")
        print(f"Wrote {RESULTS}, {CURVES}, {TABLE} and {PLOT} in {args.log_folder}")
    if result.failures:
        share = f"{len(result.failures)} of {len(result.failures) + len(result.runs)}"
        heading = f"sb3-pg: error: {share} runs failed and are left out; the same command tries them again"
        print(heading, *result.failures, sep="\n  ", file=sys.stderr)
    return 1 if result.failures else 0


def _by_algorithm(words: Sequence[str], algos: Sequence[str]) -> dict[str | None, list[str]]:
    """Sort words of the form ``ALGO=WORD`` by algorithm. The rest, which are for all, go under None."""
    sorted_words: dict[str | None, list[str]] = {algo: [] for algo in (None, *algos)}
    for word in words:
        algo, _, rest = word.partition("=")
        if rest and algo in algos:
            sorted_words[algo].append(rest)
        elif rest and algo.isidentifier():
            raise ValueError(
                f"{word!r} is not for any of --algo {' '.join(algos)}; write ALGO=FILE or [ALGO=]KEY:VALUE"
            )
        else:
            sorted_words[None].append(word)
    return sorted_words


def _one_file(paths: list[str]) -> str | None:
    if len(paths) > 1:
        raise ValueError(f"--conf-file: {' and '.join(paths)} are for the same algorithm; write each as ALGO=FILE")
    return paths[0] if paths else None
