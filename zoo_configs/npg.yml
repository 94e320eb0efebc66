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

# Tuned.
Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: !!float 2e5
  n_envs: 4
  n_steps: 512
  gamma: 0.95

# Not tuned: TRPO's entry.
HalfCheetah-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1e6
  n_envs: 4
  n_steps: 512

# Not tuned: TRPO's entry.
Hopper-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1e6
  n_envs: 4
  n_steps: 512
  target_kl: lin_0.02
  gamma: 0.995
  gae_lambda: 0.97
