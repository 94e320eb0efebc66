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

# Tuned. A quadratic policy can swing up, and has few weights to estimate.
Pendulum-v1:
  policy: LinearPolicy
  n_timesteps: !!float 1e6
  policy_kwargs: "dict(basis='polynomial', log_std_init=0.7)"
  n_envs: 40
  n_episodes: 40
  target_kl: lin_0.1
  gamma: 0.98

# Tuned.
HalfCheetah-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1.5e6
  n_envs: 5
  n_episodes: 5
  target_kl: 0.02
