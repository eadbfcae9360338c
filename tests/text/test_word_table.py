from hypothesis import given
from hypothesis import strategies as st

from batchline.text.ids import packed
from batchline.text.word_table import LONGEST_WORD, WordTable

WORDS = st.text("ab猫\0\t", min_size=1, max_size=3)


@given(
    st.dictionaries(WORDS, st.lists(st.integers(0, 2**31 - 1), max_size=1)),
    st.lists(st.lists(WORDS | st.just(""), max_size=4).map(" ".join), min_size=1),
)
def test_the_table_answers_as_a_dict_does(known, texts):
    table = WordTable()
    table.add(list(known), list(map(packed, known.values())))
    split = [[word for word in text.split(" ") if word] for text in texts]
    missed = [word for words in split for word in words if word not in known]
    found = table.look_up(texts)
    assert found.ids == [
        b"".join(packed(known[word]) for word in words) if known.keys() >= {*words} else None
        for words in split
    ]
    assert (found.words, found.misses) == (sum(map(len, split)), len(missed))
    assert list(found.unknown) == missed


def test_words_that_would_not_fit_are_never_added():
    table, words = WordTable(), ["x" * LONGEST_WORD, "y" * (LONGEST_WORD + 1), "z"]
    table.add(words, [packed([1]), packed([2]), packed([3, 4])])
    assert table.look_up(words).ids == [packed([1]), None, None]


def test_a_table_that_is_full_of_long_words_starts_again():
    table, ids = WordTable(), packed(range(LONGEST_WORD))
    for start in range(0, 30_000, 2000):
        words = [f"{number:0{LONGEST_WORD}}" for number in range(start, start + 2000)]
        table.add(words, [ids] * len(words))
        assert set(table.look_up(words).ids) == {ids}
    assert table.words < 30_000
