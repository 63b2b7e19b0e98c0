"""BERT against transformers, sentence-transformers and ONNX Runtime."""

import functools
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import huggingface_hub
import numpy as np
import pyarrow.parquet

import jax_impl
import spec
from benchmarks.harness import Job, data_path

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_ONNX = "Xenova/all-MiniLM-L6-v2"
BASE = "google-bert/bert-base-uncased"
BATCH_SIZE = 32

Call = Callable[[], object]
Tokens = Mapping[str, np.ndarray]
Data = Callable[[], tuple[Tokens, np.ndarray]]
Texts = Callable[[], list[str]]


def _columns(name: str, split: str) -> dict[str, list[Any]]:
    [file] = data_path(name).glob(f"**/{split}*.parquet")
    return pyarrow.parquet.read_table(file).to_pydict()


def sst2(rows: int) -> tuple[Tokens, np.ndarray]:
    table = _columns("sst2", "train")
    chosen = np.random.default_rng(0).permutation(len(table["text"]))[:rows]
    tokenizer = jax_impl.text.Tokenizer.from_pretrained(MINILM)
    return tokenizer([table["text"][row] for row in chosen]), np.array(table["label"])[chosen]


def unpadded(rows: int) -> tuple[Tokens, np.ndarray]:
    """Synthetic rows of 128 real tokens, with a label for each, so that no work can be skipped."""
    ids = np.random.default_rng(0).integers(1000, 30000, (rows, 128))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}, ids % 2


def stsb() -> list[str]:
    table = _columns("stsb", "test")
    return table["sentence1"] + table["sentence2"]


def one_sentence() -> list[str]:
    return stsb()[:1]


def documents() -> list[str]:
    """64 runs of 4 to 20 sentences from reviews. About half pass the limit of 256 tokens."""
    sentences, rng = _columns("sst2", "test")["text"], np.random.default_rng(0)
    return [" ".join(rng.choice(sentences, count)) for count in rng.integers(4, 21, 64)]


def our_fit(name: str, data: Data, batch_size: int) -> Call:
    tokens, labels = data()
    head = spec.TokenClassification() if labels.ndim == 2 else spec.SequenceClassification()
    model = jax_impl.from_pretrained(name, head)
    recipe = spec.Recipe(
        loss=spec.CrossEntropy(),
        optimizer=spec.AdamW(lr=5e-5),
        schedule=spec.LinearWarmup(warmup_steps=10, total_steps=500),
        clip=spec.ClipNorm(max_norm=1),
        batch_size=batch_size,
    )
    return lambda: jax_impl.fit(model, recipe, (tokens, labels), progress=False)


def their_fit(name: str, data: Data, batch_size: int) -> Call:
    import torch
    import transformers

    tokens, labels = data()
    kind = "BertForTokenClassification" if labels.ndim == 2 else "BertForSequenceClassification"
    model = getattr(transformers, kind).from_pretrained(name).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 10, 500)
    batches = []
    for rows in np.random.default_rng(0).permutation(len(labels)).reshape(-1, batch_size):
        longest = tokens["attention_mask"][rows].sum(1).max()
        batch = {name: array[rows, :longest] for name, array in tokens.items()}
        batches.append({k: torch.tensor(v) for k, v in (batch | {"labels": labels[rows]}).items()})

    def run() -> None:
        for batch in batches:
            model(**batch).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1, foreach=True)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()

    return run


def our_predict(name: str, data: Data) -> Call:
    model = jax_impl.from_pretrained(name, "none")
    return functools.partial(jax_impl.predict, model, data()[0], progress=False)


def their_predict(name: str, data: Data) -> Call:
    import torch
    import transformers

    model = transformers.BertModel.from_pretrained(name, add_pooling_layer=False)
    batches = torch.tensor(data()[0]["input_ids"]).split(8)
    return torch.inference_mode()(lambda: [model(ids).last_hidden_state for ids in batches])


def our_encode(texts: Texts) -> Call:
    warnings.simplefilter("ignore", jax_impl.text.TruncationWarning)
    encoder = jax_impl.text.TextEncoder.from_pretrained(MINILM)
    return functools.partial(encoder.encode, texts(), progress=False)


def their_encode(texts: Texts) -> Call:
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(MINILM, device="cpu")
    return functools.partial(encoder.encode, texts(), show_progress_bar=False)


def onnx_encode(texts: Texts) -> Call:
    """Batches sorted by their number of tokens, which leaves next to no padding."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count()
    file = huggingface_hub.hf_hub_download(MINILM_ONNX, "onnx/model.onnx")
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    tokenizer, listed = jax_impl.text.Tokenizer.from_pretrained(MINILM), texts()

    def run() -> np.ndarray:
        tokens = tokenizer(listed, max_length=256)
        lengths = tokens["attention_mask"].sum(1)
        order, vectors = np.argsort(lengths), np.empty((len(listed), 384), np.float32)
        for rows in np.split(order, range(BATCH_SIZE, len(order), BATCH_SIZE)):
            batch = {name: array[rows, : lengths[rows].max()] for name, array in tokens.items()}
            [states] = session.run(None, batch)
            vectors[rows] = (batch["attention_mask"][:, None].astype(np.float32) @ states)[:, 0]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return run


def _job(name: str, ours: Any, peers: Mapping[str, Any], *arguments: Any, **options: Any) -> Job:
    bound = {peer: functools.partial(setup, *arguments) for peer, setup in peers.items()}
    return Job(name, functools.partial(ours, *arguments), bound, **options)


_FIT = our_fit, {"transformers": their_fit}
_ST, _ONNX = {"sentence-transformers": their_encode}, {"ONNX Runtime": onnx_encode}

JOBS = [
    Job(
        "Loading bert-base from the cache",
        lambda: functools.partial(jax_impl.from_pretrained, BASE),
        {},
        repeats=3,
        cold=True,
    ),
    _job(
        "Fine-tuning MiniLM, 20 SST-2 batches of 32",
        *(*_FIT, MINILM, functools.partial(sst2, 640), BATCH_SIZE),
        target=2,
        repeats=2,
    ),
    _job("Encoding STS-B", our_encode, _ST, stsb, target=1.8, repeats=3),
    _job("Encoding STS-B, against ONNX", our_encode, _ONNX, stsb, target=1, repeats=3),
    _job("Encoding one short sentence", our_encode, _ST | _ONNX, one_sentence, repeats=101),
    _job("Encoding 64 long documents", our_encode, _ST | _ONNX, documents, repeats=3),
    _job(
        "bert-base without padding, predicting 16 rows of 128",
        *(our_predict, {"transformers": their_predict}, BASE, functools.partial(unpadded, 16)),
        target=1,
        repeats=3,
    ),
    _job(
        "MiniLM without padding, 8 steps on 16 rows of 128",
        *(*_FIT, MINILM, functools.partial(unpadded, 128), 16),
        target=1,
        repeats=2,
    ),
]
