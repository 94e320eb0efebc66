import subprocess
import sys

import gymnasium as gym
import pytest

from sb3_pg_extras import REINFORCE, exact
from sb3_pg_extras.env_ids import EXACT_ENVS


@pytest.mark.parametrize("env_id", EXACT_ENVS)
def test_an_id_gives_its_problem_with_a_time_limit_that_can_be_changed(env_id):
    name, time_limit = EXACT_ENVS[env_id]
    problem = getattr(exact, name)()
    env_class = exact.LQREnv if isinstance(problem, exact.LQR) else exact.TabularEnv
    for env, horizon in (env_id, time_limit), (gym.make(env_id, max_episode_steps=30), 30):
        by_id, direct = (REINFORCE("LinearPolicy", each, seed=0) for each in (env, env_class(problem, horizon)))
        assert exact.exact_return(by_id) == exact.exact_return(direct)
        assert by_id.learn(1).learning_curve().returns.tolist() == direct.learn(1).learning_curve().returns.tolist()


def test_importing_the_package_is_enough_and_loads_no_solver():
    program = "import sys, gymnasium, sb3_pg_extras; gymnasium.spec('ScalarLQR-v0'); sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
