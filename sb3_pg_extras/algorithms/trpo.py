"""Trust region policy optimisation (Schulman et al., 2015)."""

import numpy as np

from sb3_pg_extras.actors.base import Trial
from sb3_pg_extras.algorithms.natural_gradient import NaturalGradientAlgorithm
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.core.steps import Step
from sb3_pg_extras.maths import Array


class TRPO(NaturalGradientAlgorithm):
    """Solve ``(F + ρI) x = ĝ`` by conjugate gradients, for the actor-critic gradient ĝ and the Fisher matrix F.

    The step is ``sqrt(2δ / x'Fx) x``, shrunk until its KL is within δ and the surrogate ``L = mean(π_θ/π_old · Â)``
    has risen. It takes every keyword of sb3-contrib's TRPO. There, ``target_kl`` bounds each action dimension's mean
    KL; here it bounds the joint action's, which is their sum.

    :param learning_rate: the critic's, or a schedule
    :param n_steps: the steps from each env in a batch. None takes 2,048, or fewer with images or over four envs.
    :param batch_size: the size of the critic's minibatches. None takes 128, or more with over 64 envs.
    :param cg_max_steps: the most Fisher-vector products in a solve. None takes 10; 20 for Box actions with under 32
        envs and no LSTM; 6 with images.
    :param cg_damping: ρ. None takes more with more inputs and actions.
    :param line_search_shrinking_factor: what a step that fails is multiplied by
    :param line_search_max_iter: the trials before the update is skipped
    :param n_critic_updates: the critic's passes over each batch. None takes 10, or fewer with over 80 envs.
    :param gae_lambda: λ, from one-step errors at 0 to whole returns at 1. None takes 0.95; less with many inputs and
        Box actions; 0.98 for a Discrete observation.
    :param normalize_advantage: whether to centre the advantages, and measure ``ent_coef`` against their spread
    :param target_kl: δ, the joint action's KL averaged over the batch; or a schedule. None takes more with more
        actions, and falls as updates are made.
    :param sub_sampling_factor: F uses one state in so many, drawn at random. The gradient and the KL use all.
        None takes 1, or up to 16 with 32 envs or more, and 8 with images.
    :param ent_coef: the weight of an entropy bonus
    :param discount_scores: whether step t's score carries the factor γ^t
    :param std_step_scale: what the direction's part in a Gaussian's log σ is multiplied by before the step is scaled to
        δ. Below 1, exploration lasts longer. None takes 0.3, or more with many inputs and actions.
    :param barrier_coef: for discrete actions, how hard the step pulls toward equal probabilities, against the spread of
        the advantages. None takes 0.03 for a Discrete observation unless the policy is linear, and otherwise 0.
    :param kwargs: see :class:`PolicyGradient`
    """

    def step(self, batch: Batch, direction: Array) -> Step:
        weights, (advantages, unit) = self.step_weights(batch), self.advantages(batch)
        entropy = batch.scores.entropy()

        def gain(trial: Trial) -> float:
            """L(θ) − L(θ_old)."""
            bonus = self.ent_coef * (trial.entropy - entropy)
            return float(weights @ (np.expm1(trial.log_ratio) * advantages / unit + bonus))

        step, trial = self.search(batch, direction, improves=lambda trial: 0 < gain(trial) < np.inf)
        surrogate = float(weights @ advantages) / unit + (0.0 if trial is None else gain(trial))
        return step._replace(logs=step.logs | {"policy_objective": surrogate})
