# The class's defaults need no settings here. These entries only give more steps than the usual 100,000.
Taxi-v4:
  policy: MlpPolicy
  n_timesteps: !!float 3e5

LunarLander-v3:
  policy: MlpPolicy
  n_timesteps: !!float 3e5

BipedalWalker-v3:
  policy: MlpPolicy
  n_timesteps: !!float 1e6

HalfCheetah-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1e6

Hopper-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1e6

Walker2d-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1e6

Ant-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1e6

Humanoid-v5:
  policy: MlpPolicy
  n_timesteps: !!float 1e6
