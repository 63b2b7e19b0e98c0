"""NNX layers with PyTorch's defaults, initial weights and edge cases.

Each subclasses the stock layer and keeps its arguments and its layout, with channels last.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int, UInt32

from jax_impl.precision import full_precision, is_traced, require_dtype
from spec.arrays import check_indices


def _defaults(fan_in: int, options: dict[str, Any]) -> dict[str, Any]:
    """The options, with PyTorch's U(±1 / sqrt(fan_in)) for any initializer not among them."""
    require_dtype(options.get("param_dtype", jnp.float32))

    def init(key: Array, shape: Sequence[int], dtype: DTypeLike) -> Float[Array, "..."]:
        return jax.random.uniform(key, shape, dtype, -(fan_in**-0.5), fan_in**-0.5)

    return {"kernel_init": init, "bias_init": init} | options


class Linear(nnx.Linear):
    """`torch.nn.Linear`."""

    def __init__(
        self, in_features: int, out_features: int, *, rngs: nnx.Rngs, **options: Any
    ) -> None:
        super().__init__(in_features, out_features, rngs=rngs, **_defaults(in_features, options))

    def __call__(
        self, inputs: Float[Array, "*batch in"], out_sharding: Any = None
    ) -> Float[Array, "*batch out"]:
        with full_precision():
            if inputs.ndim <= 2 or out_sharding is not None:
                return super().__call__(inputs, out_sharding)
            # With several batch axes, XLA on a CPU transposes a copy for the kernel's gradient.
            rows = inputs.reshape(math.prod(inputs.shape[:-1]), inputs.shape[-1])
            return super().__call__(rows).reshape(*inputs.shape[:-1], self.out_features)


