"""Fitting the policy's value network to a batch's returns, for every method that has one."""

from stable_baselines3.common.utils import explained_variance

from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.core.state import TrainingState
from sb3_pg_extras.maths.moments import Moments, merge_moments


def default_minibatch_size(n_rows: int, n_envs: int, is_lstm: bool) -> int:
    """Very many envs are used where their steps are cheap. The critic must then not be what costs the most."""
    # A step of an LSTM's fit costs several times a dense critic's.
    return max(256 if is_lstm else 128, min(2 * n_envs, n_rows // 32))


def default_passes(n_envs: int, is_lstm: bool) -> int:
    """The passes over a batch, which are fewer where :func:`default_minibatch_size` is larger, for the same reasons."""
    return min(max(256**2 // n_envs**2, 1), 5 if is_lstm else 10)


def fit_to_returns(
    batch: Batch, state: TrainingState, minibatch_size: int, n_passes: int
) -> tuple[dict[str, float], TrainingState]:
    """Fit the critic to ``batch.returns``, at the rate that ``policy.optimizer`` has now.

    :return: what to log, and the training state with these returns counted in the targets' typical size
    """
    logs = {"explained_variance": explained_variance(batch.values, batch.returns)}
    size, mean, std = merge_moments(Moments(*state.memory.get("critic_target_moments", (0, 0.0, 0.0))), batch.returns)
    rng, firsts = state.random_stream("critic"), range(0, len(batch), minibatch_size)
    critic = batch.actor.critic().along(batch.sequences)
    orders = [critic.shuffled(len(batch), rng) for _ in range(n_passes)]
    if orders:
        minibatches = [order[first : first + minibatch_size] for order in orders for first in firsts]
        scale = max(float(std), 1e-3 * abs(float(mean))) or 1.0
        logs["value_loss"] = critic.fit(batch.observations, batch.returns, scale, minibatches)
    return logs, state.remembering(critic_target_moments=[size, float(mean), float(std)])
