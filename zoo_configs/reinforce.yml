# Not tuned: the class's defaults.
InvertedPendulum-v5:
  policy: MlpPolicy
  n_timesteps: !!float 2e5

# Tuned.
Acrobot-v1:
  policy: MlpPolicy
  n_timesteps: !!float 3e5
  n_envs: 5
  learning_rate: lin_0.01

# Tuned. A quadratic policy can swing up, and has few weights to estimate.
Pendulum-v1:
  policy: LinearPolicy
  n_timesteps: !!float 2e6
  policy_kwargs: "dict(basis='polynomial', log_std_init=0.5)"
  action_scale: 1
  n_envs: 100
  n_episodes: 100
  learning_rate: lin_0.17
  ent_coef: 0.55
