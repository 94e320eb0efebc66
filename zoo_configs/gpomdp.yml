# Not tuned: the class's defaults.
InvertedPendulum-v5:
  policy: MlpPolicy
  n_timesteps: !!float 2e5

# Not tuned: REINFORCE's entry.
Acrobot-v1:
  policy: MlpPolicy
  n_timesteps: !!float 3e5
  n_envs: 5
  learning_rate: lin_0.01

# Tuned. A quadratic policy can swing up, and has few weights to estimate.
Pendulum-v1:
  policy: LinearPolicy
  n_timesteps: !!float 1e6
  policy_kwargs: "dict(basis='polynomial')"
  action_scale: 1
  n_envs: 40
  n_episodes: 40
  learning_rate: lin_0.15
  gamma: 0.95
  discount_scores: false
  baseline: mean
  ent_coef: 0.3

# Tuned. With larger steps or a shorter horizon, the cheetah flips over and learns to run on its back.
HalfCheetah-v5:
  policy: MlpPolicy
  n_timesteps: !!float 3e6
  policy_kwargs: "dict(log_std_init=-1)"
  n_envs: 16
  n_episodes: 16
  learning_rate: lin_0.005
  gamma: 0.975
  discount_scores: false
  baseline: mean
