# The config of a comparison at the classes' own defaults.
default: {}
