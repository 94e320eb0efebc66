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
  policy_kwargs: "dict(basis='polynomial')"
  n_envs: 16
  n_delta: 16
  learning_rate: lin_2
  delta_std: 0.7

# Tuned.
Swimmer-v5:
  policy: LinearPolicy
  n_timesteps: !!float 1e6
  n_envs: 4
  n_delta: 4
  learning_rate: lin_1
  delta_std: 0.2

# Tuned. Standing still earns 1 a step and is easy to find, so the offset makes it cost a little instead.
# With half as many pairs, about one run in twenty settles on a gait that falls early.
Hopper-v5:
  policy: LinearPolicy
  n_timesteps: !!float 3e6
  policy_kwargs: "dict(with_bias=True)"
  n_envs: 16
  n_delta: 32
  n_top: 12
  learning_rate: lin_2.5
  delta_std: 0.05
  alive_bonus_offset: -1.03
