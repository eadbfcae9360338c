import copy
import functools
import pickle
import random

import numpy as np
import pytest
from lmdb_support import clip_tokenizer, parti_prompts
from numpy.testing import assert_array_equal
from support import checksum

import batchline as bl
from batchline.text import Tokenize

frameworks = pytest.mark.frameworks

BERT, GPT2, T5 = "google-bert/bert-base-uncased", "openai-community/gpt2", "google-t5/t5-small"
WITH_MEMO = ["tokenizer", "tokenizer_2", BERT, "google-bert/bert-base-cased"]
WORDS = """
    a cat photo of The THE don't 's 'll it's 12 3.5 ! !! , ... - _ ## ##ing </w> ▁ Ġ
    é e\u0301 ΟΔΟΣ Σ İ ß ǅ 猫 日本語のテキスト 한국어 مرحبا नमस्ते 🐈 👩\u200d👩\u200d👧 🇫🇷 👍🏽
    <|endoftext|> <|startoftext|> <|ENDOFTEXT|> <| |> [SEP] [MASK] [mask] [UNK]
    </s> <pad> <extra_id_0> <mask>
"""
SPACES = "\t\n\r\x0b\x0c\x1c\x1f\x85\xa0\u1680\u2003\u2028\u202f\u3000\u200b\u200d\ufeff\0"
MARKS = "\u0301\u0308\u0323\u0345\u20e3\ufe0f\xa8\u1100\u1161\u11a8\ufdfa\ufb01\ufffd"
PIECES = [*WORDS.split(), "x" * 47, "y" * 101, *SPACES, *MARKS, *" " * 40]


def generated(count, seed=0):
    """Odd spaces, combining marks, emoji, CJK, special tokens inside words, and empty strings."""
    draw = random.Random(seed)
    lengths = draw.choices([0, 1, 2, 3, 5, 8, 13, 30, 150], k=count)
    return ["".join(draw.choices(PIECES, k=length)) for length in lengths]


@functools.cache
def from_hub(name):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


@pytest.fixture
def load(real_data):
    return lambda name: from_hub(name) if "/" in name else clip_tokenizer(real_data, name)


def raw(tokenizer):
    from tokenizers import Tokenizer

    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_padding()
    backend.no_truncation()
    return backend


def tokenized(texts, tokenizer, **options):
    return bl.from_arrays(text=texts).map(Tokenize(tokenizer, "text", "ids", **options))


def uses_memo(data):
    return type(data.node.op.encoder._encode).__name__ == "WordMemo"


def assert_as_called(tokenizer, texts, max_length=None):
    """Compare a first pass, which learns words, and a second, which knows them."""
    data = tokenized(texts, tokenizer, max_length=max_length, mask="mask")
    expected = tokenizer(texts, padding="max_length", truncation=True, max_length=max_length)
    with bl.Loader(data, 50, workers=3, executor="threads") as loader:
        for _ in range(2):
            batches = list(loader)
            ids, mask = (np.concatenate([b[name] for b in batches]) for name in ("ids", "mask"))
            assert_array_equal(ids, np.array(expected["input_ids"], np.int64), strict=True)
            assert_array_equal(mask, np.array(expected["attention_mask"], bool), strict=True)
    return data


def assert_as_encoded(backend, texts):
    data = tokenized(texts, backend, padding=False)
    expected = [encoding.ids for encoding in backend.encode_batch(texts)]
    with bl.Loader(data, 200, collate=lambda rows: [r["ids"].tolist() for r in rows]) as loader:
        for _ in range(2):
            assert [ids for batch in loader for ids in batch] == expected
    return data


@frameworks
@pytest.mark.parametrize("name", [*WITH_MEMO, GPT2, T5, "FacebookAI/roberta-base"])
def test_ids_are_the_tokenizers_own(load, real_data, name):
    prompts = parti_prompts(real_data)
    assert len(prompts) == 1632
    data = assert_as_called(load(name), generated(3000) + prompts, None if "/" not in name else 200)
    assert uses_memo(data) == (name in WITH_MEMO)


@frameworks
@pytest.mark.parametrize("name", ["tokenizer_2", BERT])
def test_remembered_words_are_exact_beside_every_kind_of_character(load, name):
    """The longer generated texts hold a word that is too long to be remembered."""
    letters = [chr(c) for c in [*range(0x3100), *range(0xFB00, 0x10000)] if c % 3 == 0 or c < 768]
    texts = [f"Σa{letter} {letter}b {letter} ." for letter in letters]
    backend = raw(load(name))
    memo = tokenized(texts, backend, padding=False).node.op.encoder._encode
    for start in range(0, len(texts), 500):
        some = texts[start : start + 500]
        memo._learn(word for text in some for word in text.split(" "))
        assert (memo.table.look_up(some).ids.stops < 0).sum() < 50
        expected = [encoding.ids for encoding in backend.encode_batch(some)]
        assert memo(some).lists() == expected


