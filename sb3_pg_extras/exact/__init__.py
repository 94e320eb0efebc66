"""
Problems whose policy gradient is known exactly, to check an estimator against.

Nothing here imports the rest of ``sb3_pg_extras``, so an estimator and its oracle cannot share a mistake.
"""

from sb3_pg_extras.exact.bounds import (
    ImprovementBound,
    PolicyIterates,
    conservative_policy_iteration,
    improvement_bound,
    minorize_maximize,
)
from sb3_pg_extras.exact.envs import LQREnv, TabularEnv
from sb3_pg_extras.exact.live import exact_gradient, exact_return, policy_gain
from sb3_pg_extras.exact.lqr import LQR, LQROptimum
from sb3_pg_extras.exact.problems import scalar_lqr, second_order_lqr, three_state_mdp, two_state_mdp
from sb3_pg_extras.exact.report import EstimatorReport, measure_estimator
from sb3_pg_extras.exact.tabular import TabularMDP, TabularOptimum

__all__ = [
    "LQR",
    "EstimatorReport",
    "ImprovementBound",
    "LQREnv",
    "LQROptimum",
    "PolicyIterates",
    "TabularEnv",
    "TabularMDP",
    "TabularOptimum",
    "conservative_policy_iteration",
    "exact_gradient",
    "exact_return",
    "improvement_bound",
    "measure_estimator",
    "minorize_maximize",
    "policy_gain",
    "scalar_lqr",
    "second_order_lqr",
    "three_state_mdp",
    "two_state_mdp",
]
