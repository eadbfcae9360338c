import numpy as np
import pytest

pytestmark = pytest.mark.frameworks

X = np.linspace(-1, 1, 21)
ERRORS = X**2  # the untrained model gives x, and the target is x² + x


@pytest.fixture(scope="module", params=["jax", "tensorflow", "torch"])
def backend(request):
    return request.param


@pytest.fixture(scope="module")
def results(backend, run_job):
    return run_job("with_keras.py", KERAS_BACKEND=backend)[0]


def test_fit_trains_on_the_loaders_own_batches_and_validates_on_every_row(results):
    for name, run in results["fits"].items():
        assert run["fit"] == pytest.approx(run["by hand"], rel=1e-4), name


def test_evaluation_counts_each_row_once_every_time(results):
    for name, runs in results["evaluations"].items():
        weights = np.arange(21) if name == "weighted" else None
        assert [run["mae"] for run in runs] == pytest.approx([np.average(ERRORS, 0, weights)] * 2)


def test_the_mask_covers_every_label_of_a_sequence(results):
    assert results["share of even rows"] == pytest.approx(11 / 21)


def test_the_loss_is_over_real_rows_when_short_and_over_all_slots_when_padded(results):
    for name, rows in ("short", 21), ("pad", 24), ("pad sequences", 24):
        assert results["evaluations"][name][0]["loss"] == pytest.approx(sum(ERRORS**2) / rows)


def test_predictions_are_in_row_order(results):
    np.testing.assert_allclose(np.ravel(results["predictions"]), X, atol=1e-6)
    np.testing.assert_allclose(np.ravel(results["sums"]), X**2 + 2 * X, atol=1e-6)


def test_mistakes_are_refused_with_the_remedy(results, backend):
    assert "needs a bl.Loader" in results["refusals"]["dataset"]
    assert 'x="image"' in results["refusals"]["unnamed"]
    assert "no field 'z'" in results["refusals"]["unknown"]
    assert "data.filter" in results["refusals"]["short epoch"]
    if backend == "jax":  # the backend that keras.distribution is made for
        assert "auto_shard_dataset=False" in results["sharded twice"]
