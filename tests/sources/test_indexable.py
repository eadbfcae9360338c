import functools
import random
from collections import namedtuple

import numpy as np
import pytest
from support import checksum, run_python

import batchline as bl

Pair = namedtuple("Pair", "x y")


class Noisy:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return {"index": index, "python": random.random(), "numpy": np.random.rand()}


def only_batch(rows, **options):
    [batch] = bl.Loader(bl.from_dataset(rows), len(rows), **options)
    return batch


@pytest.mark.parametrize(
    "make",
    [
        lambda x, y: {"x": x, "y": y},
        lambda x, y: (x, y),
        lambda x, y: Pair(x, y),
        lambda x, y: {"inputs": ({"x": x}, y)},
        lambda x, y: x,
    ],
    ids=["dict", "tuple", "named tuple", "nested", "bare"],
)
def test_a_batch_has_the_structure_of_its_rows(make):
    x, y = np.arange(6).reshape(3, 2), np.arange(3)
    rows = [make(x[i], i) for i in range(3)]
    batch = only_batch(rows)
    assert type(batch) is type(make(x, y))
    assert checksum(batch) == checksum(make(x, y))
    assert checksum(bl.from_dataset(rows)[1]) == checksum(rows[1])


def test_a_list_of_an_array_and_a_label_is_a_tuple():
    rows = [[np.ones(2), 5], [np.ones(2), 6]]
    expected = checksum((np.ones((2, 2)), np.array([5, 6])))
    assert checksum(only_batch(rows)) == checksum(bl.collate(rows)) == expected


def test_none_rows_are_dropped_and_counted():
    data = bl.from_dataset([0, None, 2, None, None, None, 6])
    loader = bl.Loader(data, 3)
    assert [batch.tolist() for batch in loader] == [[0, 2], [6]]
    assert (loader.report().dropped, loader.report().errors) == (4, [])
    assert data[1] is None
    assert list(data) == [0, 2, 6]


def test_later_changes_to_a_list_do_not_move_the_rows():
    rows = [1, 2, 3]
    data = bl.from_dataset(rows)
    rows.reverse()
    assert list(data) == [1, 2, 3]


def test_global_generators_are_seeded_for_each_row_and_restored():
    def two_epochs(batch_size):
        loader = bl.Loader(bl.from_dataset(Noisy()), batch_size, workers=0)
        batches = [*loader, *loader]
        return [value for key in ("python", "numpy") for batch in batches for value in batch[key]]

    random.seed(1)
    np.random.seed(1)
    values = two_epochs(4)
    assert random.random() == random.Random(1).random()
    assert np.random.rand() == np.random.RandomState(1).rand()
    assert len(set(values)) == 48
    assert two_epochs(5) == values


MODULE_RNG = np.random.default_rng(0)


class Jitter:
    shared = np.random.RandomState(0)  # as in MONAI
    __slots__ = ("own",)

    def __init__(self):
        self.own = np.random.default_rng(0)

    def __call__(self):
        return [self.own.random(), self.shared.rand(), MODULE_RNG.random()]


class Holder:
    def __init__(self):
        self.steps = {"train": [Jitter(), Jitter()]}
        self.python = functools.partial(random.Random(0).uniform, 0, 1)
        self.cycle, self.secure = self, random.SystemRandom()

    def __len__(self):
        return 24

    def __getitem__(self, index):
        first, second = self.steps["train"]
        return np.array([*first(), *second(), self.python(), random.random(), np.random.rand()])


def test_an_objects_own_generators_are_seeded_for_each_row_and_restored():
    def two_epochs(batch_size, **options):
        with bl.Loader(bl.from_dataset(holder), batch_size, **options) as loader:
            return np.concatenate([*loader, *loader])

    holder = Holder()
    values = two_epochs(5, workers=0)
    assert len(np.unique(values)) == 2 * 24 * 9
    assert np.array_equal(two_epochs(2, workers=2), values)
    assert holder.steps["train"][0].own.random() == np.random.default_rng(0).random()


def test_worker_processes_do_not_repeat_the_draws_of_a_generator_that_a_function_holds():
    rng = np.random.default_rng(0)
    data = bl.from_dataset(range(4)).map(lambda _: rng.random())
    with bl.Loader(data, 4, executor="processes", workers=1) as loader:
        [first] = loader
        loader.close()  # the next worker gets another copy
        [second] = loader
    assert len({*first, *second}) == 8


@pytest.mark.frameworks
def test_a_torch_generator_is_seeded_too_and_a_state_knows_the_rows_of_a_subset():
    code = """
        import torch, batchline as bl

        class Noise(torch.utils.data.Dataset):
            generator = torch.Generator()
            __len__ = lambda self: 4
            __getitem__ = lambda self, row: torch.rand(1, generator=self.generator)

        def loader(rows):
            return bl.Loader(bl.from_dataset(torch.utils.data.Subset(Noise(), rows)), 2, workers=0)

        first, again = (loader([0, 1]).peek().ravel().tolist() for _ in range(2))
        assert first == again and len(set(first)) == 2
        print(*(loader(rows).state_dict()["dataset"] for rows in ([0, 1], [0, 1], [0, 2])))
    """
    first, same, other = run_python(code).split()
    assert first == same != other


def test_a_state_is_refused_under_other_classes():
    def loader(*classes):
        (source := Noisy()).classes = list(classes)
        return bl.Loader(bl.from_dataset(source), 4)

    state = loader("cat", "dog").state_dict()
    loader("cat", "dog").load_state_dict(state)
    with pytest.raises(ValueError, match="another run"):
        loader("dog", "cat").load_state_dict(state)


def test_every_batch_of_a_list_has_the_first_rows_order_of_keys():
    data = bl.from_dataset([{"a": 1, "b": 2}, {"b": 2, "a": 1}])
    assert [list(batch) for batch in bl.Loader(data, 1)] == [["a", "b"]] * 2


def test_an_object_is_indexed_by_python_ints():
    class Strict(Noisy):
        def __getitem__(self, index):
            return type(index).__name__

    assert only_batch(Strict(), shuffle=True, workers=0) == ["int"] * 12


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("data/", "For files, use a read_ source"),
        (iter([1]), "needs __len__ and __getitem__, which a list_iterator lacks"),
        ({"x": [1]}, "use from_arrays"),
    ],
)
def test_what_has_no_rows_is_refused(source, message):
    with pytest.raises(ValueError, match=message):
        bl.from_dataset(source)
