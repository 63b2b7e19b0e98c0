"""Published checkpoints on real sentences, against transformers and sentence-transformers."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch
import transformers
from flax import nnx
from sentence_transformers import SentenceTransformer

import jax_impl
import spec
from jax_impl.text import TextEncoder, Tokenizer
from spec.parity.tolerances import Tolerance
from tests.support.agreement import assert_agree, assert_identical, assert_stable

pytestmark = pytest.mark.slow

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SCRIPTS = ["", "Ça va très bien.", "今天天气很好。", "Привет, мир!", "مرحبا بالعالم", "ok 🙂"]


@pytest.fixture(scope="module")
def stsb(data_dir):
    return pd.read_parquet(data_dir / "stsb" / "test.parquet")


def sst2(data_dir, split):
    table = pd.read_parquet(data_dir / "sst2" / f"{split}.parquet")
    return Tokenizer.from_pretrained(MINILM)(table.text), table.label.to_numpy()


def fine_tuning(steps, **settings):
    return spec.Recipe(
        loss=spec.CrossEntropy(),
        optimizer=spec.AdamW(lr=1e-4),
        schedule=spec.LinearWarmup(warmup_steps=steps // 10, total_steps=steps),
        clip=spec.ClipNorm(max_norm=1),
        batch_size=32,
        **settings,
    )


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("google-bert/bert-base-uncased", "BertForMaskedLM"),
        ("google-bert/bert-base-uncased", "BertModel"),
        (MINILM, "BertModel"),
        ("dslim/bert-base-NER", "BertForTokenClassification"),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "BertForSequenceClassification"),
    ],
)
def test_outputs_are_those_of_transformers(name, kind, stsb):
    texts = list(stsb.sentence1[::173]), list(stsb.sentence2[::173])
    tokens = Tokenizer.from_pretrained(name)(*texts)
    tensors = transformers.AutoTokenizer.from_pretrained(name)(
        *texts, padding=True, return_tensors="pt"
    )
    assert_identical(dict(tensors), tokens)
    theirs = getattr(transformers, kind).from_pretrained(name).requires_grad_(False)
    single, double = theirs(**tensors), theirs.double()(**tensors)
    head = "none" if kind == "BertModel" else None

    def results(dtype):
        model = jax_impl.from_pretrained(name, head, dtype=dtype)
        called = nnx.jit(lambda model, tokens: model(**tokens))(model, tokens)
        found = [(field, np.asarray(getattr(called, field))) for field in single]
        for field, ours in [*found, (found[0][0], jax_impl.predict(model, tokens))]:
            counted = tokens["attention_mask"] != 0 if ours.ndim == 3 else slice(None)
            yield single[field][counted], double[field][counted], ours[counted]

    # bert-base magnifies the rounding at the odd token some fifty times, in both frameworks, so
    # float32 is judged against the outputs' scale, and float64 shows that rounding is all it is.
    for theirs32, truth, ours in results("float32"):
        assert_agree(theirs32, ours, Tolerance.FLOAT32)
        assert_stable(truth, theirs32, ours)
    with jax.enable_x64():
        for _, truth, ours in results("float64"):
            assert_agree(truth, ours)


@pytest.mark.parametrize("name", [MINILM, MULTILINGUAL])
def test_vectors_are_those_of_sentence_transformers(name, stsb):
    texts = [*stsb.sentence1[::100], *SCRIPTS, " ".join(stsb.sentence2[:90])]
    with pytest.warns(jax_impl.text.TruncationWarning, match="1 of 21 texts"):
        found = TextEncoder.from_pretrained(name).encode(texts)
    assert_agree(SentenceTransformer(name, device="cpu").encode(texts), found, Tolerance.FLOAT32)


def test_minilm_has_its_published_score_on_stsb(stsb):
    encoder = TextEncoder.from_pretrained(MINILM)
    cosines = np.vecdot(encoder.encode(stsb.sentence1), encoder.encode(stsb.sentence2))
    assert f"{scipy.stats.spearmanr(cosines, stsb.score).statistic:.4f}" == "0.8203"


def test_fifty_steps_of_fine_tuning_follow_transformers(data_dir, tmp_path):
    tokens, labels = sst2(data_dir, "train")
    rows = np.random.default_rng(0).permutation(len(labels))[: 50 * 32]
    tokens, labels = {name: array[rows] for name, array in tokens.items()}, labels[rows]
    model = jax_impl.from_pretrained(
        MINILM, spec.SequenceClassification(), hidden_dropout_prob=0, attention_probs_dropout_prob=0
    )
    jax_impl.save_pretrained(model, tmp_path)
    history = jax_impl.fit(model, fine_tuning(50, shuffle=False), (tokens, labels))

    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path).train()
    optimizer = torch.optim.AdamW(theirs.parameters(), lr=1e-4, fused=True)
    schedule, losses = transformers.get_linear_schedule_with_warmup(optimizer, 5, 50), []
    for rows in np.arange(len(labels)).reshape(50, 32):
        longest = tokens["attention_mask"][rows].sum(1).max()
        batch = {name: torch.tensor(array[rows, :longest]) for name, array in tokens.items()}
        loss = theirs(**batch, labels=torch.tensor(labels[rows])).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert np.abs(losses - history.losses).max() <= Tolerance.FLOAT32


def test_fine_tuning_with_dropout_reaches_85_percent(data_dir):
    model = jax_impl.from_pretrained(MINILM, spec.SequenceClassification())
    jax_impl.fit(model, fine_tuning(217), sst2(data_dir, "train"))
    tokens, labels = sst2(data_dir, "test")
    accuracy = spec.metrics.accuracy(jax_impl.predict(model, tokens), labels)
    assert accuracy >= 0.85
