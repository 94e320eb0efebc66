n_critic_updates: 1
n_steps: 64
n_timesteps: 192
normalize: true
policy: MlpPolicy
policy_kwargs:
  net_arch:
  - 4
