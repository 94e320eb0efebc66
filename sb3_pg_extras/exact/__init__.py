"""
Problems whose policy gradient is known exactly, to check an estimator against.

Nothing here imports the rest of ``sb3_pg_extras``, so an estimator and its oracle cannot share a mistake.
"""

from sb3_pg_extras.exact.envs import LQREnv, TabularEnv
from sb3_pg_extras.exact.lqr import LQR, LQROptimum
from sb3_pg_extras.exact.problems import scalar_lqr, second_order_lqr, three_state_mdp, two_state_mdp
from sb3_pg_extras.exact.tabular import TabularMDP, TabularOptimum

__all__ = [
    "LQR",
    "LQREnv",
    "LQROptimum",
    "TabularEnv",
    "TabularMDP",
    "TabularOptimum",
    "scalar_lqr",
    "second_order_lqr",
    "three_state_mdp",
    "two_state_mdp",
]
