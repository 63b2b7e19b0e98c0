"""Gradient clipping, as `torch.nn.utils` does it."""

from typing import Any

import jax
import jax.numpy as jnp

import spec
from spec.recipe import Clip


def clip_gradients(clip: Clip | None, gradients: Any) -> Any:
    """Clips a pytree of gradients as one."""
    if clip is None:
        return gradients
    if isinstance(clip, spec.ClipValue):
        return jax.tree.map(lambda g: jnp.clip(g, -clip.clip_value, clip.clip_value), gradients)
    # A square overflows float16 at 256.
    wide = [g.astype(jnp.float32) if g.itemsize < 4 else g for g in jax.tree.leaves(gradients)]
    norm = jnp.sqrt(sum(jnp.square(g).sum() for g in wide))
    factor = jnp.minimum(1, clip.max_norm / (norm + 1e-6))
    return jax.tree.map(lambda g: g * factor.astype(g.dtype), gradients)
