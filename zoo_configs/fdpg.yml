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
  n_timesteps: !!float 5e5
  policy_kwargs: "dict(basis='polynomial')"
  action_scale: 1
  n_envs: 8
  learning_rate: lin_0.5
  delta_std: 0.5

# Tuned.
Swimmer-v5:
  policy: LinearPolicy
  n_timesteps: !!float 1e6
  n_envs: 4
  n_delta: 4
  learning_rate: lin_0.1
  delta_std: 0.2
