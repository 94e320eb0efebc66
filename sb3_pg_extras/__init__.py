"""The classical policy-gradient methods as Stable-Baselines3 algorithms."""
