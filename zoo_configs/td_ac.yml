# Not tuned: the class's defaults.
CartPole-v1:
  policy: MlpPolicy
  n_timesteps: !!float 1e5

# Not tuned: the class's defaults.
InvertedPendulum-v5:
  policy: MlpPolicy
  n_timesteps: !!float 2e5

# Tuned. With MlpPolicy at the defaults, many seeds are slow to find the goal or never do.
Acrobot-v1:
  policy: LinearPolicy
  n_timesteps: !!float 2e5
  n_envs: 4
  n_steps: 128
  learning_rate: lin_0.05

# Tuned. A quadratic policy can swing up, and has few weights to estimate.
Pendulum-v1:
  policy: LinearPolicy
  n_timesteps: !!float 2e5
  policy_kwargs: "dict(basis='polynomial')"
  n_envs: 8
  n_steps: 64
  learning_rate: lin_0.1
  gamma: 0.95
  gae_lambda: 0.9
  ent_coef: 0.01
