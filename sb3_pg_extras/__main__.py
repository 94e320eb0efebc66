"""``python -m sb3_pg_extras`` is the ``sb3-pg`` command."""

import sys

from sb3_pg_extras.cli import main

if __name__ == "__main__":
    sys.exit(main())
