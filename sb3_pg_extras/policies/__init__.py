"""The policy classes. A model also takes any subclass of SB3's ``ActorCriticPolicy``."""

from sb3_pg_extras.policies.base import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_pg_extras.policies.controller import ControllerPolicy
from sb3_pg_extras.policies.linear import LinearPolicy
from sb3_pg_extras.policies.lstm import CnnLstmPolicy, MlpLstmPolicy, MultiInputLstmPolicy

__all__ = [
    "POLICIES",
    "CnnLstmPolicy",
    "CnnPolicy",
    "ControllerPolicy",
    "LinearPolicy",
    "MlpLstmPolicy",
    "MlpPolicy",
    "MultiInputLstmPolicy",
    "MultiInputPolicy",
]

#: The classes by the names that constructors, configs and saved models use.
POLICIES = {
    policy.__name__: policy
    for policy in (
        MlpPolicy,
        CnnPolicy,
        MultiInputPolicy,
        LinearPolicy,
        ControllerPolicy,
        MlpLstmPolicy,
        CnnLstmPolicy,
        MultiInputLstmPolicy,
    )
}
