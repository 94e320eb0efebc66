"""The one loop over env steps. Every method collects through it, and so does ``estimate_gradient``."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_pg_extras.actors.base import Actor
from sb3_pg_extras.collection import sb3_internals
from sb3_pg_extras.collection.checks import FinalObservationCheck, quick_finite_test, refuse_non_finite
from sb3_pg_extras.collection.envs import GuardedResets, is_wrapped, mask_reader, try_to_seed
from sb3_pg_extras.collection.episodes import EpisodeTracker
from sb3_pg_extras.collection.plans import CollectionPlan
from sb3_pg_extras.collection.rollouts import Rollout, concatenate, in_plan_order, pack
from sb3_pg_extras.collection.vec_normalize import frozen_statistics
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.masks import to_mask_logits
from sb3_pg_extras.policies.spaces import Observations, env_action_map, is_finite, map_leaves, take
from sb3_pg_extras.policies.structure import can_read


@dataclass
class EnvPosition:
    """Where the envs stand. A collector moves it along.

    :param observations: the latest ones, or None if the envs must be reset
    :param ages: the env steps that each env's episode has taken
    :param n_steps: the env steps so far, over all envs
    :param seed: with common random numbers, the seed of the next episodes, to which each env adds its number
    :param is_seeded: whether the envs that are at the start of an episode got there with that seed
    """

    observations: Observations | None = None
    ages: Array = field(default_factory=lambda: np.zeros(1, dtype=int))
    n_steps: int = 0
    seed: int | None = None
    is_seeded: bool = False


class Listener(Protocol):
    """Who is told what happens during a rollout."""

    #: False spares the call to :meth:`on_step`, which costs as much as a light env's step.
    hears_steps: bool

    def on_step(self, observations: Observations, mask_logits: Array | None, step: dict[str, Any]) -> bool:
        """Take what the policy saw, and what came of it under the names of SB3's locals. False stops the rollout."""

    def on_episodes(self, infos: list[dict[str, Any]]) -> None:
        """Take the last infos of the kept episodes that have just ended."""


