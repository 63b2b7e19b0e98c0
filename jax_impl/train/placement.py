"""Where arrays live: on the default device, or over a mesh with each batch's rows split."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec


@dataclasses.dataclass(frozen=True)
class Placement:
    """Data parallelism: weights are repeated on every device, and XLA adds the communication."""

    mesh: Mesh | None

    @classmethod
    def over(cls, mesh: Mesh | None) -> "Placement":
        """Uses all the mesh's devices, whatever its axes."""
        if mesh is not None and not isinstance(mesh, Mesh):
            raise TypeError(f"mesh must be a jax.sharding.Mesh, not {type(mesh).__name__}")
        return cls(None if mesh is None else Mesh(mesh.devices.ravel(), ("rows",)))

    @property
    def devices(self) -> int:
        return 1 if self.mesh is None else self.mesh.size

    @property
    def leads(self) -> bool:
        return not self._spans_processes or jax.process_index() == 0

    @property
    def _spans_processes(self) -> bool:
        return self.mesh is not None and len(self.mesh.local_devices) < self.mesh.size

    def agree(self, number: int) -> int:
        """The leading process's `number`."""
        if not self._spans_processes:
            return number
        return int(multihost_utils.broadcast_one_to_all(np.int32(number)))

    def put(self, tree: Any, rows_axis: int | None = None) -> Any:
        """Onto the devices, split along `rows_axis` where that divides evenly, else repeated."""
        if self.mesh is None:
            return tree

        def put_one(array: Any) -> jax.Array:
            if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
                return jax.random.wrap_key_data(
                    put_one(jax.random.key_data(array)), impl=jax.random.key_impl(array)
                )
            even = rows_axis is not None and array.shape[rows_axis] % self.devices == 0
            sharding = self._sharding(rows_axis if even else None)
            return jax.make_array_from_callback(
                array.shape, sharding, np.asarray(array).__getitem__
            )

        return jax.tree.map(put_one, tree)

    def local(self, tree: Any) -> Any:
        """This process's copy of arrays that every device holds."""
        if self.mesh is None:
            return tree
        return jax.tree.map(lambda array: array.addressable_data(0), tree)

    def constrain(self, tree: Any, rows_axis: int | None) -> Any:
        """Inside a compiled function: splits along `rows_axis`, evenly or not, or repeats."""
        if self.mesh is None:
            return tree
        return jax.lax.with_sharding_constraint(tree, self._sharding(rows_axis))

    def _sharding(self, rows_axis: int | None) -> NamedSharding:
        assert self.mesh is not None
        axes = () if rows_axis is None else (*[None] * rows_axis, "rows")
        return NamedSharding(self.mesh, PartitionSpec(*axes))
