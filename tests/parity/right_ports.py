"""Right ports for hypothesis to draw: stacks of stock layers, written once in each framework."""

import functools
from typing import NamedTuple

import torch
from flax import nnx
from hypothesis import strategies as st
from torch import nn

import jax_impl
import torch_ref
from tests.parity import ports, references

ACTIVATIONS = {
    "relu": (nn.ReLU, nnx.relu),
    "relu in place": (functools.partial(nn.ReLU, inplace=True), nnx.relu),
    "tanh": (nn.Tanh, nnx.tanh),
    "sigmoid": (nn.Sigmoid, nnx.sigmoid),
    "gelu": (nn.GELU, functools.partial(nnx.gelu, approximate=False)),
    "silu": (nn.SiLU, nnx.silu),
    "leaky_relu": (nn.LeakyReLU, nnx.leaky_relu),
}
NORMS = {
    "layer": (nn.LayerNorm, functools.partial(nnx.LayerNorm, epsilon=1e-5)),
    "rms": (functools.partial(nn.RMSNorm, eps=1e-6), nnx.RMSNorm),
    "batch": (nn.BatchNorm1d, functools.partial(nnx.BatchNorm, momentum=0.9)),
    "batch 2d": (nn.BatchNorm2d, functools.partial(nnx.BatchNorm, momentum=0.9)),
}


class Stack(NamedTuple):
    """`gain` multiplies PyTorch's initial weights, so that signals may fade, hold or grow."""

    family: str
    depth: int
    gain: float = 1.0
    seed: int = 0
    width: int = 16
    activation: str = "gelu"
    norm: str | None = None
    residual: bool = False
    training: bool = False
    input_scale: float = 1.0


def _family(name, deepest, norms=None):
    fields = {
        "depth": st.sampled_from([1, 2, 3, 4, 6, deepest]),
        "gain": st.sampled_from([1.0, 2.5, 0.3]),
        "seed": st.integers(0, 2**16),
    }
    if norms:
        fields |= {
            "width": st.sampled_from([4, 64]),
            "activation": st.sampled_from(list(ACTIVATIONS)),
            "norm": st.sampled_from([None, *norms]),
            "residual": st.booleans(),
            "training": st.booleans(),
            "input_scale": st.sampled_from([1.0, 0.01, 30.0]),
        }
    return st.fixed_dictionaries(fields).map(lambda drawn: Stack(name, **drawn))


def stacks():
    dense = _family("dense", 48, ["layer", "rms", "batch"])
    return dense | _family("conv", 20, ["batch 2d"]) | _family("transformer", 12)


class TorchResidual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class FlaxResidual(nnx.Sequential):
    def __call__(self, x):
        return x + super().__call__(x)


def _blocks(stack):
    width, rngs = stack.width, nnx.Rngs(0)
    if stack.family == "conv":
        layers = [
            (nn.Conv2d(width, width, 3, padding=1), nnx.Conv(width, width, (3, 3), rngs=rngs))
        ]
    else:
        layers = [(nn.Linear(width, width), nnx.Linear(width, width, rngs=rngs))]
    if stack.norm:
        own, theirs = NORMS[stack.norm]
        layers.append((own(width), theirs(width, rngs=rngs)))
    own, theirs = ACTIVATIONS[stack.activation]
    kinds = (TorchResidual, FlaxResidual) if stack.residual else (nn.Sequential, nnx.Sequential)
    sides = zip(*layers, (own(), theirs), strict=True)
    return [kind(*side) for kind, side in zip(kinds, sides, strict=True)]


def models(stack):
    torch.manual_seed(stack.seed)
    if stack.family == "transformer":
        reference = references.Transformer(stack.width, stack.depth)
        port = ports.Transformer("", stack.width, stack.depth, rngs=nnx.Rngs(0))
    else:
        own, theirs = zip(*(_blocks(stack) for _ in range(stack.depth)), strict=True)
        reference, port = nn.Sequential(*own), nnx.Sequential(*theirs)
    for weight in references.uneven(reference, stack.seed).parameters():
        weight.data *= stack.gain if weight.ndim > 1 else 1
    for model in ports.carried_over(reference, port):
        model.train() if stack.training else model.eval()
    return reference, port


def traces(stack):
    reference, port = models(stack)
    if stack.family == "transformer":
        return ports.traces(reference, port, stack.seed)
    shape = (3, stack.width, 8, 8) if stack.family == "conv" else (18, stack.width)
    x = stack.input_scale * ports.floats(*shape, seed=stack.seed)
    channels_last = x.transpose(0, *range(2, x.ndim), 1)
    return torch_ref.trace(reference, x), jax_impl.trace(port, channels_last)
