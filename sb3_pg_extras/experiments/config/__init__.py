"""What a run is: from yaml files and flags to a ``RunConfig``, and from its names to a ``ResolvedRun``."""
