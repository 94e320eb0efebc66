"""REINFORCE and GPOMDP. Every baseline for an episode comes from the other episodes alone, so none adds bias."""

from collections.abc import Iterable

import numpy as np

from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.returns import centred, discounted_sums, pad_episodes

# Up to this many rows, one matrix product is quickest. More are summed in blocks, which keeps the cost linear.
_FEW_ROWS, _BLOCK = 128, 16
# Temporaries of up to this many numbers stay in the processor's cache.
_CACHED = 2**16


def sum_of_others(terms: Array) -> Array:
    """Row i is the sum of every row but i. "Total less own row" would lose all precision when one row dominates."""
    if len(terms) <= _FEW_ROWS:
        return (1 - np.eye(len(terms), dtype=terms.dtype)) @ terms
    blocks = np.zeros((-(-len(terms) // _BLOCK), _BLOCK, terms.shape[1]), terms.dtype)
    blocks.reshape(-1, terms.shape[1])[: len(terms)] = terms
    others = (1 - np.eye(_BLOCK, dtype=terms.dtype)) @ blocks
    others += sum_of_others(blocks.sum(axis=1))[:, None]
    return others.reshape(-1, terms.shape[1])[: len(terms)]


def less_mean_of_others(values: Array) -> Array:
    """``x_i − mean of x_j over j ≠ i``, along axis 0."""
    return centred(values) * len(values) / (len(values) - 1)


def optimal_share(n_episodes: int) -> float:
    """The weight on the optimal baseline, the rest going to the mean.

    Estimated from few episodes, the optimal baseline adds more noise than it removes; the blend beats both.
    """
    return n_episodes / (n_episodes + 30)


def optimal_baseline_gradient(scores: Array, returns: Array, share: float) -> Array:
    """``(1/N) Σ_i z_i (R_i − b_i)``, where for each weight ``b_i = Σ_(j≠i) z_j² R_j / Σ_(j≠i) z_j²``.

    :param scores: z, one row an episode, shape (N, p)
    :param returns: R, shape (N,)
    :param share: the weight on that baseline; the rest, and all of it where Σ z² = 0, goes to the mean of the others
    """
    if scores.shape[1] > (width := max(_CACHED // len(scores), 64)):
        parts = np.hsplit(scores, range(width, scores.shape[1], width))
        return np.concatenate([optimal_baseline_gradient(part, returns, share) for part in parts])
    size = np.ptp(returns)
    if size == 0:
        return np.zeros(scores.shape[1])
    # The estimate ignores a shift of the returns and is linear in their scale, so float32 scores can stay float32.
    unit = (centred(returns) / size).astype(scores.dtype)
    excess = less_mean_of_others(unit)
    # A weight that no other episode moves gets equal, tiny squares, and so the mean baseline.
    squares = np.square(scores)
    squares += np.finfo(scores.dtype).tiny ** 0.75
    baselines = sum_of_others(squares * unit[:, None])
    baselines /= sum_of_others(squares)
    total = (share * unit + (1 - share) * excess) @ scores - share * np.einsum("ip,ip->p", scores, baselines)
    return total.astype(np.float64) * (size / len(returns))


def gpomdp_optimal_gradient(traces: Iterable[Array], rewards: Array, share: float) -> Array:
    """``(1/N) Σ_t Σ_i c_it (r_it − b_it)``: REINFORCE's formula at each t, with a baseline of its own.

    :param traces: c_t, each episode's scores summed up to t, of shape (N, p) for each t in turn
    :param rewards: shape (N, longest), zero once an episode has ended
    """
    terms = (optimal_baseline_gradient(trace, reward, share) for trace, reward in zip(traces, rewards.T, strict=True))
    return np.asarray(sum(terms))


def returns_to_go(rewards: Array, bounds: Array, gamma: float, mean_baseline: bool, in_pairs: bool = False) -> Array:
    """``G_t`` for each step, less the mean of the other episodes' at that t, where an ended episode counts as 0.

    :param in_pairs: whether the baseline of episode 2m is episode 2m + 1 alone, and the other way round
    """
    lengths = np.diff(bounds)
    padded = pad_episodes(rewards, bounds)
    if mean_baseline:
        padded = padded - padded[np.arange(len(padded)) ^ 1] if in_pairs else less_mean_of_others(padded)
    sums = discounted_sums(padded.T, gamma, np.zeros(padded.shape[1], dtype=bool)).T
    return sums[np.arange(padded.shape[1]) < lengths[:, None]]


def time_limit_baselines(errors: Array, bounds: Array, truncated: Array) -> Array:
    """What a critic that cannot see the time misses at each step: its mean error at that t in the other episodes.

    It is 0 unless one of those episodes reached the time limit, and where none of them is still running.

    :param errors: ``G_t − V(s_t)`` for each step
    :param truncated: for each episode, whether the time limit ended it
    """
    running = pad_episodes(np.ones(len(errors)), bounds)
    means = sum_of_others(pad_episodes(errors, bounds)) / np.maximum(running.sum(axis=0) - running, 1)
    means[truncated.sum() - truncated == 0] = 0
    return means[running > 0]
