"""Arrays and tables from a hub id, a folder or a file."""

from jax_impl.data.arrays import load
from jax_impl.data.sources import load_table

__all__ = ["load", "load_table"]
