"""How texts are laid out, and that predictions do not depend on it."""

import numpy as np
import pytest
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st

import jax_impl
import spec
import torch_ref
from jax_impl.packing import Texts, first_tokens
from spec.arrays import Inputs
from spec.parity.tolerances import Tolerance
from tests.bert.common import TINY, padded_texts
from tests.strategies.values import seeds
from tests.support.agreement import assert_agree, assert_identical

CLASSIFIER = TINY.replace(head=spec.SequenceClassification(num_labels=3))


def as_inputs(mask):
    """Each token's id says where it came from."""
    ids = np.arange(mask.size).reshape(mask.shape)
    return Inputs.of({"input_ids": ids, "attention_mask": mask.astype(bool)})


def training_parts(texts, batch_size):
    plan = texts.for_training(batch_size)
    return [(shape, layout) for shape, layouts in plan.items() for layout in layouts]


@settings(max_examples=100)
@given(
    count=st.integers(1, 70),
    width=st.integers(1, 300),
    least=st.sampled_from([0, 0.9, 1]),
    share=st.sampled_from([0, 0.15, 0.7, 1]),
    training=st.booleans(),
    seed=seeds,
)
def test_each_wanted_token_comes_out_once_and_sees_exactly_its_text(
    count, width, least, share, training, seed
):
    inputs = as_inputs(padded_texts(count, width, seed, int(least * width))["attention_mask"])
    ids, mask = inputs.kwargs["input_ids"], inputs.kwargs["attention_mask"]
    wanted = (np.random.default_rng(seed).random(mask.shape) < share) & mask
    wanted = wanted if wanted.any() else first_tokens(inputs)
    texts, found = Texts(inputs, wanted), []
    parts = training_parts(texts, count) if training else texts.for_prediction(512, shrinks=True)
    for shape, layout in parts:
        packed, members, where = texts.pack(shape, layout)
        rows, columns = np.divmod(where, shape.picks or shape.width)
        columns = columns if shape.picks is None else packed.picks[rows, columns]
        picked = packed.tokens["input_ids"][rows, columns]
        assert_identical(ids[members][wanted[members]], picked.astype(int))
        assert_identical(picked % width, packed.tokens["position_ids"][rows, columns])
        for row, column, id_ in list(zip(rows, columns, picked, strict=True))[::7]:
            seen = packed.tokens["input_ids"][row, packed.keys[row] == packed.queries[row, column]]
            assert seen.tolist() == ids[id_ // width][mask[id_ // width]].tolist()
        found += picked.tolist()
    assert sorted(found) == ids[wanted].tolist()


def test_batches_of_sentences_share_two_shapes_and_waste_little():
    rng, shapes, slots, tokens = np.random.default_rng(0), set(), 0, 0
    for _ in range(50):
        inputs = as_inputs(np.arange(128) < rng.gamma(5, 5, (32, 1)) + 2)
        for shape, _ in training_parts(Texts(inputs, first_tokens(inputs)), 32):
            shapes.add(shape)
            slots += shape.rows * shape.width
        tokens += inputs.kwargs["attention_mask"].sum()
    assert len(shapes) == 2
    assert tokens > 0.9 * slots


@pytest.mark.parametrize("width", [70, 100, 128, 300])
def test_texts_without_padding_are_given_little(width):
    inputs = as_inputs(np.ones((64, width)))
    texts = Texts(inputs, first_tokens(inputs))
    for parts in (training_parts(texts, 64), texts.for_prediction(512, shrinks=True)):
        assert 64 * width > 0.85 * sum(shape.rows * shape.width for shape, _ in parts)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("head", [None, CLASSIFIER.head, spec.MaskedLM()], ids=repr)
def test_predictions_are_those_of_padded_batches(head):
    texts = padded_texts(45, 50, least=0)
    texts["attention_mask"][3] = 0
    ours, theirs = (
        side.predict(side.build_model(TINY.replace(head=head), dtype="float64"), texts)
        for side in (jax_impl, torch_ref)
    )
    assert_agree(theirs, ours)
    assert ours.ndim == 2 or not ours[texts["attention_mask"] == 0].any()


@pytest.mark.parametrize("side", [jax_impl, torch_ref])
def test_no_texts_and_no_real_tokens_give_outputs_of_the_right_shape(side):
    model, ids = side.build_model(TINY), np.ones((2, 5), int)
    assert side.predict(model, ids[:0]).shape == (0, 5, 8)
    assert_identical(np.zeros((2, 5, 8), np.float32), side.predict(model, (ids, 0 * ids)))


def test_more_texts_need_no_more_compiling(compiled):
    model = jax_impl.build_model(CLASSIFIER)
    jax_impl.predict(model, padded_texts(400, 40))
    compiled.clear()
    jax_impl.predict(model, padded_texts(4000, 55, seed=1))
    assert not compiled


def test_a_layer_of_your_own_gets_whole_rows():
    class RunningSum(nnx.Module):
        def __call__(self, x):
            return x.cumsum(1)

    model, texts = jax_impl.build_model(TINY), padded_texts(6, 9)
    model.embeddings.dropout = RunningSum()
    expected = nnx.jit(lambda model: model(**texts).last_hidden_state)(model)
    expected = expected * texts["attention_mask"][..., None]
    assert_agree(expected, jax_impl.predict(model, texts), Tolerance.FLOAT32)


@pytest.mark.parametrize("side", [jax_impl, torch_ref])
@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.array([[1, 2], [3, 40]]), "input_ids holds 40 at row 1, but ids run from 0 to 39"),
        (np.array([[1, -1]]), "input_ids holds -1 at row 0"),
        (np.ones((1, 301), int), "301 tokens a row, but the model has only 300 positions"),
        (np.ones((1, 3)), "must hold integers"),
        (([[1, 2]], [[1, 2]]), "attention_mask holds 2"),
        (([[1, 2]], [[1, 1]], [[0, 2]]), "token_type_ids holds 2"),
        ([[1, 2], [3]], "pad them"),
    ],
)
def test_bad_tokens_are_refused(side, inputs, message):
    with pytest.raises(ValueError, match=message):
        side.predict(side.build_model(TINY.replace(num_hidden_layers=1)), inputs)
