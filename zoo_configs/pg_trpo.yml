# The class's defaults need no settings here. These entries only give more steps than the usual 100,000.
Taxi-v4:
  policy: MlpPolicy
  n_timesteps: !!float 3e5

LunarLander-v3:
  policy: MlpPolicy
  n_timesteps: !!float 3e5

BipedalWalker-v3:
  policy: MlpPolicy
  n_timesteps: !!float 1e6

HalfCheetah-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1e6

Hopper-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1e6

Walker2d-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1e6

Ant-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1e6

Humanoid-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1e6

# Not tuned: the zoo's way to explore, with noise that lasts several steps.
MountainCarContinuous-v0:
  policy: MlpPolicy
  n_timesteps: !!float 1e5
  n_envs: 2
  use_sde: true
  sde_sample_freq: 4

# Tuned. A stroke pays only much later, so the discount is nearly 1. With hidden layers, or with the default KL
# and noise, some runs stall in a poor gait.
Swimmer-v5:
  policy: LinearPolicy
  n_timesteps: !!float 1e6
  n_envs: 2
  n_steps: 1024
  gamma: 0.9999
  gae_lambda: 0.99
  target_kl: lin_0.01
  policy_kwargs: "dict(log_std_init=0)"
