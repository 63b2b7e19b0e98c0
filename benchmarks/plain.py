"""The MLP's peers: training loops written by hand, as fast as each framework allows."""

import inspect
import itertools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import spec
from jax_impl.transfer import device_copy
from spec.arrays import Rows

if TYPE_CHECKING:  # PyTorch is loaded only once our own peak memory has been read
    import torch


def torch_mlp(net: spec.MLP) -> "torch.nn.Module":
    import torch

    # XLA does the same. An optimizer's averages decay into denormals, which are slow.
    torch.set_flush_denormal(True)
    activation = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[net.activation]
    parts: list[torch.nn.Module] = []
    for sizes in itertools.pairwise(net.sizes):
        parts += [torch.nn.Linear(*sizes, bias=net.bias), activation()]
        parts += [torch.nn.Dropout(net.dropout)] * bool(net.dropout)
    return torch.nn.Sequential(*parts[: -2 if net.dropout else -1])


def torch_loop(
    net: spec.MLP, recipe: spec.Recipe, epoch: Callable[[], Iterable[Any]], threads: int
) -> Callable[[], object]:
    """With a fused optimizer where there is one. `epoch` gives batches of tensors."""
    import torch

    import torch_ref

    model, own = torch_mlp(net), recipe.optimizer
    assert own is not None
    kind = getattr(torch.optim, type(own).__name__)
    fused = {"fused": True} if "fused" in inspect.signature(kind).parameters else {}

    def train() -> object:
        torch.set_num_threads(threads)
        groups = torch_ref.build_optimizer(own, model).param_groups
        optimizer = kind([group | fused for group in groups], **fused)
        scheduler = recipe.schedule and torch.optim.lr_scheduler.LambdaLR(
            optimizer, torch_ref.build_schedule(recipe.schedule)
        )
        parameters, losses = list(model.parameters()), []
        for _ in range(recipe.epochs):
            for x, y in epoch():
                optimizer.zero_grad()
                loss = torch.nn.functional.cross_entropy(model(x), y)
                loss.backward()
                if isinstance(recipe.clip, spec.ClipNorm):
                    torch.nn.utils.clip_grad_norm_(parameters, recipe.clip.max_norm, foreach=True)
                optimizer.step()
                if scheduler:
                    scheduler.step()
                losses.append(loss.detach())
        return losses

    return train


def shuffled_tensors(x: Rows, y: Rows, batch_size: int) -> Callable[[], Iterable[Any]]:
    import torch

    inputs, targets = torch.from_numpy(x), torch.from_numpy(y)
    return lambda: (
        (inputs.index_select(0, rows), targets.index_select(0, rows))
        for rows in torch.randperm(len(y)).split(batch_size)
    )


def scan_loop(net: spec.MLP, x: Rows, y: Rows, batch_size: int) -> Callable[[], object]:
    """An epoch of stock Adam on bare arrays that are on the device already. It checks nothing."""
    rng, optimizer = np.random.default_rng(0), optax.adam(1e-3)
    inputs, targets = device_copy(x, np.float32), device_copy(y, np.int32)
    params = [
        (jnp.asarray(rng.uniform(-1, 1, sizes) / sizes[0] ** 0.5), jnp.zeros(sizes[1]))
        for sizes in itertools.pairwise(net.sizes)
    ]

    def loss(params: Any, x: jax.Array, y: jax.Array) -> jax.Array:
        for kernel, bias in params[:-1]:
            x = jnp.tanh(x @ kernel + bias)
        logits = x @ params[-1][0] + params[-1][1]
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    @jax.jit
    def epoch(params: Any, x: jax.Array, y: jax.Array, order: jax.Array) -> Any:
        def step(carry: Any, rows: jax.Array) -> Any:
            params, state = carry
            value, gradients = jax.value_and_grad(loss)(params, x[rows], y[rows])
            updates, state = optimizer.update(gradients, state)
            return (optax.apply_updates(params, updates), state), value

        return jax.lax.scan(step, (params, optimizer.init(params)), order)

    return lambda: jax.block_until_ready(
        epoch(params, inputs, targets, rng.permutation(len(y)).reshape(-1, batch_size))
    )
