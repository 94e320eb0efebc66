"""What to collect, as plain data that can be sent to another process."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_pg_extras.maths import Array


class Perturbations(NamedTuple):
    """Mirrored pairs of weight vectors. Episode 2m is played with ``θ + σε_m``, and episode 2m + 1 with ``θ − σε_m``.

    :param noise: ε, one row a pair, with a column for each weight that is perturbed
    :param scale: σ, as one number or one for each of those weights
    :param perturbed: for each of the actor's weights, whether it is perturbed
    :param deterministic: whether the episodes take the likeliest action
    :param env_seeds: with common random numbers, env i starts both episodes of its k-th pair from the seed
        ``env_seeds[k] + i``. One more seed follows, for the first pairs of the next plan. Without them, it is empty.
    """

    noise: Array
    scale: Array | float
    perturbed: Array
    deterministic: bool
    env_seeds: Sequence[int] = ()

    def weights(self, theta: Array, episode: int) -> Array:
        """The weights that play an episode."""
        pair, is_mirror = divmod(episode, 2)
        change = np.zeros(len(theta))
        change[self.perturbed] = self.scale * self.noise[pair]
        return theta - change if is_mirror else theta + change


class CollectionPlan(NamedTuple):
    """Either ``n_steps`` env steps from each env, or the whole episodes that ``episodes`` lists.

    :param seed: of the noise in the actions
    :param episodes: for each env, the numbers of the episodes that it plays, in order. They are shared out in advance,
        because the first episodes to finish would be the short ones.
    :param max_episode_length: a whole episode that lasts longer is an error
    :param sde_period: under gSDE, the env steps between draws of its noise; -1 draws it once
    :param perturbations: the weights for each episode, if they are not the actor's own
    """

    seed: int
    n_steps: int | None = None
    episodes: Sequence[Sequence[int]] = ()
    max_episode_length: int = 0
    sde_period: int = -1
    perturbations: Perturbations | None = None

    @property
    def env_seeds(self) -> Sequence[int]:
        """Those of the perturbations, if there are any."""
        return () if self.perturbations is None else self.perturbations.env_seeds


def draw_seed(rng: np.random.Generator) -> int:
    """A seed that every env takes, even once the env's number is added to it."""
    return int(rng.integers(2**30))


def share_episodes(n_episodes: int, n_envs: int, rng: np.random.Generator) -> list[range]:
    """Episodes shared evenly among the envs. Those left over go to envs drawn at random, so that all count alike."""
    counts = np.full(n_envs, n_episodes // n_envs)
    counts[rng.permutation(n_envs)[: n_episodes % n_envs]] += 1
    return [range(stop - count, stop) for count, stop in zip(counts.tolist(), counts.cumsum().tolist(), strict=True)]


def share_pairs(n_pairs: int, n_envs: int) -> list[list[int]]:
    """Pairs dealt to the envs in turn. An env plays both episodes of a pair, one after the other."""
    return [[2 * pair + mirror for pair in range(env, n_pairs, n_envs) for mirror in (0, 1)] for env in range(n_envs)]
