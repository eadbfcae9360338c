import pytest
from trainer_checks import assert_epochs_hold_each_row_once, assert_resumes_match, mean_square

pytestmark = pytest.mark.frameworks


@pytest.fixture(scope="module", params=[1, 2], ids="{} ranks".format)
def ranks(request, run_job):
    return run_job("with_transformers.py", request.param)


def test_ranks_share_each_epoch_without_sharding_twice(ranks):
    for name in ranks[0]["runs"]:
        assert_epochs_hold_each_row_once([rank["runs"][name]["unbroken"] for rank in ranks])


def test_a_run_resumes_within_a_later_epoch_and_at_its_end(ranks):
    for rank in ranks:
        for run in rank["runs"].values():
            assert_resumes_match(run["unbroken"], run["resumed"])


def test_a_run_resumes_under_another_batch_size_with_the_same_rows(ranks):
    def ids(runs, first=0):
        steps = zip(*(run["steps"][first:] for run in runs), strict=True)
        return [id for step in steps for batch in step for id in batch["id"]]

    remaining = ids([rank["runs"]["by-1"]["unbroken"] for rank in ranks], first=9)
    assert ids([rank["other_size"] for rank in ranks])[: len(remaining)] == remaining


def test_ignore_data_skip_begins_the_epoch_again(ranks):
    for rank in ranks:
        assert rank["epoch_again"]["steps"] == rank["runs"]["by-1"]["unbroken"]["steps"][8:14]


def test_evaluation_and_prediction_count_each_row_once(ranks):
    for rank in ranks:
        for name, result in rank["evaluations"].items():
            ids = list(range(int(name.split()[0])))
            assert result["eval_a_ids"] == result["predictions"] == ids, name
            assert result["eval_a_labels"] == [id + 1 for id in ids], name
            assert result["eval_a_loss"] == mean_square(ids), name


def test_dropped_rows_are_not_counted(ranks):
    ids = [id for id in range(21) if id % 5 != 1]
    for rank in ranks:
        assert rank["with_holes"]["eval_ids"] == ids
        assert rank["with_holes"]["eval_loss"] == mean_square(ids)


def test_a_language_models_loss_is_that_of_all_rows_at_once(ranks):
    for rank in ranks:
        assert rank["language"]["ours"] == pytest.approx(rank["language"]["all at once"], rel=1e-5)


def test_a_language_model_learns_from_padded_texts(ranks):
    for rank in ranks:
        assert rank["language"]["trained"] < 0.9 * rank["language"]["untrained"]


def test_batched_metrics_are_told_of_the_last_step(ranks):
    assert all(rank["ends"] == [False, False, False, True] for rank in ranks)


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        ("seed", "another run"),
        ("no state", "ignore_data_skip=True"),
        ("padding", 'last="short"'),
        ("ranks", "data-parallel rank"),
        ("tuples", "Name the fields"),
    ],
)
def test_a_mistake_is_refused_on_every_rank(ranks, mistake, remedy):
    for rank in ranks:
        assert remedy in rank["refusals"][mistake]
