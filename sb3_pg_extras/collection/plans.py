"""What to collect, as plain data that can be sent to another process."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from sb3_pg_extras.maths import Array

NoiseKind = Literal["normal", "signs", "coordinate"]


@dataclass(frozen=True)
class Perturbations:
    """Mirrored pairs of weight vectors. Episode 2m is played with ``θ + σε_m``, and episode 2m + 1 with ``θ − σε_m``.

    Each ε_m follows from the seed and m, so a worker process is sent the seed and makes only the ones that it needs.

    :param kind: each entry of ε is standard normal, or is ±1; or ε_m is the m-th unit vector
    :param pairs: the numbers m
    :param scale: σ, as one number or one for each weight that is perturbed
    :param perturbed: for each of the actor's weights, whether it is perturbed
    :param deterministic: whether the episodes take the likeliest action
    :param given: ε for every pair of the whole plan, if it does not follow from the seed
    :param bounds: the lowest and the highest value of each of the actor's weights, if there are any
    """

    kind: NoiseKind
    seed: int
    pairs: range
    scale: Array | float
    perturbed: Array
    deterministic: bool
    given: Array | None = None
    bounds: tuple[Array, Array] | None = None

    @functools.cached_property
    def noise(self) -> Array:
        """ε, one row a pair, with a column for each weight that is perturbed."""
        if self.given is not None:
            return self.given[self.pairs]
        noise = np.zeros((len(self.pairs), self.perturbed.sum()), np.float32 if self.kind == "normal" else np.int8)
        for row, pair in zip(noise, self.pairs, strict=True):
            rng = np.random.default_rng([self.seed, pair])
            if self.kind == "normal":
                rng.standard_normal(dtype=np.float32, out=row)
            elif self.kind == "signs":
                row[:] = rng.integers(2, size=len(row), dtype=np.int8) * 2 - 1
            else:
                row[pair] = 1
        return noise

    def weights(self, theta: Array, episode: int) -> Array:
        """The weights that play an episode."""
        pair, is_mirror = divmod(episode, 2)
        change = np.zeros(len(theta))
        change[self.perturbed] = self.scale * self.noise[self.pairs.index(pair)].astype(float)
        if self.bounds is not None:
            # Clipping one member would shorten the pair's difference and so understate the slope. The whole pair
            # moves inward instead.
            theta = np.clip(theta, self.bounds[0] + np.abs(change), self.bounds[1] - np.abs(change))
        return theta - change if is_mirror else theta + change


class CollectionPlan(NamedTuple):
    """Either ``n_steps`` env steps from each env, or the whole episodes that ``episodes`` lists.

    :param seed: of the noise in the actions
    :param episodes: for each env, the numbers of the episodes that it plays, in order. They are shared out in advance,
        because the first episodes to finish would be the short ones.
    :param max_episode_length: a whole episode that lasts longer is an error
    :param sde_period: under gSDE, the env steps between draws of its noise; -1 draws it once
    :param perturbations: the weights for each episode, if they are not the actor's own
    :param env_seeds: with common random numbers, env i starts both episodes of its k-th pair from the seed
        ``env_seeds[k] + i``. One more seed follows, for the first pairs of the next plan. Without them, it is empty.
    """

    seed: int
    n_steps: int | None = None
    episodes: Sequence[Sequence[int]] = ()
    max_episode_length: int = 0
    sde_period: int = -1
    perturbations: Perturbations | None = None
    env_seeds: Sequence[int] = ()

    def for_env(self, env: int) -> "CollectionPlan":
        """One env's part, as a plan for that env alone, with action noise of its own."""
        perturbations = self.perturbations
        return self._replace(
            seed=draw_seed(np.random.default_rng([self.seed, env])),
            episodes=self.episodes[env : env + 1],
            perturbations=perturbations
            and replace(perturbations, pairs=perturbations.pairs[env :: len(self.episodes)]),
            env_seeds=[seed + env for seed in self.env_seeds],
        )

    def in_rounds(self) -> list["CollectionPlan"]:
        """Plans of one episode an env, for envs that can be seeded only by resetting all of them."""
        return [
            self._replace(
                # Perturbed episodes derive their action noise from their numbers. Others need a new seed each round.
                seed=self.seed if self.perturbations else draw_seed(np.random.default_rng([self.seed, turn])),
                episodes=[episodes[turn : turn + 1] for episodes in self.episodes],
                env_seeds=[self.env_seeds[turn // 2]],
            )
            for turn in range(max(map(len, self.episodes)))
        ]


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


def pair_seeds(episodes: list[list[int]], started_from: int | None, rng: np.random.Generator) -> list[int]:
    """The ``env_seeds`` for the result of :func:`share_pairs`.

    :param started_from: the seed that the last plan gave the envs, which have started their next episodes already
    """
    seeds = [draw_seed(rng) for _ in range(len(episodes[0]) // 2 + 1)]
    return seeds if started_from is None else [started_from, *seeds[1:]]