@frameworks
def test_each_clip_tokenizer_has_its_own_ids_and_masks_come_from_lengths(load):
    texts = ["a photo of a cat", "a cat!"]
    photo = [49406, 320, 1125, 539, 320, 2368, 49407]
    for name, pad, mark in [("tokenizer", 49407, 256), ("tokenizer_2", 0, 0)]:
        batch = tokenized(texts, load(name), mask="mask").gather([0, 1])
        cat = [49406, 320, 2368, mark, 49407]
        assert batch["ids"].tolist() == [photo + [pad] * 70, cat + [pad] * 72]
        assert batch["mask"].sum(axis=1).tolist() == [7, 5]


@frameworks
@pytest.mark.parametrize("name", [BERT, GPT2])
@pytest.mark.parametrize(("pads", "cuts"), [("left", "right"), ("right", "left")])
def test_the_tokenizers_sides_are_followed(load, name, pads, cuts):
    tokenizer = copy.deepcopy(load(name))
    tokenizer.padding_side, tokenizer.truncation_side = pads, cuts
    for max_length in 3, 9:
        assert_as_called(tokenizer, generated(300), max_length)


@frameworks
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 3}, {"executor": "processes"}])
def test_padding_to_the_longest_is_by_batch(load, side, options):
    tokenizer, texts = copy.deepcopy(load(GPT2)), [f"{text}." for text in generated(400)]
    tokenizer.padding_side = side
    data = tokenized(texts, tokenizer, padding="longest", mask="mask").rename(input_ids="ids")
    with bl.Loader(data, 4, **options) as loader:
        for batch in loader:
            expected = tokenizer(batch["text"], padding="longest", truncation=True)
            assert batch["input_ids"].tolist() == expected["input_ids"]
            assert batch["mask"].tolist() == expected["attention_mask"]


@frameworks
def test_special_tokens_are_split_if_the_tokenizer_says_so(load):
    tokenizer = copy.deepcopy(load(BERT))
    tokenizer.split_special_tokens = True
    assert_as_called(tokenizer, generated(300), 40)


@frameworks
@pytest.mark.filterwarnings("ignore:This sequence already has </s>")
def test_tokenizers_that_work_in_python(load):
    from transformers import ByT5Tokenizer

    class Reversing(type(load(BERT))):
        def __call__(self, texts, **options):
            texts = texts[::-1] if isinstance(texts, str) else [text[::-1] for text in texts]
            return super().__call__(texts, **options)

    assert_as_called(Reversing.from_pretrained(BERT), generated(200), 20)
    data = assert_as_called(ByT5Tokenizer(), generated(200), 20)
    assert checksum(pickle.loads(pickle.dumps(data))[5]) == checksum(data[5])
    again = tokenized(generated(200), ByT5Tokenizer(), max_length=20, mask="mask")
    other = tokenized(generated(200), ByT5Tokenizer(extra_ids=3), max_length=20, mask="mask")
    assert data.node.fingerprint() == again.node.fingerprint() != other.node.fingerprint()


@frameworks
def test_the_tokenizers_library_brings_its_own_length_pad_and_sides(load):
    from tokenizers.implementations import BertWordPieceTokenizer

    texts = generated(200)
    t5, bert = raw(load(T5)), BertWordPieceTokenizer(load(BERT).get_vocab())
    for backend, cut in (t5, {"direction": "left"}), (bert, {}):
        assert_as_encoded(backend, texts)
        assert tokenized([""], backend, max_length=4)[0]["ids"][-1] == 0
        backend.enable_truncation(12, **cut)
        backend.enable_padding(length=12, pad_id=7, direction="left")
        ids = tokenized(texts, backend).gather(slice(None))["ids"]
        assert ids.tolist() == [encoding.ids for encoding in backend.encode_batch(texts)]


