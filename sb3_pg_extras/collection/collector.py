"""The one loop over env steps. Every method collects through it, and so does ``estimate_gradient``."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecFrameStack,
    VecMonitor,
    is_vecenv_wrapped,
    unwrap_vec_normalize,
)

from sb3_pg_extras.actors.base import Actor
from sb3_pg_extras.collection import sb3_internals
from sb3_pg_extras.collection.checks import FinalObservationCheck, quick_finite_test, refuse_non_finite
from sb3_pg_extras.collection.envs import GuardedResets, is_wrapped, mask_reader, needs_lockstep, try_to_seed
from sb3_pg_extras.collection.episodes import EpisodeTracker
from sb3_pg_extras.collection.local_steps import LocalSteps
from sb3_pg_extras.collection.memory import Memory, carried_states
from sb3_pg_extras.collection.observation_log import new_log
from sb3_pg_extras.collection.plans import CollectionPlan
from sb3_pg_extras.collection.rollouts import Rollout, concatenate, in_plan_order, pack
from sb3_pg_extras.collection.running_returns import RunningReturns
from sb3_pg_extras.collection.vec_normalize import frozen_statistics
from sb3_pg_extras.collection.vector_envs import adapter_in
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.masks import to_mask_logits
from sb3_pg_extras.policies.spaces import Observations, env_action_map, is_finite, map_leaves, take
from sb3_pg_extras.policies.structure import can_read


@dataclass
class EnvPosition:
    """Where the envs stand. A collector moves it along.

    :param observations: the latest ones, or None if the envs must be reset
    :param ages: the env steps that each env's episode has taken; -1 if its next step is its reset
    :param n_steps: the env steps so far, over all envs
    :param seed: with common random numbers, the seed of the next episodes, to which each env adds its number
    :param is_seeded: whether the envs that are at the start of an episode got there with that seed
    :param states: for a policy with memory, each env's state before its latest observation. It counts only where the
        episode has taken a step.
    :param returns: for envs with no ``Monitor``, each episode's return so far. It too counts only after a step.
    """

    observations: Observations | None = None
    ages: Array = field(default_factory=lambda: np.zeros(1, dtype=int))
    n_steps: int = 0
    seed: int | None = None
    is_seeded: bool = False
    states: Array | None = None
    returns: Array | None = None


class Listener(Protocol):
    """Who is told what happens during a rollout."""

    #: False spares the call to :meth:`on_step`, which costs as much as a light env's step.
    hears_steps: bool

    def on_step(self, observations: Observations, mask_logits: Array | None, step: dict[str, Any]) -> bool:
        """Take what the policy saw, and what came of it under the names of SB3's locals. False stops the rollout."""

    def on_episodes(self, infos: list[dict[str, Any]]) -> None:
        """Take the last infos of the kept episodes that have just ended."""


