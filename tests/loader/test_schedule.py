import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchline.loader.schedule import LAST, Schedule


def can_be_shared(rows, batch_size, world_size):
    """Whether some equal number of steps, none empty and none too large, holds these rows."""
    return any(s * world_size <= rows <= s * world_size * batch_size for s in range(rows + 1))


@pytest.mark.parametrize("last", LAST)
@given(st.integers(0, 70), st.integers(1, 6), st.integers(1, 8), st.integers(0, 70))
@settings(max_examples=300)
def test_ranks_share_the_remaining_positions_in_order(last, remaining, size, world_size, position):
    schedules = [
        Schedule(position + remaining, size, last, rank, world_size) for rank in range(world_size)
    ]
    if last == "short" and not can_be_shared(remaining, size, world_size):
        for schedule in schedules:
            with pytest.raises(ValueError, match='last="pad"'):
                schedule.check(position)
        return
    schedules[0].check(position)
    steps = list(zip(*(schedule.spans(position) for schedule in schedules), strict=True))
    kept = remaining - remaining % (size * world_size) if last == "drop" else remaining
    spans = [span for step in steps for span in step]
    assert list(itertools.chain(*spans)) == list(range(position, position + kept))
    assert len(steps) == schedules[0].steps(position)
    fewest = {"short": 1, "drop": size, "pad": 0}[last]
    assert all(fewest <= len(span) <= size for span in spans)
    assert all(len(span) == size for step in steps[:-2] for span in step)

    for done in range(1, len(steps) + 1):
        [position] = {schedule.after(position) for schedule in schedules}
        assert list(zip(*(s.spans(position) for s in schedules), strict=True)) == steps[done:]
