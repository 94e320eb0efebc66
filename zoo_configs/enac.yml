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

# Tuned. With this discount only an episode's first few hundred steps count, so a fall teaches no gait on the back.
HalfCheetah-v5:
  policy: MlpPolicy
  n_timesteps: !!float 3e6
  policy_kwargs: "dict(net_arch=[32, 32], log_std_init=-1)"
  n_envs: 16
  n_episodes: 16
  regression: time_variant
  gamma: 0.99
  ridge: 0.03
  cg_max_steps: 6
  target_kl: lin_0.3