class Collector:
    """Follows plans in one env. It changes nothing but the env and the position that it is given.

    :param first_env: the number that error messages give to the first of its envs
    """

    def __init__(self, env: VecEnv, first_env: int = 0) -> None:
        self.env, self.first_env, self._adapter = env, first_env, adapter_in(env)
        #: The steps that an env spends on each reset. They are neither kept nor counted.
        self.reset_steps = int(self._adapter is not None and self._adapter.mode == "NextStep")
        if self.reset_steps and is_vecenv_wrapped(env, VecFrameStack):
            raise ValueError(
                "VecFrameStack would take this vector env's reset steps for frames: make the env with "
                "autoreset_mode=AutoresetMode.SAME_STEP, or stack the frames inside it"
            )
        if self.reset_steps and is_vecenv_wrapped(env, VecMonitor):
            raise ValueError("Leave out VecMonitor: it would count reset steps, and the episodes are logged without it")
        self._can_wait = not needs_lockstep(env)
        self._has_guard = is_wrapped(env, GuardedResets)
        self._has_monitor = is_wrapped(env, Monitor)
        self._records_episodes = self._has_monitor or is_vecenv_wrapped(env, VecMonitor)
        self._final_observations = FinalObservationCheck()

    @property
    def _is_guarded(self) -> bool:
        """Whether the reset that follows an episode can be seeded, and leaves the final observation alone."""
        return self._has_guard or sb3_internals.steps_in_this_process(self.env)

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
        for part in [plan] if self._is_guarded or not plan.env_seeds else plan.in_rounds():
            self._get_ready(part, position)
            with self._stepping(part, listener) as (seed_next_resets, local):
                tracker = EpisodeTracker(part, actor, position.ages, seed_next_resets, self.reset_steps)
                if (rollout := self._play(tracker, actor, position, listener, local)) is None:
                    return None
            if not self._is_guarded and self._adapter is None and part.n_steps is not None:
                self._final_observations.check(rollout, self.env.num_envs)
            parts.append(rollout)
        if plan.env_seeds:
            position.seed, position.is_seeded = plan.env_seeds[-1], self._is_guarded
        return parts[0] if len(parts) == 1 else in_plan_order(concatenate(parts))

    def _get_ready(self, plan: CollectionPlan, position: EnvPosition) -> None:
        """Reset the envs, unless the plan can go on from where they stand."""
        seed = plan.env_seeds[0] if plan.env_seeds else None
        is_seeded = seed is None or (position.is_seeded and seed == position.seed)
        # Finishing the episodes that were not kept would double the waste of a wide vector env.
        has_leftovers = self._adapter is not None and plan.n_steps is None and (position.ages > 0).any()
        is_unknown = position.observations is None or (self._adapter is not None and not self._adapter.was_reset)
        if is_unknown or not is_seeded or has_leftovers:
            self.reset(position, seed)
        if self._adapter is not None:
            position.ages = np.where(self._adapter.is_resetting, -1, position.ages.clip(min=0))
        position.is_seeded = False

    @contextlib.contextmanager
    def _stepping(
        self, plan: CollectionPlan, listener: Listener | None
    ) -> Iterator[tuple[Callable[[int, int], None], LocalSteps | None]]:
        """Yield the function that seeds the resets which follow episodes, and the stepper of a ``DummyVecEnv``."""
        if sb3_internals.steps_in_this_process(self.env):
            keeps_infos = needs_lockstep(self.env) or (listener is not None and listener.hears_steps)
            with sb3_internals.local_steps(self.env, keeps_infos) as local:
                yield local.seeds.__setitem__, local
        elif self._is_guarded and plan.env_seeds:
            yield lambda env, seed: self.env.env_method("seed_next_resets", seed, indices=env), None  # type: ignore[misc]
            self.env.env_method("seed_next_resets", None)
        else:
            yield lambda env, seed: None, None

    def _play(
        self,
        tracker: EpisodeTracker,
        actor: Actor,
        position: EnvPosition,
        listener: Listener | None,
        local: LocalSteps | None,
    ) -> Rollout | None:
        env, n_envs, read_masks = self.env, self.env.num_envs, mask_reader(self.env)
        seems_finite = quick_finite_test(env.observation_space, n_envs)
        sample, to_env = tracker.sample, env_action_map(env.action_space, actor.policy.squash_output)
        is_ours = local is not None and type(env) is DummyVecEnv
        step = local.step if local is not None and is_ours else env.step
        on_step = listener.on_step if listener is not None and listener.hears_steps else None
        # Everything that is kept is copied, since an env may write its next step into the same arrays.
        log: Any = new_log(position.observations)
        obs, last_step, proceed = log.add(position.observations), tracker.last_step(), True
        self._refuse_non_finite(actor, position, obs, np.zeros(n_envs))
        steps: list[tuple] = []
        active, n_active, has_changed = tracker.is_busy, 0, True
        states = carried_states(actor.policy, position.states, n_envs)
        memory = None if states is None else Memory(sample, states)
        returns = None if self._records_episodes else RunningReturns(env, position.ages, position.returns)

        while proceed and len(steps) < last_step:
            if has_changed:
                active = self._active_envs(tracker, len(steps), local)
                n_active, has_changed = int(np.count_nonzero(active)), bool(self.reset_steps)
            mask_logits = None if read_masks is None else to_mask_logits(read_masks(), env.action_space, n_envs)
            if memory is None:
                actions = sample(obs, mask_logits)
            else:
                actions = memory.act(obs, mask_logits, tracker.began >= len(steps), active)
                position.states = memory.before
            clipped_actions = to_env(actions)
            new_obs, rewards, dones, infos = step(clipped_actions)
            if not is_ours:
                rewards, dones = np.array(rewards), np.asarray(dones)
            position.n_steps += n_active
            if not seems_finite(new_obs, rewards):
                self._refuse_non_finite(actor, position, new_obs, rewards)
            if returns is not None:
                returns.add(rewards)
            if on_step is not None:
                result = {"new_obs": new_obs, "rewards": rewards, "dones": dones, "infos": infos, "active": active}
                if memory is not None:
                    result["policy_states"] = memory.before
                proceed = on_step(obs, mask_logits, {"actions": actions, "clipped_actions": clipped_actions, **result})
            steps.append((actions, rewards, mask_logits))
            position.observations = obs = log.add(new_obs)
            if np.count_nonzero(dones):
                kept = self._end_episodes(tracker, actor, position, len(steps), dones.astype(bool), infos, returns)
                last_step, has_changed = tracker.last_step(), True
                if listener is not None and proceed:
                    listener.on_episodes(kept)

        ages = len(steps) - tracker.began
        # An env that has waited is at the start of an episode, or where it stood before if it has not played at all.
        waited = np.where(tracker.began > 0, 0, position.ages)
        position.ages = np.where(tracker.is_busy, ages, waited) if local is not None and self._can_wait else ages
        position.observations = obs = map_leaves(np.copy, obs)
        position.states = None if memory is None else memory.after
        position.returns = None if returns is None else returns.totals
        return pack(log, steps, tracker.finish(len(steps), obs), states) if proceed else None

    def _active_envs(self, tracker: EpisodeTracker, step: int, local: LocalSteps | None) -> Array:
        """True for each env that takes an action at the next step: it is neither resetting nor waiting."""
        if local is not None and self._can_wait and tracker.plan.n_steps is None:
            local.play_only(tracker.is_busy)
            return tracker.is_busy.copy()
        return tracker.began <= step

    def _end_episodes(
        self,
        tracker: EpisodeTracker,
        actor: Actor,
        position: EnvPosition,
        step: int,
        dones: Array,
        infos: Any,
        returns: RunningReturns | None,
    ) -> list[dict[str, Any]]:
        """Tell the tracker of the envs whose episodes have ended, and return the infos of those that are kept."""
        kept = []
        tracker.began[dones & ~tracker.is_busy] = step + self.reset_steps
        for env in np.flatnonzero(dones & tracker.is_busy).tolist():
            info, final = infos[env], take(position.observations, env)
            # As in SB3, an episode with no final observation to bootstrap from counts as terminated.
            truncated = info.get("terminal_observation") is not None and bool(info.get("TimeLimit.truncated"))
            if tracker.plan.env_seeds and not truncated and self._is_only_a_lost_life(info):
                continue
            final = map_leaves(_in_the_form_of, final, info["terminal_observation"] if truncated else final)
            # Only the fixed-length methods read it, to bootstrap. An env may end an episode by a NaN.
            if truncated and tracker.plan.n_steps is not None and not is_finite(final):
                finals = map_leaves(lambda values: values[None], final)
                if not can_read(actor.policy, finals):
                    refuse_non_finite("final observation", finals, position.n_steps, self.first_env + env)
            if env in tracker.playing:
                kept.append(info if returns is None else returns.with_record(info, env, step - int(tracker.began[env])))
            tracker.end_episode(env, step, truncated, final)
        if returns is not None:
            returns.totals[dones] = 0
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
            refuse_non_finite(kind, values, position.n_steps, self.first_env)


def _in_the_form_of(like: Array, values: Any) -> Array:
    """A ``VecEnv`` gives the final observation as the env did, which may be a list or of another precision."""
    return np.array(values, dtype=like.dtype).reshape(like.shape)