@frameworks
@pytest.mark.parametrize(
    "change",
    [
        "phrase",
        "spaced when normalized",
        "lstrip",
        "replace",
        "prepend",
        "unsplit",
        "first",
        "twice",
    ],
)
def test_words_are_not_remembered_where_anything_reaches_across_a_space(load, change):
    from tokenizers import AddedToken, normalizers, pre_tokenizers, processors

    backend = raw(load(BERT))
    first_only = pre_tokenizers.Metaspace("#", prepend_scheme="first")
    match change:
        case "phrase":
            backend.add_tokens(["a cat"])
        case "spaced when normalized":
            backend.add_tokens(["猫"])
        case "lstrip":
            backend.add_tokens([AddedToken("cat", lstrip=True)])
        case "replace":
            backend.normalizer = normalizers.Replace("a c", "b")
        case "prepend":
            backend.normalizer = normalizers.Prepend("!")
        case "unsplit":
            backend.pre_tokenizer = pre_tokenizers.Punctuation()
        case "first":
            backend.pre_tokenizer = pre_tokenizers.Sequence([backend.pre_tokenizer, first_only])
        case "twice":
            backend.post_processor = processors.TemplateProcessing("$A $A")
    assert not uses_memo(assert_as_encoded(backend, ["a cat a 猫 cat", *generated(200)]))


@frameworks
@pytest.mark.parametrize("normalizer", ["NFD", "NFKC", "NFKD", "StripAccents", "Lowercase"])
@pytest.mark.parametrize("splitter", ["Whitespace", "WhitespaceSplit"])
def test_every_trusted_step_is_exact(load, normalizer, splitter):
    from tokenizers import AddedToken, normalizers, pre_tokenizers

    backend = raw(load("google-bert/bert-base-cased"))
    backend.normalizer = getattr(normalizers, normalizer)()
    steps = [getattr(pre_tokenizers, name)() for name in (splitter, "Digits", "Punctuation")]
    backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
    backend.add_tokens([AddedToken("cat", single_word=True), "pho"])
    assert uses_memo(assert_as_encoded(backend, generated(400)))


@frameworks
def test_the_memo_is_bounded_and_stays_exact_when_it_overflows(load, monkeypatch):
    from batchline.text import word_table

    monkeypatch.setattr(word_table, "MOST_WORDS", 1024)
    draw = random.Random(0)
    texts = [f"a cat and {draw.getrandbits(30):x} {draw.getrandbits(9)}" for _ in range(4000)]
    data = assert_as_called(load("tokenizer"), texts)
    assert 0 < data.node.op.encoder._encode.table.words <= 1024


@frameworks
def test_words_that_never_repeat_are_exact_and_are_mostly_not_learnt(load):
    draw = random.Random(0)
    texts = [" ".join(f"{draw.getrandbits(24):x}" for _ in range(10)) for _ in range(3000)]
    data = assert_as_called(load("tokenizer"), texts)
    assert data.node.op.encoder._encode.table.words < 15_000


@frameworks
def test_the_users_tokenizer_is_neither_changed_nor_followed(load):
    tokenizer = copy.deepcopy(load(BERT))
    tokenizer(["left behind"], padding="max_length", truncation=True, max_length=5)
    before = tokenizer.backend_tokenizer.to_str()
    data = tokenized(["one more unheardof text to read"], tokenizer, max_length=16)
    twin = pickle.loads(pickle.dumps(data))
    ids = data[0]["ids"]
    assert tokenizer.backend_tokenizer.to_str() == before
    assert_array_equal(
        ids, tokenizer(data[0]["text"], padding="max_length", max_length=16).input_ids
    )
    tokenizer.add_tokens(["unheardof"])
    for same in data, twin, pickle.loads(pickle.dumps(data)):
        assert_array_equal(same[0]["ids"], ids)


@frameworks
def test_the_fingerprint_follows_the_configuration_and_not_use(load):
    def fingerprint(tokenizer, max_length=8, **options):
        return tokenized(["a cat!"], tokenizer, max_length=max_length, **options).node.fingerprint()

    tokenizer = copy.deepcopy(load(BERT))
    data = tokenized(["a cat!"], tokenizer, max_length=8)
    seen = [data.node.fingerprint()]
    tokenizer(data[0]["text"], padding="max_length", truncation=True, max_length=5)
    assert data.node.fingerprint() == fingerprint(tokenizer) == seen[0]
    seen += [fingerprint(tokenizer, 9), fingerprint(tokenizer, pad_id=1)]
    seen += [fingerprint(load("tokenizer"), pad_id=0), fingerprint(load("tokenizer_2"))]
    for setting in "padding_side", "truncation_side":
        setattr(tokenizer, setting, "left")
        seen.append(fingerprint(tokenizer))
    tokenizer.add_tokens(["unheardof"])
    seen.append(fingerprint(tokenizer))
    assert len(set(seen)) == len(seen)


