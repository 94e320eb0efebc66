"""The ``sb3-pg`` command. It parses its flags before it imports the command that they name, and with it torch."""

import argparse
import sys
from collections.abc import Sequence

from sb3_pg_extras.cli.parser import make_parser

__all__ = ["main", "make_parser"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    argv = sys.argv[1:] if argv is None else list(argv)
    args = make_parser().parse_args(argv, argparse.Namespace(argv=argv))

    from sb3_pg_extras.cli import commands, process

    return process.run_command(lambda: getattr(commands, f"{args.command}_command")(args), args.verbose > 0)
