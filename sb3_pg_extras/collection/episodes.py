"""Which episode each env is playing, and with which weights."""

from collections import deque
from collections.abc import Callable

import numpy as np

from sb3_pg_extras.actors.base import Actor
from sb3_pg_extras.collection.plans import CollectionPlan
from sb3_pg_extras.collection.rollouts import Segment
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.spaces import Observations, take


class EpisodeTracker:
    """Follows a plan through the envs' episodes, and cuts their steps into segments.

    An env that has played its share waits for the others if it can. If all envs must step together, it goes on with
    episodes that are not kept, and the next plan lets it finish the one that it is in.

    :param ages: the env steps that each env's episode has already taken; -1 if its next step is its reset
    :param seed_next_resets: sets the seed of one env's coming resets
    :param reset_steps: the steps that an env spends on each reset: 1 in Gymnasium's next-step mode, and otherwise 0
    """

    def __init__(
        self,
        plan: CollectionPlan,
        actor: Actor,
        ages: Array,
        seed_next_resets: Callable[[int, int], None],
        reset_steps: int,
    ) -> None:
        self.plan, self.seed_next_resets, self.reset_steps = plan, seed_next_resets, reset_steps
        self.population, self.theta = None if plan.perturbations is None else actor.population(len(ages)), actor.read()
        self.sample = self.population or actor.sampler(np.random.default_rng(plan.seed), sde_period=plan.sde_period)
        #: The env step of the rollout at which each env's episode began; negative if that was before the rollout.
        self.began = -ages
        #: The number of the episode that each env is playing, for the envs whose episode is kept.
        self.playing = {} if plan.n_steps is None else dict.fromkeys(range(len(ages)), 0)
        self.waiting = [deque(episodes) for episodes in plan.episodes]
        #: True for each env that has steps left to take for the plan.
        self.is_busy = np.ones(len(ages), dtype=bool)
        self.segments: list[Segment] = []
        for env in range(len(self.waiting)):
            self._go_on(env, is_at_start=ages[env] <= 0)

    def last_step(self) -> int:
        """The env step at which the rollout stops, unless more episodes end before it."""
        if self.plan.n_steps is not None:
            # A rollout of one step would be empty if every env spent it on its reset.
            return self.plan.n_steps if self.segments else max(self.plan.n_steps, int(self.began.min()) + 1)
        return int(self.began[self.is_busy].min()) + self.plan.max_episode_length if self.is_busy.any() else 0

    def end_episode(self, env: int, step: int, truncated: bool, final: Observations) -> None:
        """Note that an env's episode has ended with this step."""
        if env in self.playing:
            self._cut(env, step, not truncated, truncated, final)
        self.began[env] = step + self.reset_steps
        if self.plan.n_steps is None:
            self._go_on(env, is_at_start=True)

    def finish(self, step: int, observations: Observations) -> list[Segment]:
        """All the segments, with those that the end of the rollout cuts short."""
        if self.plan.n_steps is None and self.is_busy.any():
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
        self._give_weights(env)
        if seeds := self.plan.env_seeds:
            n_started = len(self.plan.episodes[env]) - len(waiting)
            self.seed_next_resets(env, seeds[n_started // 2 if waiting else -1] + env)

    def _give_weights(self, env: int) -> None:
        """Let an env act with the weights of its episode, or with the actor's own if that episode is not kept."""
        perturbations, episode = self.plan.perturbations, self.playing.get(env)
        if self.population is None or perturbations is None:
            return
        if episode is None:
            return self.population.assign(env, None, None)
        # With common random numbers, both episodes of a pair get the same noise in their actions too.
        stream = episode // 2 if self.plan.env_seeds else episode
        rng = None if perturbations.deterministic else np.random.default_rng([self.plan.seed, stream])
        self.population.assign(env, perturbations.weights(self.theta, episode), rng)

    def _cut(self, env: int, step: int, terminated: bool, truncated: bool, final: Observations) -> None:
        began = int(self.began[env])
        start, age = max(began, 0), max(-began, 0)
        self.segments.append(Segment(self.playing[env], env, start, step, age, terminated, truncated, final))