@frameworks
def test_tokenizers_that_cannot_do_what_is_asked_are_refused(load):
    from tokenizers import processors
    from transformers import AutoTokenizer

    plain = AutoTokenizer.from_pretrained(GPT2)
    with pytest.raises(ValueError, match="no pad token"):
        Tokenize(plain, "text", "ids")
    assert tokenized(["a"], plain, pad_id=9)[0]["ids"].tolist() == [64] + [9] * 1023
    assert plain.pad_token is None
    with pytest.raises(ValueError, match="no room"):
        Tokenize(load(BERT), "text", "ids", 2)
    with pytest.raises(ValueError, match="no length"):
        Tokenize(raw(load(BERT)), "text", "ids")
    (twice := raw(load(BERT))).post_processor = processors.TemplateProcessing("$A $A")
    with pytest.raises(ValueError, match="more ids than max_length=4"):
        tokenized(["a b c"], twice, max_length=4)[0]
    (backend := raw(plain)).model.dropout = 0.1
    with pytest.raises(ValueError, match="dropout"):
        Tokenize(backend, "text", "ids", padding=False)


def code_points(text):
    return [ord(letter) for letter in text]


@pytest.mark.parametrize("wrap", [list, np.array, lambda i: [i], lambda i: {"input_ids": i}])
def test_a_functions_ids_are_cut_and_padded(wrap):
    data = tokenized(["", "ab", "abcde"], lambda t: wrap(code_points(t)), max_length=3, mask="m")
    batch = data.gather([0, 1, 2])
    expected = np.array([[0, 0, 0], [97, 98, 0], [97, 98, 99]], np.int64)
    assert_array_equal(batch["ids"], expected, strict=True)
    assert_array_equal(batch["m"], expected > 0, strict=True)


def test_unpadded_rows_take_a_pad_and_bytes_are_utf8():
    data = bl.from_arrays(text=["é".encode(), b"abc"])
    data = data.map(Tokenize(code_points, "text", "text", padding=False))
    assert data[0]["text"].tolist() == [233]
    batch = data.gather([0, 1], pad={"text": bl.Pad(value=-1)})
    assert batch["text"].tolist() == [[233, -1, -1], [97, 98, 99]]


def test_padding_to_the_longest_survives_later_steps(tmp_path):
    data = tokenized(["a", "abc", "", "ab"], code_points, padding=True, pad_id=-1)
    later = data.map(lambda row: {"ids": row["ids"], "n": len(row["ids"])}).cache(tmp_path)
    for _ in "made", "stored":
        batches = [(b["ids"].tolist(), b["n"].tolist()) for b in bl.Loader(later, 2)]
        assert batches == [([[97, -1, -1], [97, 98, 99]], [1, 3]), ([[-1, -1], [97, 98]], [0, 2])]


def test_tuple_rows_get_their_ids_and_mask_at_the_end():
    op = Tokenize(code_points, 0, "ids", padding="longest", mask="mask")
    texts, labels, ids, mask = bl.from_dataset([("a", 3), ("ab", 4)]).map(op).gather([0, 1])
    assert (texts, labels.tolist(), ids.tolist()) == (["a", "ab"], [3, 4], [[97, 0], [97, 98]])
    assert_array_equal(mask, ids > 0, strict=True)


def test_a_row_that_is_not_text_is_named():
    data = tokenized(["a", "b", None], code_points, max_length=2)
    with pytest.raises(bl.DataError, match="row 2: field 'text' must hold text, not NoneType"):
        data.gather([0, 1, 2])


@pytest.mark.parametrize("result", [None, ["a"], [0.5], [[1], [2]], 3])
def test_a_function_that_gives_no_ids_is_refused(result):
    with pytest.raises(ValueError, match="must give the ids of one text"):
        tokenized(["a"], lambda text: result, max_length=2)[0]


@pytest.mark.parametrize(
    ("tokenizer", "options", "message"),
    [
        ("bert-base-uncased", {}, "must be callable"),
        (code_points, {}, "no length"),
        (code_points, {"max_length": 0}, "max_length must be"),
        (code_points, {"padding": "right"}, "padding must be"),
        (code_points, {"mask": "ids"}, "different names"),
    ],
)
def test_bad_arguments_are_refused_at_once(tokenizer, options, message):
    with pytest.raises(ValueError, match=message):
        Tokenize(tokenizer, "text", "ids", **options)


def test_a_missing_field_is_refused_at_once():
    with pytest.raises(KeyError, match="no field 'caption'"):
        bl.from_arrays(text=["a"]).map(Tokenize(code_points, "caption", "ids", 4))
