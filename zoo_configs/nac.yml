# Not tuned: the class's defaults.
InvertedPendulum-v5:
  policy: MlpPolicy
  n_timesteps: !!float 2e5

# Not tuned: the class's defaults.
Acrobot-v1:
  policy: MlpPolicy
  n_timesteps: !!float 2e5

# Tuned. A batch is one whole episode of each env, so it holds both the swing-up and the balancing.
Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: !!float 2e5
  n_envs: 8
  n_steps: 200
  gamma: 0.95
  gae_lambda: 0.9
  target_kl: lin_0.04

# Tuned.
HalfCheetah-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1e6
  n_envs: 8
  n_steps: 512
  target_kl: 0.03
