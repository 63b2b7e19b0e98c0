"""The tokenizer, fill-mask and sentence vectors, on a small model with a synthetic vocabulary."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from sentence_transformers import SentenceTransformer

import jax_impl
from jax_impl.text import TextEncoder, Tokenizer, TruncationWarning, fill_mask
from spec.parity.tolerances import Tolerance
from tests.bert.common import their_model
from tests.support.agreement import assert_agree, assert_identical

pytestmark = pytest.mark.filterwarnings("ignore::jax_impl.text.TruncationWarning")

WORDS = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "The", "cat", "sat", "##s", "café"),
    *("cafe", ".", "你", "好", "да", *"abcdefghijkl", *(f"##{c}" for c in "abcdefghijkl")),
]
SENTENCES = ["The cats sat.", "", "你好 да café 🙂", "abc " * 30, " the\ncat ", "The cats sat."]
texts = st.lists(st.sampled_from([*WORDS, " ", " ", " "]) | st.text(max_size=3)).map("".join)


def write(file, content):
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(content))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    their_model("BertForMaskedLM", num_hidden_layers=1).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(WORDS) + "\n", encoding="utf-8")
    return folder


@pytest.fixture
def folder(plain, tmp_path):
    return shutil.copytree(plain, tmp_path / "copy")


def add_modules(folder, *kinds):
    modules = [
        {
            "idx": index,
            "name": str(index),
            "path": f"{index}_{kind}" if index else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for index, kind in enumerate(["Transformer", *kinds])
    ]
    write(folder / "modules.json", modules)


@pytest.fixture(scope="module", params=["vocab.txt", "cased", "tokenizer.json", "ours"])
def tokenizers(request, plain, tmp_path_factory):
    folder = shutil.copytree(plain, tmp_path_factory.mktemp("tokenizer") / "copy")
    if request.param == "cased":
        write(folder / "tokenizer_config.json", {"do_lower_case": False, "padding_side": "left"})
        write(folder / "added_tokens.json", {"cats": len(WORDS)})
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    if request.param in ("tokenizer.json", "ours"):
        writer = Tokenizer.from_pretrained(folder) if request.param == "ours" else theirs
        writer.save_pretrained(folder)
        (folder / "vocab.txt").unlink()
        theirs = transformers.AutoTokenizer.from_pretrained(folder)
    return Tokenizer.from_pretrained(folder), theirs


@settings(max_examples=40)
@given(
    pairs=st.lists(st.tuples(texts, texts), min_size=1, max_size=4),
    paired=st.booleans(),
    options=st.fixed_dictionaries(
        {"max_length": st.integers(5, 30), "padding": st.sampled_from(["longest", "max_length"])},
        optional={"padding_side": st.sampled_from(["left", "right"])},
    ),
)
def test_ids_are_those_of_transformers(tokenizers, pairs, paired, options):
    ours, theirs = tokenizers
    given = [list(column) for column in zip(*pairs, strict=True)][: 1 + paired]
    expected = theirs(*given, truncation=True, return_tensors="np", **options)
    assert_identical(dict(expected), ours(*given, **options))


def test_ids_turn_back_into_tokens_and_text(plain):
    tokenizer = Tokenizer.from_pretrained(plain)
    [ids] = tokenizer("The cats")["input_ids"]
    assert tokenizer.tokens(ids) == ["[CLS]", "the", "cat", "##s", "[SEP]"]
    assert tokenizer.decode(ids) == "the cats"


@pytest.mark.parametrize("holder", [tuple, iter, np.array, pd.Series])
def test_any_collection_of_strings_will_do(plain, holder):
    tokenizer = Tokenizer.from_pretrained(plain)
    assert_identical(tokenizer(SENTENCES), tokenizer(holder(SENTENCES)))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([["a", None]], {}, r"texts\[1\] is None, not a string"),
        ([pd.Series(["a", np.nan])], {}, r"texts\[1\] is nan"),
        ([pd.DataFrame({"text": ["a"]})], {}, "not DataFrame"),
        ([["\ud800"]], {}, r"texts\[0\] is not valid Unicode"),
        ([["a", "b"], ["c"]], {}, "2 texts, but 1 pairs"),
        (["a"], {"max_length": 2}, "at least 3 tokens"),
        (["a"], {"padding": "most"}, "'longest' or 'max_length'"),
    ],
)
def test_bad_texts_are_refused(plain, arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Tokenizer.from_pretrained(plain)(*arguments, **options)


def test_the_caller_is_told_how_many_texts_were_cut(plain):
    encoder = TextEncoder.from_pretrained(plain)
    encoder.tokenizer.max_length = 12
    for call in (encoder.encode, encoder.tokenizer):
        with pytest.warns(TruncationWarning, match="3 of 5 texts were cut to 12 tokens") as caught:
            call(["a " * count for count in (9, 10, 11, 11, 500)])
        assert [(w.message.count, w.filename) for w in caught] == [(3, __file__)]


def test_masks_are_filled_as_transformers_fills_them(plain):
    text, tokenizer = "The [MASK] sat [MASK].", Tokenizer.from_pretrained(plain)
    model = jax_impl.from_pretrained(plain)
    expected = transformers.pipeline("fill-mask", str(plain))(text, top_k=3)
    for theirs, ours in zip(expected, fill_mask(model, tokenizer, text, 3), strict=True):
        assert [WORDS[guess["token"]] for guess in theirs] == [guess.token for guess in ours]
        assert_agree([g["score"] for g in theirs], [g.score for g in ours], Tolerance.FLOAT32)
    for bad in ("The cat.", "[MASK]" + " a" * 300 + " [MASK]"):
        with pytest.raises(ValueError, match=r"must hold \[MASK\], and only within its first 300"):
            fill_mask(model, tokenizer, bad)
    with pytest.raises(ValueError, match="MaskedLM head"):
        fill_mask(model.bert, tokenizer, text)


FLAGS = ["lasttoken", "weightedmean_tokens", "mean_sqrt_len_tokens", "mean_tokens", "max_tokens"]


@pytest.mark.parametrize(
    ("pooling", "more"),
    [
        (None, []),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": False}, ["Normalize"]),
        ({"pooling_mode": "cls"}, ["Normalize"]),
        ({"pooling_mode": ["mean", "cls"]}, []),
        ({f"pooling_mode_{flag}": True for flag in [*FLAGS, "cls_token"]}, []),
    ],
    ids=str,
)
def test_vectors_are_those_of_sentence_transformers(folder, pooling, more):
    if pooling:
        add_modules(folder, "Pooling", *more)
        write(folder / "1_Pooling" / "config.json", {"word_embedding_dimension": 8} | pooling)
        write(folder / "tokenizer_config.json", {"do_lower_case": False})
        write(folder / "sentence_bert_config.json", {"max_seq_length": 20, "do_lower_case": True})
        prompts = {"prompts": {"query": "da "}, "default_prompt_name": "query"}
        write(folder / "config_sentence_transformers.json", prompts)
    expected = SentenceTransformer(str(folder), device="cpu").encode(SENTENCES)
    encoder = TextEncoder.from_pretrained(folder)
    assert_agree(expected, encoder.encode(SENTENCES), Tolerance.FLOAT32)
    saved = str(folder / "saved")
    encoder.save_pretrained(saved)
    for loaded in (TextEncoder.from_pretrained(saved), SentenceTransformer(saved, device="cpu")):
        assert_agree(expected, loaded.encode(SENTENCES), Tolerance.FLOAT32)


def test_a_saved_tokenizer_keeps_its_case_and_its_special_tokens(folder):
    write(folder / "tokenizer_config.json", {"do_lower_case": False})
    Tokenizer.from_pretrained(folder).save_pretrained(folder / "saved")
    for kind in (transformers.AutoTokenizer, transformers.BertTokenizer):
        before, after = kind.from_pretrained(folder), kind.from_pretrained(folder / "saved")
        assert after.tokenize("The café") == before.tokenize("The café") == ["The", "café"]
        assert after.special_tokens_map == before.special_tokens_map


def test_a_vector_does_not_depend_on_the_other_texts(plain):
    encoder, rng = TextEncoder.from_pretrained(plain), np.random.default_rng(0)
    many = [" ".join(rng.choice(WORDS[5:28], 6)) for _ in range(5000)]
    vectors = encoder.encode(many)
    for row in (0, 4095, 4096, 4999):
        assert_agree(encoder.encode(many[row]), vectors[row], Tolerance.FLOAT32)
    assert encoder.encode([]).shape == (0, 8)


def test_another_module_is_refused_by_name(folder):
    add_modules(folder, "Pooling", "Dense")
    with pytest.raises(ValueError, match="Transformer, Pooling, Dense"):
        TextEncoder.from_pretrained(folder)
