"""How long it takes to refuse each input that is past a limit, under a 2 GB memory cap.

Each is read by a new process with an empty cache folder. The target is 2 s from opening the file.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).parents[1] / "tests"
TARGET_SECONDS = 2


def main():
    sys.path.insert(0, str(TESTS))
    from guarantees import excess

    slowest = 0
    with tempfile.TemporaryDirectory() as folder:
        excess.write(Path(folder))
        for name, (limit, *_) in excess.INPUTS.items():
            command = [sys.executable, "-m", "guarantees.excess", folder, name]
            environment = os.environ | {"BATCHLINE_CACHE": f"{folder}/cache of {name}"}
            printed = subprocess.check_output(command, cwd=TESTS, env=environment)
            message, seconds = json.loads(printed)[name]
            assert f"BATCHLINE_{limit}_LIMIT" in message, message
            print(f"{name:16}{limit.lower():10}{seconds:6.2f} s", flush=True)
            slowest = max(slowest, seconds)
    return slowest > TARGET_SECONDS


if __name__ == "__main__":
    sys.exit(main())
