"""`batchline check`: read and decode every row, and list the bad ones."""

from __future__ import annotations

import argparse
import sys
from contextlib import redirect_stdout
from typing import Any

from batchline import checks
from batchline.cli import output
from batchline.cli.check import findings, printing
from batchline.cli.check.opening import opened
from batchline.cli.source import add_source
from batchline.executors.cpus import usable_cpus


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "check",
        help="read and decode every row, and list the bad ones",
        description="Read and decode every row, and list the bad ones. Also point out exact "
        "duplicates, misleading extensions and EXIF rotation. The exit status is 1 if a row or "
        "a file is bad.",
    )
    add_source(parser)
    parser.add_argument("--workers", type=int, metavar="N", help="by default, one for each CPU")
    output.add_json(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    workers = usable_cpus() if options.workers is None else options.workers
    checks.integer("--workers", workers, 1)
    with redirect_stdout(sys.stderr):  # what a script prints is no part of the answer
        found = findings.find(opened(options.source), workers)
    if options.json:
        output.print_json(printing.as_json(found))
    else:
        printing.show(found)
    return 130 if found.checked < found.rows else int(bool(found.bad_files or found.bad_rows))
