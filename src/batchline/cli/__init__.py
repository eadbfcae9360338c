"""The `batchline` command. It exits with 0 if all is fine, 1 for bad data and 2 for wrong usage."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from batchline import DataError, __version__
from batchline.cli import bench, cache, check, demo, inspect
from batchline.errors import UsageError, printable

# Each has `add_to(commands)`, which sets `run`: a function from the options to the exit status.
_COMMANDS = (demo, inspect, check, bench, cache)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="batchline", description="Training batches, fast.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in _COMMANDS:
        command.add_to(commands)
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options) or 0)
    except (DataError, UsageError, OSError, ModuleNotFoundError) as error:
        print("batchline:", *map(printable, str(error).split("\n")), file=sys.stderr)
        return 1 if isinstance(error, DataError) else 2
    except KeyboardInterrupt:
        return 130
