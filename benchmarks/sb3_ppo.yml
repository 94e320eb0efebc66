# The values of the RL Zoo 2.9's entries for SB3's PPO. Those for the -v4 tasks are used on -v5.
HalfCheetah-v5: &mujoco
  policy: MlpPolicy
  n_timesteps: 1000000
  normalize: true
  n_steps: 512
  batch_size: 64
  n_epochs: 20
  gamma: 0.98
  gae_lambda: 0.92
  learning_rate: 2.0633e-05
  clip_range: 0.1
  ent_coef: 0.000401762
  vf_coef: 0.58096
  max_grad_norm: 0.8
  policy_kwargs: "dict(log_std_init=-2, ortho_init=False, activation_fn=nn.ReLU, net_arch=[256, 256])"

Hopper-v5:
  <<: *mujoco
  batch_size: 32
  n_epochs: 5
  gamma: 0.999
  gae_lambda: 0.99
  learning_rate: 9.80828e-05
  clip_range: 0.2
  ent_coef: 0.00229519
  vf_coef: 0.835671
  max_grad_norm: 0.7

LunarLander-v3:
  policy: MlpPolicy
  n_timesteps: 1000000
  n_envs: 16
  n_steps: 1024
  batch_size: 64
  n_epochs: 4
  gamma: 0.999
  gae_lambda: 0.98
  ent_coef: 0.01
