"""Getting experience from an env: a collector follows a plan with given weights, and returns a rollout."""
