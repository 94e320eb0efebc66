"""The ids of the envs that have an exact solution. Gymnasium imports their code only when one is made."""

import gymnasium as gym

#: For each id, the function in ``sb3_pg_extras.exact`` that gives its problem, and its time limit.
EXACT_ENVS = {
    "ThreeStateMDP-v0": ("three_state_mdp", 5),
    "TwoStateMDP-v0": ("two_state_mdp", 100),
    "SecondOrderLQR-v0": ("second_order_lqr", 20),
    "ScalarLQR-v0": ("scalar_lqr", 20),
}


def register_envs() -> None:
    """Tell Gymnasium of the ids. One that the user has already taken is left as it is."""
    for env_id, (problem, time_limit) in EXACT_ENVS.items():
        if env_id not in gym.registry:
            gym.register(
                env_id,
                "sb3_pg_extras.exact.envs:ready_made_env",
                max_episode_steps=time_limit,
                kwargs={"problem": problem},
            )
