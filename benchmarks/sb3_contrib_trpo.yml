# The values of the RL Zoo 2.9's -v4 entries for sb3-contrib's TRPO, on the -v5 tasks.
Hopper-v5: &shared
  policy: MlpPolicy
  n_timesteps: 1000000
  n_envs: 2
  n_steps: 1024
  normalize: true
  cg_max_steps: 25
  n_critic_updates: 20

HalfCheetah-v5:
  <<: *shared
  target_kl: 0.04

Swimmer-v5:
  <<: *shared
  gamma: 0.9999
