"""
Reference policies for the ready-made problems, and their exact values to eight decimals.

The numbers are independent of the solvers under test. A suffix such as ``_5`` is the horizon.
"""

import numpy as np


def per_logit(*first_action: float) -> np.ndarray:
    """A direction of shape (S, 2) from its first action's entries; the second action's are their negatives."""
    return np.outer(first_action, [1.0, -1.0])


# three_state_mdp(), with one logit for each state and action.
THETA = np.array([[0.2, -0.3], [0.5, 0.0], [-0.4, 0.4]])
OBJECTIVE = 6.05216855
OBJECTIVE_5 = 3.69359219
OPTIMUM = 10.20544727
OPTIMAL_ACTIONS = (0, 1, 1)
Q_VALUES = np.array([[6.36277480, 4.98347415], [5.37852879, 7.21744240], [6.34492294, 6.63717696]])
VALUE = np.array([5.84203271, 6.07279347, 6.54657076])
OCCUPANCY = np.array([2.19921011, 1.84607059, 1.67572765])
# The Fisher matrix has one block f [[1, -1], [-1, 1]] for each state; these are the f.
FISHER_BLOCKS = np.array([0.51682254, 0.43383344, 0.35845439])
FISHER_BLOCKS_5 = np.array([0.33738056, 0.26915512, 0.20844906])
GRADIENT = per_logit(0.71285366, -0.79778222, -0.10475974)
GRADIENT_5 = per_logit(0.30743245, -0.51959052, 0.24355746)
GRADIENT_5_UNDISCOUNTED_SCORES = per_logit(0.36062647, -0.61924963, 0.31539501)
GRADIENT_5_BOOTSTRAPPED = per_logit(0.46534923, -0.49495301, -0.06092008)
GRADIENT_5_BOOTSTRAPPED_UNDISCOUNTED_SCORES = per_logit(0.54800170, -0.59540038, -0.07479411)
GRADIENT_5_UNIT_REWARDS = per_logit(0.08076057, 0.01255769, -0.13135686)
# The mean of the one-step actor-critic whose critic is 0.
GRADIENT_5_ZERO_CRITIC = per_logit(0.33738056, -0.40373268, 0.41689812)
NATURAL_GRADIENT = per_logit(0.68965032, -0.91945680, -0.14612701)
NATURAL_GRADIENT_5 = per_logit(0.45561671, -0.96522503, 0.58421338)
# Least squares weights step t by γ^(2t), so episodic NAC tends to this instead.
LEAST_SQUARES_ENAC_5 = per_logit(0.45780506, -0.97275335, 0.55366053)
# One for each state, the same for both of its logits.
OPTIMAL_REINFORCE_BASELINE_5 = np.array([3.55840224, 3.94959952, 4.93251118])

# TRPO's bound at the logits THETA + 0.1 NATURAL_GRADIENT.
BOUND_OBJECTIVE = 6.30045670
BOUND_SURROGATE = 6.30140723
BOUND_MAX_ADVANTAGE = 1.14464894
BOUND_LOWER_BOUND = 4.64143775

# An undamped TRPO step with a target KL of 0.01: the multiple of NATURAL_GRADIENT, the KL of the rejected full step
# and of the accepted one, 0.8 times as long, and the objective after it.
TRPO_FULL_STEP = 0.21475630
TRPO_TRIAL_KLS = (0.01004879, 0.00642971)
TRPO_OBJECTIVE = 6.47781930

# three_state_mdp() with two parameters: the first action's logits are (θ1, θ1 + θ2, θ2), and the second's are 0.
FEATURES = np.array([[[1.0, 0.0], [0.0, 0.0]], [[1.0, 1.0], [0.0, 0.0]], [[0.0, 1.0], [0.0, 0.0]]])
FEATURE_THETA = np.array([0.5, -0.8])
FEATURE_OBJECTIVE = 6.68040411
FEATURE_GRADIENT = np.array([-0.09812313, -0.95631667])
FEATURE_NATURAL_GRADIENT = np.array([0.57460857, -1.44873630])
FEATURE_NATURAL_GRADIENT_5 = np.array([-0.23736799, -0.36337018])
FEATURE_LEAST_SQUARES_ENAC_5 = np.array([-0.18897354, -0.44694485])

# second_order_lqr(). Directions hold the gain's two entries, then log σ.
GAIN = np.array([[-0.5, -0.8]])
STD = 0.5
LOG_STD = np.log([STD])
LQR_OBJECTIVE = -7.76421169
LQR_OBJECTIVE_20 = -7.49056886
LQR_COST_MATRIX = np.array([[4.97152743, 1.33148458], [1.33148458, 1.26792544]])
LQR_FISHER = np.array([[23.14241421, -6.90397301, 0.0], [-6.90397301, 12.21310287, 0.0], [0.0, 0.0, 20.0]])
LQR_GRADIENT = np.array([-3.58170283, -0.58201886, -1.92641612])
LQR_GRADIENT_20 = np.array([-3.30548137, -0.52159877, -1.60222821])
LQR_NATURAL_GRADIENT = np.array([-0.20326323, -0.16255842, -0.09632081])
LQR_NATURAL_GRADIENT_20 = np.array([-0.19368500, -0.15676376, -0.09119909])
OPTIMAL_GAIN = np.array([[-1.32785666, -1.49377744]])
LQR_OPTIMUM_AT_STD = -6.67748675
LQR_OPTIMUM = -5.89048988
