"""Actor-critic with TD(λ) (Sutton and Barto, 2018)."""

from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import update_learning_rate
from typing_extensions import Unpack

from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.core.annotations import Count, CountOrZero, Finite, Rate, Share
from sb3_pg_extras.core.arguments import PolicyName, SharedArguments
from sb3_pg_extras.core.fixed_length import ActorCriticAlgorithm
from sb3_pg_extras.core.steps import adam_rate
from sb3_pg_extras.maths import Array


class TDActorCritic(ActorCriticAlgorithm):
    """``ĝ = (1/n) Σ_t [γ^t] u_t Â_t``, where ``Â_t = δ_t + γλ Â_(t+1)`` sums the critic's TD errors δ.

    Within a batch this equals the eligibility-trace form ``Σ δ_t e_t``. The critic is fitted to ``Â_t + V(s_t)``.

    :param learning_rate: the actor's, or a schedule. None takes 0.24 / √(the actor's weights), at most 0.024.
    :param n_steps: the steps from each env in a batch. None takes 512, or fewer with images or over four envs.
    :param batch_size: the size of the critic's minibatches. None takes 128, or more with over 64 envs.
    :param n_critic_updates: the critic's passes over each batch. None takes 10, or fewer with over 80 envs.
    :param gae_lambda: λ, from one-step errors at 0 to whole returns at 1
    :param normalize_advantage: whether to centre the advantages, and measure ``ent_coef`` against their spread
    :param ent_coef: the weight of an entropy bonus
    :param discount_scores: whether step t's score carries the factor γ^t
    :param normalize_gradient: whether the optimiser gets ĝ at unit length, so that the reward's scale cannot matter
    :param critic_learning_rate: the critic's, or a schedule
    :param kwargs: see :class:`PolicyGradient`
    """

    usual_n_steps = 512

    def __init__(
        self,
        policy: PolicyName,
        env: GymEnv | str,
        learning_rate: Rate | None = None,
        n_steps: Count | None = None,
        batch_size: Count | None = None,
        gamma: Share = 0.99,
        n_critic_updates: CountOrZero | None = None,
        gae_lambda: Share = 0.9,
        normalize_advantage: bool = True,
        ent_coef: Finite = 0.0,
        discount_scores: bool = False,
        normalize_gradient: bool = True,
        critic_learning_rate: Rate = 1e-3,
        **kwargs: Unpack[SharedArguments],
    ) -> None:
        self.normalize_gradient, self.critic_learning_rate = normalize_gradient, critic_learning_rate
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,
            n_steps=n_steps,
            batch_size=batch_size,
            gamma=gamma,
            n_critic_updates=n_critic_updates,
            gae_lambda=gae_lambda,
            normalize_advantage=normalize_advantage,
            ent_coef=ent_coef,
            discount_scores=discount_scores,
            **kwargs,
        )

    def estimate(self, batch: Batch) -> Array:
        return self.policy_gradient(batch)

    def default_learning_rate(self) -> float:
        """A little below the episodic methods', since the batches are smaller and the steps many more."""
        return 0.8 * adam_rate(make_actor(self.policy))

    def fit_critic(self, batch: Batch) -> dict[str, float]:
        update_learning_rate(self.policy.optimizer, self.scheduled("critic_learning_rate"))
        return super().fit_critic(batch)