class Collector:
    """Follows plans in one env. It changes nothing but the env and the position that it is given."""

    def __init__(self, env: VecEnv) -> None:
        self.env = env
        self._is_local = sb3_internals.steps_in_this_process(env)
        self._is_guarded = self._is_local or is_wrapped(env, GuardedResets)
        self._has_monitor = is_wrapped(env, Monitor)
        self._final_observations = FinalObservationCheck()

    def reset(self, position: EnvPosition, seed: int | None = None) -> None:
        """Start a new episode in every env. ``VecNormalize`` skips it, so a resumed run matches an unbroken one."""
        if seed is not None:
            try_to_seed(self.env, seed)
        with frozen_statistics(self.env):
            position.observations = self.env.reset()
        position.ages, position.seed, position.is_seeded = np.zeros(self.env.num_envs, dtype=int), seed, True

    def collect(
        self, plan: CollectionPlan, actor: Actor, position: EnvPosition, listener: Listener | None = None
    ) -> Rollout | None:
        """Follow a plan with an actor's weights. The result is None if the listener stops it."""
        parts = []
        for part in [plan] if self._is_guarded or not plan.env_seeds else _one_episode_each(plan):
            seed = part.env_seeds[0] if part.env_seeds else None
            if position.observations is None or not (seed is None or (position.is_seeded and seed == position.seed)):
                self.reset(position, seed)
            position.is_seeded = False
            with sb3_internals.quick_copies(self.env), self._seeded_resets(part) as seed_next_resets:
                tracker = EpisodeTracker(part, actor, position.ages, seed_next_resets)
                if (rollout := self._play(tracker, actor, position, listener)) is None:
                    return None
            if not self._is_guarded and part.n_steps is not None:
                self._final_observations.check(rollout, self.env.num_envs)
            parts.append(rollout)
        if plan.env_seeds:
            position.seed, position.is_seeded = plan.env_seeds[-1], self._is_guarded
        return parts[0] if len(parts) == 1 else in_plan_order(concatenate(parts))

    @contextlib.contextmanager
    def _seeded_resets(self, plan: CollectionPlan) -> Iterator[Callable[[int, int], None]]:
        """Yield the function that seeds the resets which the ``VecEnv`` makes itself, as an episode ends."""
        if self._is_local:
            with sb3_internals.guarded_resets(self.env) as seed_next_resets:
                yield seed_next_resets
        elif self._is_guarded and plan.env_seeds:
            yield lambda env, seed: self.env.env_method("seed_next_resets", seed, indices=env)  # type: ignore[misc]
            self.env.env_method("seed_next_resets", None)
        else:
            yield lambda env, seed: None

    def _play(
        self, tracker: EpisodeTracker, actor: Actor, position: EnvPosition, listener: Listener | None
    ) -> Rollout | None:
        env, n_envs, read_masks = self.env, self.env.num_envs, mask_reader(self.env)
        seems_finite = quick_finite_test(env.observation_space, n_envs)
        sample, to_env = tracker.sample, env_action_map(env.action_space, actor.policy.squash_output)
        on_step = listener.on_step if listener is not None and listener.hears_steps else None
        # Everything that is kept is copied, since an env may write its next step into the same arrays.
        copy = np.array if isinstance(position.observations, np.ndarray) else lambda obs: map_leaves(np.array, obs)
        obs, last_step, proceed = copy(position.observations), tracker.last_step(), True
        self._refuse_non_finite(actor, position, obs, np.zeros(n_envs))
        steps: list[tuple] = []

        while proceed and len(steps) < last_step:
            mask_logits = None if read_masks is None else to_mask_logits(read_masks(), env.action_space, n_envs)
            actions = sample(obs, mask_logits)
            clipped_actions = to_env(actions)
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            rewards, dones = np.array(rewards), np.asarray(dones)
            position.n_steps += n_envs
            if not seems_finite(new_obs, rewards):
                self._refuse_non_finite(actor, position, new_obs, rewards)
            if on_step is not None:
                result = {"new_obs": new_obs, "rewards": rewards, "dones": dones, "infos": infos}
                proceed = on_step(obs, mask_logits, {"actions": actions, "clipped_actions": clipped_actions, **result})
            steps.append((obs, actions, rewards, mask_logits))
            position.observations = obs = copy(new_obs)
            if True in dones.tolist():
                kept = self._end_episodes(tracker, actor, position, len(steps), dones.nonzero()[0].tolist(), infos)
                last_step = tracker.last_step()
                if listener is not None and proceed:
                    listener.on_episodes(kept)

        position.ages = len(steps) - tracker.began
        return pack(steps, tracker.finish(len(steps), obs)) if proceed else None

    def _end_episodes(
        self, tracker: EpisodeTracker, actor: Actor, position: EnvPosition, step: int, envs: list[int], infos: Any
    ) -> list[dict[str, Any]]:
        """Tell the tracker of the envs whose episodes have ended, and return the infos of those that are kept."""
        kept = []
        for env in envs:
            info, final = infos[env], take(position.observations, env)
            # As in SB3, an episode with no final observation to bootstrap from counts as terminated.
            truncated = info.get("terminal_observation") is not None and bool(info.get("TimeLimit.truncated"))
            if tracker.plan.env_seeds and not truncated and self._is_only_a_lost_life(info):
                continue
            if truncated:
                final = map_leaves(_in_the_form_of, final, info["terminal_observation"])
                # Only the fixed-length methods read it, to bootstrap. An env may end an episode by a NaN.
                if tracker.plan.n_steps is not None and not is_finite(final):
                    finals = map_leaves(lambda values: values[None], final)
                    if not can_read(actor.policy, finals):
                        refuse_non_finite("final observation", finals, position.n_steps, first_env=env)
            kept += [info] * (env in tracker.playing)
            tracker.end_episode(env, step, truncated, final)
        return kept

    def _is_only_a_lost_life(self, info: dict[str, Any]) -> bool:
        """Atari's wrapper ends an episode at each lost life, and the game goes on. A seed can start only a new game."""
        return self._has_monitor and info.get("episode") is None and bool(info.get("lives"))

    def _refuse_non_finite(self, actor: Actor, position: EnvPosition, obs: Observations, rewards: Array) -> None:
        """Name the first value that cannot be learned from, if there is one."""
        suspects: list[tuple[str, Any]] = [] if is_finite(rewards) else [("reward", rewards)]
        if not is_finite(obs) and not can_read(actor.policy, obs):
            suspects.insert(0, ("observation", obs))
        if suspects and (wrapper := unwrap_vec_normalize(self.env)) is not None:
            # VecNormalize spreads one env's NaN over all of them, so look at what it was given first.
            suspects = [("observation", wrapper.old_obs), ("reward", wrapper.old_reward), *suspects]
        for kind, values in suspects:
            refuse_non_finite(kind, values, position.n_steps)


def _in_the_form_of(like: Array, values: Any) -> Array:
    """A ``VecEnv`` gives the final observation as the env did, which may be a list or of another precision."""
    return np.array(values, dtype=like.dtype).reshape(like.shape)


def _one_episode_each(plan: CollectionPlan) -> Sequence[CollectionPlan]:
    """The plan in rounds, for a ``VecEnv`` that can be seeded only by resetting all its envs."""
    assert plan.perturbations is not None
    return [
        plan._replace(
            episodes=[episodes[turn : turn + 1] for episodes in plan.episodes],
            perturbations=plan.perturbations._replace(env_seeds=[plan.env_seeds[turn // 2]]),
        )
        for turn in range(max(map(len, plan.episodes)))
    ]
