"""A user's own model, written once in each framework, with every kind of tensor that is carried."""

import jax.numpy as jnp
import numpy as np
import torch
from flax import nnx
from torch import nn

import jax_impl
import spec
from jax_impl import layers

IDS = np.random.default_rng(0).integers(7, size=(12, 5))
LABELS = IDS[:, 0]


class TorchNet(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            self.mix = nn.Parameter(torch.randn(4, 4))
            self.embed = nn.Embedding(7, 4)
            self.conv = nn.Conv1d(4, 4, 4, bias=False)
            self.batch_norm = nn.BatchNorm1d(4)
            self.body = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 4), nn.LayerNorm(4))
            self.head = nn.Linear(4, 7, bias=False)
            self.head.weight = self.embed.weight

    def forward(self, ids):
        x = (self.embed(ids) @ self.mix).transpose(1, 2)
        return self.head(self.body(self.batch_norm(self.conv(x)).mean(2)))


class FlaxNet(nnx.Module):
    def __init__(self, dtype="float32"):
        options = {"rngs": nnx.Rngs(0), "param_dtype": dtype}
        self.mix = nnx.Param(jnp.eye(4, dtype=dtype))
        self.embed = layers.Embedding(7, 4, **options)
        self.conv = layers.Conv(4, 4, (4,), use_bias=False, **options)
        self.batch_norm = layers.BatchNorm(4, **options)
        self.body = nnx.Sequential(
            layers.Linear(4, 6, **options),
            jnp.tanh,
            layers.Linear(6, 4, **options),
            layers.LayerNorm(4, **options),
        )

    def __call__(self, ids):
        x = self.embed(ids) @ self.mix[...]
        return self.embed.attend(self.body(self.batch_norm(self.conv(x)).mean(1)))


def torch_steps(count, model, optimizer, scheduler=None, scaler=None):
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    for _ in range(count):
        model.zero_grad()
        loss = nn.functional.cross_entropy(model(torch.tensor(IDS)), torch.tensor(LABELS))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        if scheduler:
            scheduler.step()


def jax_steps(count, model, optimizer):
    for _ in range(count):
        _jax_step(model, optimizer)


@nnx.jit
def _jax_step(model, optimizer):
    scale, loss = jax_impl.loss_scale(optimizer), jax_impl.build_loss(spec.CrossEntropy())
    optimizer.update(model, nnx.grad(lambda model: scale * loss(model(IDS), LABELS))(model))


def flax_optimizer(model, *arguments, **options):
    transformation = jax_impl.build_optimizer(*arguments, model=model, **options)
    return nnx.Optimizer(model, transformation, wrt=nnx.Param)


def tensors_of(checkpoint):
    """The weights and the optimizer's state, in one dict."""
    return checkpoint.weights | {
        f"{key} of {name}": tensor
        for name, state in checkpoint.optimizer_state.items()
        for key, tensor in state.items()
    }
