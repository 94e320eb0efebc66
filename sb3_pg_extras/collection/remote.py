"""Collecting from envs in other processes: each env follows its part of the plan alone, and returns a whole rollout."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage

from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.actors.base import Actor
from sb3_pg_extras.collection.collector import Collector, EnvPosition, Listener
from sb3_pg_extras.collection.envs import RemoteEnvs, needs_lockstep
from sb3_pg_extras.collection.local_steps import info_while_waiting
from sb3_pg_extras.collection.memory import carried_states
from sb3_pg_extras.collection.plans import CollectionPlan
from sb3_pg_extras.collection.rollouts import Rollout, concatenate, in_plan_order
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.spaces import Observations, env_action_map, map_leaves, take


class Task(NamedTuple):
    """What all envs are sent alike.

    :param transposes: the ``skip`` of each ``VecTransposeImage`` around the envs
    :param records_infos: whether a callback needs the info of every step
    """

    policy: Policy
    transposes: list[bool]
    records_infos: bool


class Recorder:
    """A listener that keeps what the real one, in the parent process, must be told later."""

    def __init__(self, hears_steps: bool) -> None:
        self.hears_steps = hears_steps
        self.steps: list[tuple[bool, dict[str, Any]]] = []
        #: For a policy with memory, its state before each step.
        self.states: list[Array] = []
        #: The last info of each episode that was kept.
        self.episodes: list[dict[str, Any]] = []

    def on_step(self, observations: Observations, mask_logits: Array | None, step: dict[str, Any]) -> bool:
        self.steps.append((bool(step["dones"][0]), step["infos"][0]))
        self.states.extend(step.get("policy_states", ()))
        return True

    def on_episodes(self, infos: list[dict[str, Any]]) -> None:
        self.episodes += infos


class Share(NamedTuple):
    """What one env returns. It has no rollout if the plan gave it no episode."""

    rollout: Rollout | None
    position: EnvPosition
    recorder: Recorder


def play_share(env: VecEnv, task: Task, own: tuple[int, CollectionPlan, EnvPosition]) -> Share:
    """Run in a worker, for one env. Acting for each env alone makes the result the same however they are grouped."""
    (index, plan, position), recorder = own, Recorder(task.records_infos)
    for skip in task.transposes:
        env = VecTransposeImage(env, skip)
    if env.get_attr("needs_reset")[0]:
        Collector(env).reset(position, position.seed)
    if plan.n_steps is None and not plan.episodes[0]:
        return Share(None, position, recorder)
    return Share(Collector(env, index).collect(plan, make_actor(task.policy), position, recorder), position, recorder)


class RemoteCollector(Collector):
    """Sends the weights once for a plan. The listener hears of the steps afterwards, in their order."""

    def collect(
        self, plan: CollectionPlan, actor: Actor, position: EnvPosition, listener: Listener | None = None
    ) -> Rollout | None:
        self._get_ready(plan, position)
        position.states = carried_states(actor.policy, position.states, self.env.num_envs)
        envs: Any = self.env
        transposes: list[bool] = []
        while not isinstance(envs, RemoteEnvs):
            transposes, envs = [envs.skip, *transposes], envs.venv
        task = Task(actor.policy, transposes, listener is not None and listener.hears_steps)
        own = [(env, plan.for_env(env), _position_of(position, env)) for env in range(envs.num_envs)]
        shares: list[Share] = envs.call_each(play_share, task, own)

        first_step, ends = position.n_steps, [share.position for share in shares]
        n_taken = sum(end.n_steps - first_step for end in ends)
        position.observations = map_leaves(lambda *rows: np.concatenate(rows), *(end.observations for end in ends))
        position.ages = np.concatenate([end.ages for end in ends])
        if position.states is not None:
            position.states = np.concatenate([end.states for end in ends])
        position.returns = np.concatenate([[np.nan] if end.returns is None else end.returns for end in ends])
        if plan.env_seeds:
            position.seed, position.is_seeded = plan.env_seeds[-1], True
        rollout = concatenate([share.rollout for share in shares if share.rollout is not None])
        if listener is not None and not listener.hears_steps:
            _tell_of_episodes(shares, position, listener)
        elif listener is not None and not self._replay(rollout, shares, actor, position, listener):
            return None
        position.n_steps = first_step + n_taken
        return rollout if plan.n_steps is not None else in_plan_order(rollout)

    def _replay(
        self, rollout: Rollout, shares: list[Share], actor: Actor, position: EnvPosition, listener: Listener
    ) -> bool:
        """Tell the listener of each step as if the envs had stepped together. False means that it has said stop."""
        counts = _step_counts(shares)
        firsts, last_row = counts.cumsum() - counts, counts.sum() - 1
        # An env that was in the middle of an episode had to finish it first, and those steps are not in its rollout.
        records = [
            share.recorder.steps[len(share.recorder.steps) - n :] for share, n in zip(shares, counts, strict=True)
        ]
        episodes = [iter(share.recorder.episodes) for share in shares]
        shape = (-1, *(self.env.action_space.shape or ()))
        to_env = env_action_map(self.env.action_space, actor.policy.squash_output)
        ends_segment = np.isin(
            np.arange(last_row + 1), (rollout.lengths.cumsum() - 1)[rollout.terminated | rollout.truncated]
        )

        def observations_at(step: int) -> Observations:
            def choose(kept: Array, latest: Array) -> Array:
                is_playing = (step < counts).reshape(-1, *[1] * (latest.ndim - 1))
                return np.where(is_playing, kept[np.minimum(firsts + step, last_row)], latest)

            return map_leaves(choose, rollout.observations, position.observations)

        new_obs = observations_at(0)
        for step in range(counts.max()):
            active, rows = step < counts, np.minimum(firsts + step, last_row)
            obs, new_obs, actions = new_obs, observations_at(step + 1), rollout.actions[rows].reshape(shape)
            dones, infos = zip(
                *(record[step] if step < len(record) else _waiting(record) for record in records), strict=True
            )
            rewards = rollout.rewards[rows] * active
            position.n_steps += int(active.sum())
            result = {"new_obs": new_obs, "rewards": rewards, "dones": np.array(dones), "infos": list(infos)}
            result |= {"actions": actions, "clipped_actions": to_env(actions), "active": active}
            if position.states is not None:
                result["policy_states"] = position.states.copy()
                for env in np.flatnonzero(active):
                    result["policy_states"][env] = shares[env].recorder.states[step - counts[env]]
            if not listener.on_step(obs, None if rollout.mask_logits is None else rollout.mask_logits[rows], result):
                return False
            rollout.rewards[rows[active]] = rewards[active]  # A callback may have edited them.
            listener.on_episodes([next(episodes[env]) for env in np.flatnonzero(active & ends_segment[rows])])
        return True


def _waiting(record: list[tuple[bool, dict[str, Any]]]) -> tuple[bool, dict[str, Any]]:
    return False, info_while_waiting(record[-1][1] if record else {})


def _step_counts(shares: list[Share]) -> Array:
    return np.array([0 if share.rollout is None else len(share.rollout.times) for share in shares])


def _tell_of_episodes(shares: list[Share], position: EnvPosition, listener: Listener) -> None:
    """Pass on the kept episodes in the order, and at the step counts, that they would have if envs stepped together."""
    first_step, counts, ending_at = position.n_steps, _step_counts(shares), defaultdict(list)
    for share in shares:
        if share.rollout is not None:
            for step, info in zip(share.rollout.lengths.cumsum().tolist(), share.recorder.episodes, strict=False):
                ending_at[step].append(info)
    for step in sorted(ending_at):
        position.n_steps = first_step + int(np.minimum(counts, step).sum())
        listener.on_episodes(ending_at[step])


def _position_of(position: EnvPosition, env: int) -> EnvPosition:
    """One env's position, in envs that have been made ready for a plan."""
    row, seed = slice(env, env + 1), None if position.seed is None else position.seed + env
    observations, states = take(position.observations, row), None if position.states is None else position.states[row]
    returns = None if position.returns is None else position.returns[row]
    return EnvPosition(observations, position.ages[row], position.n_steps, seed, True, states, returns)


def make_collector(env: VecEnv) -> Collector:
    """The quickest collector that the env and its wrappers allow."""
    return RemoteCollector(env) if isinstance(env.unwrapped, RemoteEnvs) and not needs_lockstep(env) else Collector(env)
