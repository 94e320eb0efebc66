"""Which episode each env is playing, and with which weights."""

from collections import deque
from collections.abc import Callable

import numpy as np

from sb3_pg_extras.actors.base import Actor, Sampler
from sb3_pg_extras.collection.plans import CollectionPlan, Perturbations
from sb3_pg_extras.collection.rollouts import Segment
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.spaces import Observations, take


class PerturbedSampler:
    """Acts in each env with the weights of the episode that it is playing, and with the actor's own between them."""

    def __init__(self, actor: Actor, perturbations: Perturbations, seed: int, n_envs: int) -> None:
        self.actor, self.perturbations, self.seed, self.n_envs = actor, perturbations, seed, n_envs
        self.theta, self.unperturbed = actor.read(), actor.sampler(None)
        self.samplers: dict[int, Sampler] = {}

    def assign(self, env: int, episode: int | None) -> None:
        """Say which of the plan's episodes an env is playing, if any."""
        if episode is None:
            self.samplers.pop(env, None)
            return
        # With common random numbers, both episodes of a pair get the same noise in their actions too.
        stream = episode // 2 if self.perturbations.env_seeds else episode
        rng = None if self.perturbations.deterministic else np.random.default_rng([self.seed, stream])
        self.samplers[env] = self.actor.sampler(rng, self.perturbations.weights(self.theta, episode))

    def __call__(self, observations: Observations, mask_logits: Array | None) -> Array:
        if self.n_envs == 1:
            return self.samplers.get(0, self.unperturbed)(observations, mask_logits)
        idle = self.unperturbed(observations, mask_logits) if len(self.samplers) < self.n_envs else np.empty(0)
        actions = []
        for env in range(self.n_envs):
            row, sample = slice(env, env + 1), self.samplers.get(env)
            masks = None if mask_logits is None else mask_logits[row]
            actions.append(idle[row] if sample is None else sample(take(observations, row), masks))
        return np.concatenate(actions)


class EpisodeTracker:
    """Follows a plan through the envs' episodes, and cuts their steps into segments.

    All envs step together, so one that has played its share goes on with episodes that are not kept. The next plan
    lets it finish the one that it is in: resetting it early would skip levels, and some envs forbid it.

    :param ages: the env steps that each env's episode has already taken
    :param seed_next_resets: sets the seed of one env's coming resets
    """

    def __init__(
        self, plan: CollectionPlan, actor: Actor, ages: Array, seed_next_resets: Callable[[int, int], None]
    ) -> None:
        self.plan, self.seed_next_resets = plan, seed_next_resets
        self.sample: Sampler
        if plan.perturbations is None:
            self.sample = actor.sampler(np.random.default_rng(plan.seed), sde_period=plan.sde_period)
        else:
            self.sample = PerturbedSampler(actor, plan.perturbations, plan.seed, len(ages))
        #: The env step of the rollout at which each env's episode began; negative if that was before the rollout.
        self.began = -ages
        #: The number of the episode that each env is playing, for the envs whose episode is kept.
        self.playing = {} if plan.n_steps is None else dict.fromkeys(range(len(ages)), 0)
        self.waiting = [deque(episodes) for episodes in plan.episodes]
        self.is_busy = np.array([bool(episodes) for episodes in plan.episodes])
        self.segments: list[Segment] = []
        for env in range(len(self.waiting)):
            self._go_on(env, is_at_start=ages[env] == 0)

    def last_step(self) -> int:
        """The env step at which the rollout stops, unless more episodes end before it."""
        if self.plan.n_steps is not None:
            return self.plan.n_steps
        return int(self.began[self.is_busy].min()) + self.plan.max_episode_length if self.is_busy.any() else 0

    def end_episode(self, env: int, step: int, truncated: bool, final: Observations) -> None:
        """Note that an env's episode has ended with this step."""
        if env in self.playing:
            self._cut(env, step, not truncated, truncated, final)
        self.began[env] = step
        if self.plan.n_steps is None:
            self._go_on(env, is_at_start=True)

    def finish(self, step: int, observations: Observations) -> list[Segment]:
        """All the segments, with those that the end of the rollout cuts short."""
        if self.is_busy.any():
            raise ValueError(
                f"An episode has not ended after {self.plan.max_episode_length:,} steps, and this method learns from "
                "whole episodes: give the env a TimeLimit (max_episode_steps, in gymnasium.make or --env-kwargs), or "
                "raise max_episode_length"
            )
        for env in self.playing:
            if self.began[env] < step:
                self._cut(env, step, False, False, take(observations, env))
        return self.segments

    def _go_on(self, env: int, is_at_start: bool) -> None:
        """Give an env its next episode, and prepare the seed of the one after that."""
        waiting = self.waiting[env]
        self.playing.pop(env, None)
        if is_at_start and waiting:
            self.playing[env] = waiting.popleft()
        self.is_busy[env] = env in self.playing or bool(waiting)
        if isinstance(self.sample, PerturbedSampler):
            self.sample.assign(env, self.playing.get(env))
        if seeds := self.plan.env_seeds:
            n_started = len(self.plan.episodes[env]) - len(waiting)
            self.seed_next_resets(env, seeds[n_started // 2 if waiting else -1] + env)

    def _cut(self, env: int, step: int, terminated: bool, truncated: bool, final: Observations) -> None:
        began = int(self.began[env])
        start, age = max(began, 0), max(-began, 0)
        self.segments.append(Segment(self.playing[env], env, start, step, age, terminated, truncated, final))
