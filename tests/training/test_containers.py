"""Data and outputs in the forms that users really have train as plain arrays do."""

import numpy as np
import pytest
import torch
from flax import nnx

import jax_impl
from tests.support.agreement import assert_identical
from tests.training.common import NET, RECIPE, train

FORMS = {
    "a tensor in a graph": lambda x, y: (torch.tensor(x, requires_grad=True), torch.tensor(y)),
    "a bfloat16 tensor": lambda x, y: (torch.tensor(x, dtype=torch.bfloat16), y),
    "big-endian": lambda x, y: (x.astype(">f4"), y.astype(">i4")),
    "int8": lambda x, y: (x.astype(np.int8), y.astype(np.int8)),
    "nothing masked": lambda x, y: (np.ma.masked_invalid(x), y),
}


@pytest.mark.parametrize("form", FORMS)
def test_data_in_another_form_gives_the_same_run(data, form):
    whole = data[0].round(), data[1]
    assert_identical(train(jax_impl, RECIPE, whole), train(jax_impl, RECIPE, FORMS[form](*whole)))


def test_a_model_may_return_a_dict_with_logits(data):
    inner = jax_impl.build_model(NET)
    model = nnx.Sequential(inner, lambda logits: {"logits": logits})
    assert_identical(*({"logits": jax_impl.predict(m, data[0])} for m in (inner, model)))
