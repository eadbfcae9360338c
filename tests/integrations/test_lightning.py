import pytest
from trainer_checks import assert_epochs_hold_each_row_once, assert_resumes_match, mean_square

pytestmark = pytest.mark.frameworks


@pytest.fixture(scope="module", params=[1, 2], ids="{} ranks".format)
def ranks(request, run_job):
    return run_job("with_lightning.py", request.param)


def test_ranks_share_each_epoch_without_sharding_twice(ranks):
    for name in ranks[0]["runs"]:
        assert_epochs_hold_each_row_once([rank["runs"][name]["unbroken"] for rank in ranks])


def test_a_plain_loader_resumes_exactly_wherever_the_checkpoint_was_saved(ranks):
    for rank in ranks:
        for run in rank["runs"].values():
            assert_resumes_match(run["unbroken"], run["resumed"])


def test_both_packages_mend_a_loaders_checkpoint_and_no_other(ranks):
    assert ranks[0]["mended"] == [[True, False]] * 2


@pytest.mark.parametrize("count", [5, 21, 101])
def test_validation_counts_each_row_once(ranks, count):
    results = [rank["validations"][str(count)] for rank in ranks]
    assert sorted(id for result in results for id in result["ids"]) == list(range(count))
    for result in results:
        assert result["square"] == mean_square(range(count))
        assert result["logged"] == mean_square(range(count))


def test_a_checkpoint_of_another_seed_is_refused_on_every_rank(ranks):
    assert all("another run" in rank["other_seed"] for rank in ranks)
