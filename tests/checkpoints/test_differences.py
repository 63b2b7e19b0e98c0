"""Each row of the table of differences in docs/porting.md, computed by the libraries themselves."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
from flax import nnx
from torch import nn
from torch.nn import functional

PAGE = (Path(__file__).parents[2] / "docs" / "porting.md").read_text()
LINES = PAGE.partition("## Where stock JAX differs")[2].partition("|---|\n")[2].splitlines()
TABLE = {cells[0]: cells[2:] for cells in (line.strip("| ").split(" | ") for line in LINES)}
LOGITS = [[1.0, 2, 3], [1, 0, 0]]


def optimizers(name, settings, transformation, *gradients):
    p = nn.Parameter(torch.ones(()))
    optimizer = getattr(torch.optim, name)([p], **settings)
    q = jnp.ones(())
    state = transformation.init(q)
    for g in gradients:
        p.grad = None if g is None else torch.tensor(float(g))
        optimizer.step()
        update, state = transformation.update(jnp.asarray(float(g or 0)), state, q)
        q += update
    return p.item(), q


def frozen():
    theirs, _ = optimizers("SGD", {}, optax.identity(), None)
    return theirs, optimizers("SGD", {}, optax.masked(optax.sgd(0.1), False), 1)[1]


def clipped(g, limit):
    p = nn.Parameter(torch.tensor(g))
    p.grad = torch.tensor(g)
    nn.utils.clip_grad_norm_(p, limit)
    return p.grad[0], optax.clip_by_global_norm(limit).update(jnp.asarray(g), None)[0][0]


def slopes(theirs, ours, x):
    return torch.func.grad(theirs)(torch.tensor(x)), jax.grad(ours)(x)


def layer_norms(x):
    ours = nnx.LayerNorm(len(x), rngs=nnx.Rngs(0))
    return functional.layer_norm(torch.tensor(x), x.shape)[-1], ours(x)[-1]


def batch_norms(theirs, ours):
    x, layers = np.array([[0.0], [2]]), (nn.BatchNorm1d(1), nnx.BatchNorm(1, rngs=nnx.Rngs(0)))
    layers[0](torch.tensor(x))
    layers[1](x.astype("float32"))
    return getattr(layers[0], theirs)[0], getattr(layers[1], ours)[0]


def negative_id():
    with pytest.raises(IndexError):
        nn.Embedding(3, 1)(torch.tensor(-1))
    table = nnx.Embed(3, 1, rngs=nnx.Rngs(0))
    table.embedding[...] = jnp.arange(3, dtype="float32")[:, None]
    return "raises", table(jnp.array(-1))[0]


ROWS = {
    "RMSprop's decay": lambda: optimizers("RMSprop", {}, optax.rmsprop(0.01), 1),
    "RMSprop's eps": lambda: optimizers("RMSprop", {}, optax.rmsprop(0.01, 0.99), 1e-4),
    "Adagrad's sum": lambda: optimizers("Adagrad", {}, optax.adagrad(0.01), 0.1),
    "Adagrad's eps": lambda: optimizers("Adagrad", {}, optax.adagrad(0.01, 0.0), 1e-6),
    "Adam's weight decay": lambda: optimizers(
        "Adam", {"lr": 0.1, "weight_decay": 0.1}, optax.adamw(0.1, weight_decay=0.1), 0
    ),
    "AdamW decays": lambda: optimizers("AdamW", {"lr": 0.1}, optax.adamw(0.1), 0),
    "AMSGrad": lambda: optimizers("Adam", {"lr": 0.1, "amsgrad": True}, optax.amsgrad(0.1), 1, 0),
    "NAdam": lambda: optimizers("NAdam", {"lr": 0.1}, optax.nadam(0.1), 1),
    "Adadelta": lambda: optimizers("Adadelta", {}, optax.adadelta(), 1),
    "A parameter without": lambda: optimizers(
        "AdamW", {"lr": 0.1}, optax.adamw(0.1, weight_decay=0.01), 1, None
    ),
    "Each parameter": lambda: optimizers("Adam", {"lr": 0.1}, optax.adam(0.1), *[None] * 3, 1),
    "Frozen": frozen,
    "Clipping divides": lambda: clipped(np.array([3e-6, 4e-6]), 1e-6),
    "Clipping does not": lambda: clipped(np.float16([300, 400]), 1),
    "GELU": lambda: (functional.gelu(torch.tensor(-2.7)), jax.nn.gelu(-2.7)),
    "Leaky ReLU": lambda: slopes(functional.leaky_relu, jax.nn.leaky_relu, 0.0),
    "Hardtanh": lambda: slopes(functional.hardtanh, jax.nn.hard_tanh, 1.0),
    "Cross-entropy": lambda: (
        functional.cross_entropy(torch.tensor(LOGITS), torch.tensor([0, -100])),
        optax.softmax_cross_entropy_with_integer_labels(
            jnp.array(LOGITS), jnp.array([0, -100])
        ).mean(),
    ),
    "The squared error": lambda: (
        functional.mse_loss(torch.tensor([1.0, 3]), torch.zeros(2)),
        optax.l2_loss(jnp.array([1.0, 3])).mean(),
    ),
    "LayerNorm's eps": lambda: layer_norms(np.array([0, 1e-3])),
    "LayerNorm's variance": lambda: layer_norms(np.float32([10000, 10001, 10002])),
    "BatchNorm's momentum": lambda: batch_norms("running_mean", "mean"),
    "BatchNorm's running": lambda: batch_norms("running_var", "var"),
    "A convolution": lambda: (
        nn.Conv1d(1, 1, 3)(torch.ones(1, 5)).numel(),
        nnx.Conv(1, 1, 3, rngs=nnx.Rngs(0))(jnp.ones((5, 1))).size,
    ),
    "A negative id": negative_id,
}


@pytest.mark.slow
@pytest.mark.parametrize("difference", TABLE)
@pytest.mark.usefixtures("float64")
def test_the_table_shows_what_the_libraries_give(difference):
    (compute,) = (row for start, row in ROWS.items() if difference.startswith(start))
    found = [value if isinstance(value, str) else f"{float(value):.5g}" for value in compute()]
    assert found == TABLE[difference]
