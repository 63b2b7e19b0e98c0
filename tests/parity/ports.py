"""Ports of `references` in stock Flax layers. Each is right, but for the `mistake` it is given."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from flax import nnx

import jax_impl
import spec
import torch_ref
from tests.parity import references


class MLP(nnx.Module):
    def __init__(self, mistake="", width=16, *, rngs):
        self.mistake = mistake
        self.fc1 = nnx.Linear(width, width, rngs=rngs)
        self.norm = nnx.LayerNorm(width, epsilon=1e-6 if mistake == "eps" else 1e-5, rngs=rngs)
        self.drop = nnx.Dropout(0.25, rngs=rngs)
        dtype = jnp.bfloat16 if mistake == "bfloat16" else None
        self.fc2 = nnx.Linear(width, width, dtype=dtype, rngs=rngs)
        self.head = nnx.Linear(width, 4, rngs=rngs)

    def __call__(self, x):
        hidden = self.drop(nnx.gelu(self.norm(self.fc1(x)), approximate=self.mistake == "gelu"))
        y = self.fc2(hidden)
        match self.mistake:
            case "no residual":
                return self.head(jnp.tanh(y))
            case "scale":
                return self.head((jnp.tanh(y) + hidden) / np.sqrt(2))
            case "softsign":
                return self.head(nnx.soft_sign(y) + hidden)
            case "nan":
                return self.head(jnp.log(y) + hidden)
            case "stop_gradient":
                y = jax.lax.stop_gradient(y)
            case "halved gradient":
                y = (y + jax.lax.stop_gradient(y)) / 2
            case "nan gradient":
                y = jnp.where(y > 99, jnp.sqrt(y), y)
        return self.head(jnp.tanh(y) + hidden)


class ConvNet(nnx.Module):
    def __init__(self, mistake="", *, rngs):
        self.mistake = mistake
        self.conv1 = nnx.Conv(3, 4, (3, 3), rngs=rngs)
        self.bn1 = nnx.BatchNorm(4, rngs=rngs)
        padding = "SAME" if mistake == "padding" else 1
        self.conv2 = nnx.Conv(4, 4, (3, 3), strides=2, padding=padding, rngs=rngs)
        self.bn2 = nnx.BatchNorm(4, epsilon=1e-3 if mistake == "eps" else 1e-5, rngs=rngs)
        self.head = nnx.Linear(16, 4, rngs=rngs)

    def __call__(self, x):
        x = nnx.relu(self.bn1(self.conv1(x)))
        x = nnx.max_pool(nnx.leaky_relu(self.bn2(self.conv2(x))), (2, 2), (2, 2))
        if self.mistake != "flatten":
            x = x.transpose(0, 3, 1, 2)
        return self.head(x.reshape(len(x), -1))


class Attention(nnx.Module):
    def __init__(self, mistake, width, *, rngs):
        self.mistake = mistake
        self.q, self.k, self.v, self.out = (nnx.Linear(width, width, rngs=rngs) for _ in range(4))

    def __call__(self, x, mask):
        heads = 4 if self.mistake == "heads" else 2
        q, k, v = (f(x).reshape(*x.shape[:2], heads, -1) for f in (self.q, self.k, self.v))
        if self.mistake == "unscaled":
            q *= np.sqrt(q.shape[-1])
        mask = mask[:, None, None]
        mask = {"inverted": ~mask, "no mask": None}.get(self.mistake, mask)
        context = nnx.dot_product_attention(q, k, v, mask=mask)
        if self.mistake == "merge":
            context = context.swapaxes(1, 2)
        return self.out(context.reshape(x.shape))


class Block(nnx.Module):
    def __init__(self, mistake, width, *, rngs):
        self.mistake = mistake
        self.norm1 = nnx.LayerNorm(width, epsilon=1e-5, rngs=rngs)
        self.attention = Attention(mistake, width, rngs=rngs)
        self.norm2 = nnx.LayerNorm(width, epsilon=1e-6 if mistake == "eps" else 1e-5, rngs=rngs)
        self.up = nnx.Linear(width, 2 * width, rngs=rngs)
        self.down = nnx.Linear(2 * width, width, rngs=rngs)

    def __call__(self, x, mask):
        normed = self.norm1(x)
        residual = {"no residual": 0, "normed residual": normed}.get(self.mistake, x)
        x = residual + self.attention(x if self.mistake == "skipped" else normed, mask)
        return x + self.down(nnx.gelu(self.up(self.norm2(x)), approximate=self.mistake == "gelu"))


class Transformer(nnx.Module):
    """A block's mistake is made in the last one."""

    def __init__(self, mistake="", width=16, depth=2, *, rngs):
        self.embed = nnx.Embed(16, width, rngs=rngs)
        mistakes = [""] * (depth - 1) + [mistake]
        self.blocks = nnx.List(Block(its, width, rngs=rngs) for its in mistakes)
        self.head = Readout(self.embed.embedding if mistake != "untied" else None, width)

    def __call__(self, ids, mask):
        x = self.embed(ids)
        for block in self.blocks:
            x = block(x, mask)
        return self.head(x)


class Readout(nnx.Module):
    def __init__(self, tied, width):
        self.weight = nnx.Param(jnp.zeros((16, width))) if tied is None else tied

    def __call__(self, x):
        return x @ self.weight[...].T


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def tokens(seed=0):
    ids = np.random.default_rng(seed).integers(16, size=(3, 6))
    return ids, np.arange(6) < np.array([[6], [4], [2]])


def carried_over(reference, port, rename=None):
    """Both models with the reference's weights, and dropout off."""
    checkpoint = torch_ref.snapshot(reference)
    jax_impl.restore(checkpoint.renamed(rename) if rename else checkpoint, port)
    reference.eval()
    port.eval()
    return reference, port


def pair(name, mistake="", seed=0, **sizes):
    torch.manual_seed(seed)
    reference = references.uneven(getattr(references, name)(**sizes), seed)
    port = {"MLP": MLP, "ConvNet": ConvNet, "Transformer": Transformer}[name]
    return carried_over(reference, port(mistake, **sizes, rngs=nnx.Rngs(0)))


def traces(reference, port, seed=0):
    """On inputs that suit the kind of model. The port's images have their channels last."""
    if isinstance(port, ConvNet):
        own = (floats(3, 3, 8, 8, seed=seed),)
        theirs = (own[0].transpose(0, 2, 3, 1),)
    elif isinstance(port, MLP):
        own = theirs = (floats(3, 6, port.fc1.in_features, seed=seed),)
    else:
        own = theirs = tokens(seed)
    return torch_ref.trace(reference, *own), jax_impl.trace(port, *theirs)


def compared(reference, port, *inputs, rename=None, **keywords):
    own = torch_ref.trace(reference, *inputs, **keywords)
    return spec.compare(own, jax_impl.trace(port, *inputs, **keywords), rename)