class Conv(nnx.Conv):
    """`torch.nn.Conv1d`, `2d` or `3d`, by the length of `kernel_size`. It pads only if asked."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        kernel_size: Sequence[int],
        *,
        padding: Any = 0,
        rngs: nnx.Rngs,
        **options: Any,
    ) -> None:
        fan_in = in_features // options.get("feature_group_count", 1) * int(np.prod(kernel_size))
        options = _defaults(fan_in, options)
        super().__init__(
            in_features, out_features, kernel_size, padding=padding, rngs=rngs, **options
        )

    def __call__(
        self, inputs: Float[Array, "batch *space in"], out_sharding: Any = None
    ) -> Float[Array, "batch *strided out"]:
        with full_precision():
            return super().__call__(inputs, out_sharding)


class Embedding(nnx.Embed):
    """`torch.nn.Embedding`. An id out of range raises, or gives NaN under `jit`; it never wraps."""

    def __init__(
        self,
        num_embeddings: int,
        features: int,
        *,
        padding_idx: int | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        require_dtype(jnp.dtype(param_dtype))
        init = nnx.initializers.normal(stddev=1.0)
        super().__init__(
            num_embeddings, features, param_dtype=param_dtype, embedding_init=init, rngs=rngs
        )
        self.padding_idx = None if padding_idx is None else range(num_embeddings)[padding_idx]
        if self.padding_idx is not None:
            self.embedding[self.padding_idx] = 0

    def __call__(self, ids: Int[Array, "*batch"]) -> Float[Array, "*batch features"]:  # type: ignore[override]
        if not is_traced(ids):
            check_indices("ids", np.asarray(ids), self.num_embeddings)
        ids = jnp.asarray(ids)
        vectors = self.embedding[...].at[ids].get(mode="fill", wrap_negative_indices=False)
        if self.padding_idx is None:
            return vectors
        is_padding = (ids == self.padding_idx)[..., None]
        return jnp.where(is_padding, jax.lax.stop_gradient(vectors), vectors)


class LayerNorm(nnx.LayerNorm):
    """`torch.nn.LayerNorm` over the last axis, with a variance that survives a large mean."""

    def __init__(
        self, num_features: int, *, epsilon: float = 1e-5, rngs: nnx.Rngs, **options: Any
    ) -> None:
        require_dtype(options.get("param_dtype", jnp.float32))
        super().__init__(
            num_features, epsilon=epsilon, use_fast_variance=False, rngs=rngs, **options
        )


class BatchNorm(nnx.BatchNorm):
    """`torch.nn.BatchNorm1d`, `2d` or `3d`, whose running variance is the unbiased one.

    `momentum` is PyTorch's: the weight of the new batch, not of the running value.
    """

    def __init__(
        self,
        num_features: int,
        *,
        momentum: float = 0.1,
        epsilon: float = 1e-5,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        require_dtype(jnp.dtype(param_dtype))
        super().__init__(
            num_features, momentum=1 - momentum, epsilon=epsilon, param_dtype=param_dtype, rngs=rngs
        )
        self.mean = nnx.BatchStat(jnp.zeros(num_features, param_dtype))
        self.var = nnx.BatchStat(jnp.ones(num_features, param_dtype))
        self.num_batches_tracked = nnx.BatchStat(jnp.zeros((), int))

    def __call__(  # type: ignore[override]
        self, x: Float[Array, "*batch features"], use_running_average: bool | None = None
    ) -> Float[Array, "*batch features"]:
        if self.use_running_average if use_running_average is None else use_running_average:
            return super().__call__(x, use_running_average=True)
        count = math.prod(x.shape[:-1])
        if count < 2:
            raise ValueError(
                f"BatchNorm needs over one value a channel to train, but got {x.shape}"
            )
        kept = self.momentum * self.var[...]
        output = super().__call__(x, use_running_average=False)
        biased = jnp.var(jax.lax.stop_gradient(x).reshape(count, -1), 0, kept.dtype)
        self.var[...] = kept + (1 - self.momentum) * count / (count - 1) * biased
        self.num_batches_tracked[...] += 1
        return output


class Dropout(nnx.Dropout):
    """`torch.nn.Dropout`: a draw for each element, from the `dropout` stream of `rngs`."""

    def __init__(self, rate: float = 0.5, *, rngs: nnx.Rngs) -> None:
        if not 0 <= rate <= 1:
            raise ValueError(f"the dropout rate must be from 0 to 1, not {rate}")
        super().__init__(rate, rngs=rngs if 0 < rate < 1 else None)

    def __call__(  # type: ignore[override]
        self, x: Float[Array, "*shape"], *, deterministic: bool | None = None
    ) -> Float[Array, "*shape"]:
        if deterministic is None:
            deterministic = self.deterministic
        if deterministic or self.rngs is None:
            return super().__call__(x, deterministic=deterministic)
        return jnp.where(keep_mask(self.rngs, self.rate, x.shape), x * (1 / (1 - self.rate)), 0)


def keep_mask(stream: nnx.RngStream, rate: float, shape: Sequence[int]) -> Bool[Array, "*shape"]:
    """Which elements survive, each with probability `1 - rate`. Moves the stream on.

    On a CPU, `jax.random` runs as a separate loop that can cost as much as the layer before it.
    A keyed hash of each element's position fuses into its neighbours instead.
    """
    key, count = jax.random.key_data(stream.key[...]), stream.count[...]
    stream.count[...] += 1
    return _kept(key, count, rate, tuple(shape))


# Under `jit`, so that a deep model traces it once for each shape.
@functools.partial(jax.jit, static_argnums=(2, 3))
def _kept(
    key: UInt32[Array, " words"], count: UInt32[Array, ""], rate: float, shape: tuple[int, ...]
) -> Bool[Array, "*shape"]:
    first = _hash(key[0] ^ _hash(key[-1] + count))
    second = _hash(key[-1] ^ _hash(first))
    position = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    return _hash(_hash(position + first) ^ second) >= np.uint32(int(rate * 2**32))


def _hash(x: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """MurmurHash3's finalizer, in which each input bit flips each output bit half the time."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
