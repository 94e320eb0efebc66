"""The names of the algorithms. This module imports nothing, so that the command's help needs no torch."""

#: Zoo key to class name. The real zoo keeps ``trpo`` for sb3-contrib's class.
ALGORITHMS = {
    "reinforce": "REINFORCE",
    "gpomdp": "GPOMDP",
    "enac": "ENAC",
    "td_ac": "TDActorCritic",
    "npg": "NPG",
    "nac": "NAC",
    "pg_trpo": "TRPO",
    "fdpg": "FDPG",
    "pgpe": "PGPE",
}
