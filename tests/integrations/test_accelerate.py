import pytest
from trainer_checks import assert_epochs_hold_each_row_once, assert_resumes_match

pytestmark = pytest.mark.frameworks


@pytest.fixture(scope="module")
def ranks(run_job):
    return run_job("with_accelerate.py", 2)


def test_ranks_share_each_epoch_without_sharding_twice(ranks):
    assert_epochs_hold_each_row_once([rank["run"]["unbroken"] for rank in ranks])


def test_a_run_resumes_within_a_later_epoch_and_at_its_end(ranks):
    for rank in ranks:
        assert_resumes_match(rank["run"]["unbroken"], rank["run"]["resumed"])


def test_accumulation_ends_with_each_epoch(ranks):
    for rank in ranks:
        assert rank["run"]["unbroken"]["updates"] == [False, False, True, True] * 4


def test_gathering_gives_each_row_once_in_order(ranks):
    for rank in ranks:
        for name, (gather_rows, gather_for_metrics) in rank["gathered"].items():
            count, last = name.split()
            assert gather_rows == list(range(int(count))), name
            assert last == "short" or gather_for_metrics == gather_rows, name
