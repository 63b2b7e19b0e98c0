"""Tracing transformers' bert-base and ours, and comparing the two. It has no peer."""

from collections.abc import Callable

import jax_impl
import spec
from benchmarks.harness import Job

_NAME = "google-bert/bert-base-uncased"


def _trace_and_compare() -> Callable[[], object]:
    import transformers

    import torch_ref

    texts = ["A port should give the numbers that its reference gives. " * n for n in (11, 3)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(_NAME)
    batch = tokenizer(texts, padding="max_length", max_length=128, truncation=True)
    reference = transformers.BertModel.from_pretrained(_NAME)
    port = jax_impl.from_pretrained(_NAME, head="none")

    def run() -> None:
        spec.compare(torch_ref.trace(reference, batch), jax_impl.trace(port, batch)).assert_ok()

    return run


JOBS = [
    Job(
        "Trace and compare bert-base, 2 x 128 tokens, compiling included",
        _trace_and_compare,
        {},
        repeats=1,
        cold=True,
    )
]
