#!/usr/bin/python3
"""Each command in this directory is a link to this file, and runs the module of its name."""

import importlib
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from harness.commands import CommandError
    from harness.shell import ShellError

    name = Path(sys.argv[0]).name
    try:
        sys.exit(importlib.import_module(f"bench.{name.replace('-', '_')}").main())
    except (CommandError, ShellError, OSError) as error:
        sys.exit(f"{name}: {error}")
