# Not tuned: the class's defaults.
CartPole-v1:
  policy: MlpPolicy
  n_timesteps: !!float 1e5

# Not tuned: the class's defaults.
InvertedPendulum-v5:
  policy: MlpPolicy
  n_timesteps: !!float 2e5

# Not tuned: the class's defaults.
Acrobot-v1:
  policy: MlpPolicy
  n_timesteps: !!float 2e5

# Not tuned: the class's defaults.
Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: !!float 2e5

# Not tuned: the class's defaults.
LunarLander-v3:
  policy: MlpPolicy
  n_timesteps: !!float 2e5

# Not tuned: the zoo's way to explore, with noise that lasts several steps.
MountainCarContinuous-v0:
  policy: MlpPolicy
  n_timesteps: !!float 1e5
  n_envs: 2
  use_sde: true
  sde_sample_freq: 4

# Tuned.
HalfCheetah-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1e6
  n_envs: 4
  n_steps: 512

# Tuned.
Hopper-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1e6
  n_envs: 4
  n_steps: 512
  target_kl: lin_0.02
  gamma: 0.995
  gae_lambda: 0.97

# Tuned.
Walker2d-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1e6
  n_envs: 4
  n_steps: 512
  target_kl: lin_0.04
  gamma: 0.995

# Tuned. With 105 inputs the estimate is noisy, and strong damping and a short λ help most.
Ant-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1e6
  n_envs: 4
  n_steps: 512
  target_kl: lin_0.05
  cg_damping: 5
  gae_lambda: 0.85
  policy_kwargs: "dict(log_std_init=-1.2)"

# Tuned. A stroke pays only much later, so the discount is nearly 1. Under VecNormalize fewer seeds stall in a poor gait.
Swimmer-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1e6
  n_envs: 2
  n_steps: 1024
  normalize: true
  gamma: 0.9999
  gae_lambda: 0.99
  policy_kwargs: "dict(log_std_init=0)"
