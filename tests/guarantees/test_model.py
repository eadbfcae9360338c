"""Random datasets, loaders and accidents, against the lists in model.py."""

import functools
import itertools
import json
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pytest
from guarantees import model, shelf
from guarantees.effort import SEED, scaled
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import batchline as bl

LAST = ["short", "short", "drop", "pad"]
COUNTS = [1, 2, 5, 99, 99]  # of steps to take


class Twins(NamedTuple):
    """A dataset and its model."""

    data: bl.Dataset
    rows: list
    random_ops: int = 0
    parts: tuple = ()  # the lengths of a concat's parts, for as long as Mix can see them

    def taken(self, data, numbers):
        return Twins(data, [self.rows[number] for number in numbers], self.random_ops)

    def where(self, fate):
        return [number for number, row in enumerate(self.rows) if row.fate == fate]


@functools.cache
def source(folder, write, length, is_damaged):
    first = 40 * shelf.SOURCES.index(write)
    ids = list(range(first, first + length))
    (own := folder / f"{write.__name__} {length} {is_damaged}").mkdir()
    rows = [model.Row(i, "bad" if is_damaged and shelf.is_breakable(i) else "good") for i in ids]
    return Twins(write(own, ids, is_damaged), rows)


def drop(row):
    return bl.DROP if shelf.is_droppable(row["id"]) else row


def mapped(twins, name):
    op = {"draw": model.draw, "invert": model.invert, **model.MOVES}[name]
    rows = [row._replace(steps=(*row.steps, (name, twins.random_ops))) for row in twins.rows]
    return Twins(twins.data.map(op), rows, twins.random_ops + (name != "invert"), twins.parts)


def changed(random, folder, twins):
    """The twins after one more view or op."""
    data, rows, length = twins.data, twins.rows, len(twins.rows)
    choices = ["op", "op", "drop", "fields", "slice", "list", "split", "concat", "concat"]
    if not twins.random_ops:
        choices += ["cache", "cache"] + ["filter", "lookup"] * (not twins.where("bad"))
    match random.choice(choices):
        case "op":
            return mapped(twins, random.choice(["draw", "invert", *model.MOVES]))
        case "drop":
            rows = [r._replace(fate="dropped") if shelf.is_droppable(r.id) else r for r in rows]
            return twins._replace(data=data.map(drop), rows=rows)
        case "fields":
            data = data.with_index().select("name", "id", "image", "index", as_tuple=True)
            return twins._replace(data=data.rename(name=0, id=1, image=2).select(*shelf.FIELDS))
        case "slice":
            part = slice(random.randint(0, 4), random.choice([None, -1, 9]), random.randint(1, 2))
            part = random.choice([part, part, slice(None, None, -1)])
            return twins.taken(data[part], range(length)[part])
        case "list":
            numbers = [random.randrange(-length, length) for _ in range(length)]
            return twins.taken(data[numbers], numbers)
        case "split":
            numbers = bl.from_dataset(list(range(length))).split([3, 1])[0]
            return twins.taken(data.split([3, 1])[0], list(numbers))
        case "concat":
            both = twins, dataset(random, folder, most_changes=2)
            both = random.choice([both, both[::-1]])
            return Twins(
                bl.concat(*(part.data for part in both)),
                [row for part in both for row in part.rows],
                max(part.random_ops for part in both),
                tuple(len(part.rows) for part in both),
            )
        case "cache":  # all runs share the folder, so a key that is too loose shows
            return twins._replace(data=data.cache(folder / "cache"))
        case "filter":
            batched, key = random.choice([False, True]), random.choice([None, "thirds"])
            kept = [number for number in twins.where("good") if rows[number].id % 3]
            return twins.taken(data.filter(lambda row: row["id"] % 3 > 0, batched, key), kept)
        case "lookup":
            ids = [row.id for row in rows]
            kept = [n for n in reversed(twins.where("good")) if ids.count(ids[n]) == 1]
            return twins.taken(data.lookup("id", [ids[number] for number in kept]), kept)


def dataset(random, folder, most_changes=5):
    write, length = random.choice(shelf.SOURCES), random.choice([1, 7, 24, 24, 37])
    twins = source(folder, write, length, random.random() < 0.4)
    for _ in range(random.randint(0, most_changes)):
        twins = changed(random, folder, twins)
    return twins


