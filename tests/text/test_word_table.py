from hypothesis import given
from hypothesis import strategies as st

from batchline.text.proof import Frame
from batchline.text.word_table import LONGEST_WORD, WordTable

WORDS = st.text("ab猫\0\t", min_size=1, max_size=3)
IDS = st.integers(0, 2**31 - 1)
FRAMES = st.builds(Frame, st.lists(IDS), st.lists(IDS), st.integers(1, 5), st.booleans())
BARE = Frame([], [])


def listed(ids):
    return [None if stop < 0 else own for own, stop in zip(ids.lists(), ids.stops, strict=True)]


@given(
    st.dictionaries(WORDS, st.lists(IDS, max_size=1)),
    st.lists(st.lists(WORDS | st.just(""), max_size=4).map(" ".join), min_size=1),
    FRAMES,
)
def test_the_table_answers_as_a_dict_does(known, texts, frame):
    def framed(words):
        ids = [id for word in words for id in known[word]]
        kept = ids[-frame.room :] if frame.cuts_left else ids[: frame.room]
        return frame.before + kept + frame.after

    table = WordTable(frame)
    table.add(list(known), list(known.values()))
    split = [[word for word in text.split(" ") if word] for text in texts]
    missed = [word for words in split for word in words if word not in known]
    found = table.look_up(texts)
    assert listed(found.ids) == [framed(w) if known.keys() >= {*w} else None for w in split]
    assert (found.words, found.misses) == (sum(map(len, split)), len(missed))
    assert list(found.unknown) == missed


def test_words_that_would_not_fit_are_never_added():
    table, words = WordTable(BARE), ["x" * LONGEST_WORD, "y" * (LONGEST_WORD + 1), "z"]
    table.add(words, [[1], [2], [3, 4]])
    assert listed(table.look_up(words).ids) == [[1], None, None]


def test_a_table_that_is_full_of_long_words_starts_again():
    table, ids = WordTable(BARE), list(range(LONGEST_WORD))
    for start in range(0, 30_000, 2000):
        words = [f"{number:0{LONGEST_WORD}}" for number in range(start, start + 2000)]
        table.add(words, [ids] * len(words))
        assert listed(table.look_up(words).ids) == [ids] * len(words)
    assert table.words < 30_000
