import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from batchline.storage import wire
from batchline.storage.examples import example_class

WANTED = {"a": "int64_list", "ab": "float_list", "bb": "bytes_list"}
VALUES = {
    "int64_list": st.integers(-(2**63), 2**63 - 1),
    "float_list": st.floats(width=32, allow_nan=False),
    "bytes_list": st.binary(max_size=200),
}


@st.composite
def examples(draw):
    example = example_class()()
    example.context.SetInParent()
    for name in draw(st.lists(st.sampled_from([*WANTED, "b", "abc"]), unique=True)):
        feature = example.context.feature[name]
        kind = WANTED.get(name) or draw(st.sampled_from(list(VALUES)))
        if draw(st.integers(0, 5)):
            getattr(feature, kind).SetInParent()
            getattr(feature, kind).value.extend(draw(st.lists(VALUES[kind], max_size=4)))
    return example.SerializeToString(deterministic=True)


def by_kernel(records):
    data = np.frombuffer(bytearray().join(records), np.uint8)
    bounds = np.cumsum([0, *map(len, records)])
    names = np.frombuffer("".join(WANTED).encode(), np.uint8), np.cumsum([0, *map(len, WANTED)])
    tags = np.array([wire.TAGS[kind] for kind in WANTED.values()])
    is_usual, counts, integers, floats = wire.parse(data, bounds[:-1], bounds[1:], *names, tags)
    if not is_usual:
        return None
    numbers, ends = np.split(integers, [counts[0].sum()])
    strings = [data[start:stop].tobytes() for start, stop in ends.reshape(-1, 2)]
    return counts.tolist(), numbers.tolist(), floats.astype(str).tolist(), strings


def by_protobuf(records):
    parsed = [example_class().FromString(record) for record in records]
    assert not any(example.feature_lists.feature_list for example in parsed)
    features = [[example.context.feature[name] for example in parsed] for name in WANTED]
    lists = []
    for kind, column in zip(WANTED.values(), features, strict=True):
        assert {feature.WhichOneof("kind") for feature in column} <= {kind, None}
        lists.append([getattr(feature, kind).value[:] for feature in column])
    numbers, floats, strings = ([value for row in rows for value in row] for rows in lists)
    counts = [list(map(len, rows)) for rows in lists]
    return counts, numbers, np.array(floats, np.float32).astype(str).tolist(), strings


@given(st.lists(examples(), min_size=1, max_size=3))
def test_what_writers_give_is_taken_and_equals_protobuf(records):
    assert by_kernel(records) == by_protobuf(records)


@settings(max_examples=20)
@given(examples())
def test_a_changed_record_is_left_or_else_equals_protobuf(record):
    rng = np.random.default_rng(0)
    for _ in range(200):
        changed, at = bytearray(record), rng.integers(len(record))
        new = rng.choice([0, 1, 8, 0x0A, 0x12, 0x1A, 0x80, 0xFF, record[at] ^ 1], rng.integers(3))
        changed[at : at + rng.integers(3)] = new.tolist()
        if found := by_kernel([changed]):
            assert found == by_protobuf([bytes(changed)])