def order(random, twins):
    """A value for `shuffle`, and whether it gives each row once."""
    numbers = [1 + number % 5 for number in range(len(twins.rows))]
    blocks = bl.order.Blocks(random.randint(1, 9), random.randint(1, 3))
    choices = [(False, True), (True, True), (blocks, True)]
    if numbers:
        choices += [(bl.order.ByLength(numbers, 5), True), (bl.order.Weighted(numbers), False)]
    if any(twins.parts):
        choices += [(bl.order.Mix([min(length, 9) for length in twins.parts]), False)] * 2
    return random.choice(choices)


def plain(batch):
    assert (batch["id"].dtype, batch["image"].dtype) == (np.int64, np.uint8)
    return {key: value if key == "name" else value.tolist() for key, value in batch.items()}


class Run(RuleBasedStateMachine):
    """A job's loaders, one for each rank.

    Attributes:
        cursor: The epoch and the position that a state must hold.
        chosen: Where the next loop starts, unless `cursor` decides.
        loaded: The cursor of a state that no loop has taken up.
        loops: The ranks' running iterators, whose remaining steps are `plan`.
    """

    def __init__(self, folder, salt):
        super().__init__()
        self.folder, self.salt, self.loaders = folder, salt, []

    @initialize(random=st.randoms(use_true_random=True))
    def begin(self, random):
        random.seed(f"{self.salt} {random.random()}")
        self.twins = dataset(random, self.folder)
        self.shuffle, self.has_each_once = order(random, self.twins)
        self.seed, self.length = random.choice([0, 7, 2**40]), len(self.twins.rows)
        self.cursor, self.chosen, self.loaded = (0, 0), None, None
        self.build(random)
        self.states = [self.loaders[0].state_dict()]
        self.train(random.choice(COUNTS), is_new=True)

    def build(self, random):
        self.teardown()
        self.size, self.last = random.randint(1, 5), random.choice(LAST)
        self.max_errors, world_size = random.choice([0, 2, 99]), random.choice([1, 1, 2, 3, 4])
        executor = "processes" if random.random() < 0.002 else "threads"
        if not self.twins.data.node.is_foreign and executor == "threads":
            executor = random.choice(["threads", "auto"])
        options = {"shuffle": self.shuffle, "seed": self.seed, "last": self.last}
        options |= {"world_size": world_size, "max_errors": self.max_errors, "executor": executor}
        self.loaders, self.loops = [], None
        for rank in range(world_size):
            workers, prefetch = random.randint(0, 3), random.choice([None, None, 0, 1, 3])
            own = {"rank": rank, "workers": workers, "prefetch": prefetch}
            self.loaders.append(bl.Loader(self.twins.data, self.size, **options, **own))

    def teardown(self):
        for loader in self.loaders:
            loader.close()

    def steps(self, position):
        positions = list(range(position, self.length))
        return model.steps(positions, self.size, len(self.loaders), self.last)

    def start(self):
        epoch, position = self.cursor
        return self.chosen or (
            (epoch + 1, 0) if position and not self.steps(position) else self.cursor
        )

    def is_impossible(self, position):
        return self.last == "short" and not all(map(all, self.steps(position)))

    def expected(self, epoch, positions):
        """One rank's batch (None if it has no row), and how many of its rows are bad."""
        numbers = np.arange(self.length)
        if self.shuffle:
            order = bl.order.Shuffled() if self.shuffle is True else self.shuffle
            numbers = order.rows(self.twins.data.node, self.seed, epoch, numbers)
        assert not self.has_each_once or sorted(numbers) == list(range(self.length))
        rows = {position: self.twins.rows[numbers[position]] for position in positions}
        good = [model.finished(r, self.seed, epoch, p) for p, r in rows.items() if r.fate == "good"]
        fill_to = self.size if self.last == "pad" else None
        has_batch = good or (fill_to and self.twins.where("good"))
        batch = model.batch(good, fill_to) if has_batch else None
        return batch, sum(row.fate == "bad" for row in rows.values())

    @rule(count=st.sampled_from(COUNTS), is_new=st.booleans())
    def train(self, count, is_new):
        if (is_new or not self.loops) and not self.claim():
            return
        for _ in range(count):
            if self.loops:
                self.step()
                self.the_state_is_the_cursor()

    def claim(self):
        loops = [iter(loader) for loader in self.loaders]
        epoch, position = self.start()
        if self.is_impossible(position):
            for loop in loops:
                with pytest.raises(ValueError, match="cannot give each"):
                    next(loop)
            return False
        self.cursor, self.chosen, self.loaded = (epoch, position), (epoch + 1, 0), None
        self.loops, self.epoch, self.plan = loops, epoch, self.steps(position)
        self.errors = [0] * len(loops)
        return True

    def step(self):
        while self.plan:
            step = self.plan.pop(0)
            batches, bad = zip(*(self.expected(self.epoch, own) for own in step), strict=True)
            self.errors = [before + now for before, now in zip(self.errors, bad, strict=True)]
            needs_batch = len(step) > 1 or self.last == "pad"
            fails = [
                errors > self.max_errors or (needs_batch and batch is None)
                for errors, batch in zip(self.errors, batches, strict=True)
            ]
            if any(fails):  # the job ends, and is started again from its checkpoint
                with pytest.raises(ValueError, match=r"no good row|max_errors|is empty|Fix"):
                    next(self.loops[fails.index(True)])
                return self.load(self.states[-1])
            position = max(itertools.chain(*step)) + 1 if self.plan else self.length
            self.cursor = self.epoch, position
            if batches[0] is not None:
                assert [plain(next(loop)) for loop in self.loops] == list(batches)
                return None
        assert [next(loop, "over") for loop in self.loops] == ["over"] * len(self.loops)
        self.loops = None
        return None

    @rule()
    def peek(self):
        epoch, position = self.start()
        first = [] if self.is_impossible(position) else self.steps(position)[:1]
        for rank, loader in enumerate(self.loaders):
            batch, bad = self.expected(epoch, first[0][rank]) if first else (None, 0)
            if batch and bad <= self.max_errors:
                assert plain(loader.peek()) == batch
            else:
                with suppress(ValueError):
                    loader.peek()

    @rule(ahead=st.sampled_from([0, 0, 1, 3]))
    def set_epoch(self, ahead):
        epoch = self.cursor[0] + ahead
        for loader in self.loaders:
            loader.set_epoch(epoch)
        self.chosen = self.loaded if self.loaded and self.loaded[0] == epoch else (epoch, 0)
        if ahead or not self.loops:
            self.cursor = self.chosen

    @rule(random=st.randoms(use_true_random=True))
    def resume_elsewhere(self, random):
        self.states.append(json.loads(json.dumps(random.choice(self.loaders).state_dict())))
        self.build(random)
        self.load(self.states[-1])
        if random.random() < 0.3:  # as trainers do
            self.set_epoch(0)
        self.train(random.choice(COUNTS), is_new=True)

    @rule(back=st.integers(0, 3))
    def roll_back(self, back):
        self.load(self.states[back % len(self.states)])

    def load(self, state):
        for loader in self.loaders:
            loader.load_state_dict(state)
        self.cursor = self.loaded = state["epoch"], state["position"]
        self.chosen = self.loops = None

    @precondition(lambda self: self.loops)
    @rule()
    def stop_the_workers(self):
        self.teardown()

    @precondition(lambda self: self.twins.where("good"))
    @rule(random=st.randoms(use_true_random=True))
    def gather(self, random):
        numbers = random.choices(self.twins.where("good"), k=3)
        rows = [model.finished(self.twins.rows[number], 0, 0, number) for number in numbers]
        assert plain(self.twins.data.gather(numbers)) == model.batch(rows)
        assert model.batch([self.twins.data[numbers[0]]]) == model.batch(rows[:1])

    @invariant()
    def the_state_is_the_cursor(self):
        states = [loader.state_dict() for loader in self.loaders]
        assert all(state == states[0] for state in states)
        assert (states[0]["epoch"], states[0]["position"]) == self.cursor
        assert {len(loader) for loader in self.loaders} == {len(self.steps(0))}


def test_loaders_deliver_what_the_model_does(tmp_path):
    options = settings(
        max_examples=5,  # with many, Hypothesis spends most on variations of one dataset
        stateful_step_count=12,
        phases=[Phase.generate],  # a run follows from a few seeds, which do not shrink
        suppress_health_check=list(HealthCheck),
    )
    for number in range(scaled(30)):
        salt = f"{SEED}.{number}"
        machine = functools.partial(Run, tmp_path, salt)
        run_state_machine_as_test(seed(salt)(machine), settings=options)
