"""Making a run: building its env and model, training, resuming and evaluating."""
