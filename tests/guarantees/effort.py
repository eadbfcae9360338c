"""How much the random tests try. CI runs the defaults."""

import os

SCALE = float(os.environ.get("BATCHLINE_TEST_SCALE", "1"))
SEED = int(os.environ.get("BATCHLINE_TEST_SEED", "0"))


def scaled(count):
    return max(round(count * SCALE), 1)
