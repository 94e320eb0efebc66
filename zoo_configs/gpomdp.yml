# Not tuned: the class's defaults.
CartPole-v1:
  policy: MlpPolicy
  n_timesteps: !!float 1e5
