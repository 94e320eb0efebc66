"""The names that the package exports."""

from typing import Any

from stable_baselines3.common.type_aliases import GymEnv

from sb3_pg_extras.algorithms.enac import ENAC as ENAC
from sb3_pg_extras.algorithms.fdpg import FDPG as FDPG
from sb3_pg_extras.algorithms.gpomdp import GPOMDP as GPOMDP
from sb3_pg_extras.algorithms.nac import NAC as NAC
from sb3_pg_extras.algorithms.npg import NPG as NPG
from sb3_pg_extras.algorithms.pgpe import PGPE as PGPE
from sb3_pg_extras.algorithms.reinforce import REINFORCE as REINFORCE
from sb3_pg_extras.algorithms.td_actor_critic import TDActorCritic as TDActorCritic
from sb3_pg_extras.algorithms.trpo import TRPO as TRPO
from sb3_pg_extras.collection.batch import Batch as Batch
from sb3_pg_extras.collection.vector_envs import VectorEnvAdapter as VectorEnvAdapter
from sb3_pg_extras.core.base import PolicyGradient as PolicyGradient
from sb3_pg_extras.core.curves import LearningCurve as LearningCurve
from sb3_pg_extras.core.episodic import EpisodicAlgorithm as EpisodicAlgorithm
from sb3_pg_extras.core.fixed_length import ActorCriticAlgorithm as ActorCriticAlgorithm
from sb3_pg_extras.persistence.archive import Archive, Source
from sb3_pg_extras.persistence.loading import load_vec_normalize as load_vec_normalize
from sb3_pg_extras.persistence.saving import user_class_name
from sb3_pg_extras.plotting import plot_learning_curve as plot_learning_curve
from sb3_pg_extras.policies import ControllerPolicy as ControllerPolicy
from sb3_pg_extras.policies import LinearPolicy as LinearPolicy
from sb3_pg_extras.policies import MlpLstmPolicy as MlpLstmPolicy
from sb3_pg_extras.workers.vec_env import WorkerVecEnv as WorkerVecEnv


def load(path: Source, env: GymEnv | None = None, **kwargs: Any) -> PolicyGradient:
    """Load a saved model, whichever class saved it. The arguments are those of the classes' own ``load``."""
    archive = Archive(path)
    name, classes = archive.algorithm(), [PolicyGradient]
    for known in classes:
        classes.extend(known.__subclasses__())
    # Of two with one full name the later stays, since a notebook may have defined the class again.
    candidates = {user_class_name(candidate): candidate for candidate in classes if candidate.__name__ == name}
    saved, users = archive.data["user_class"], candidates.keys() - {None}
    if saved is not None and len(users) == 1:
        (saved,) = users  # The class may have moved, as from a script into a module.
    if saved not in candidates:
        raise ValueError(f"{archive.name} was saved by {saved or name}: import that class first, or call its own load")
    return candidates[saved].load(archive, env, **kwargs)
