"""`fit` and `predict`: the shared loop, driving compiled runs of many steps."""

from jax_impl.train.fit import fit
from jax_impl.train.predict import predict

__all__ = ["fit", "predict"]
