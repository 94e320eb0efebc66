"""What the methods share: collection, the batch, step rules, saving, and the base classes."""
