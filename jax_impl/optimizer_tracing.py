"""`trace_optimizer`: the steps of any Optax transformation on fixed gradients."""

import jax
import numpy as np
import optax
from flax import nnx

from jax_impl.naming import Naming, leaves_by_path
from jax_impl.optim.build import parameter_namings
from spec.parity.updates import PARAMETERS, STEPS, OptimizerTrace, Probe


def trace_optimizer(
    transformation: optax.GradientTransformation,
    *,
    model: nnx.Module | None = None,
    steps: int = STEPS,
) -> OptimizerTrace:
    """Records a transformation's updates in float64, to compare with a `torch.optim` optimizer's.

    Args:
        transformation: Any Optax transformation, with its schedule and its clipping.
        model: Gives the parameters their paths, which masks need. It is left as it was.
        steps: How many to take. A schedule is compared only that far.
    """
    if not isinstance(transformation, optax.GradientTransformation):
        raise TypeError(f"an Optax transformation is needed, not {type(transformation).__name__}")
    if model is None:
        [(names, shape)] = PARAMETERS.items()
        tree: optax.Params = {"kernel": np.zeros(shape[::-1])}
        namings = {"kernel": Naming(names, is_kernel=True)}
    else:
        tree, namings = nnx.as_pure(nnx.state(model, nnx.Param)), parameter_namings(model)
    starts, gradients = [], []
    for path, leaf in leaves_by_path(tree).items():
        naming = namings[path]
        probe = Probe.of(
            min(naming.names), naming.to_torch(np.broadcast_to(0, leaf.shape)).shape, steps
        )
        starts.append(naming.from_torch(probe.start))
        gradients.append(np.stack([naming.from_torch(step) for step in probe.gradients]))

    def step(carried: tuple, gradient: optax.Updates) -> tuple[tuple, optax.Updates]:
        params, state = carried
        updates, stepped = transformation.update(gradient, state, params)
        return (optax.apply_updates(params, updates), optax.tree.cast_like(stepped, state)), updates

    @jax.jit
    def run(params: optax.Params, gradients: optax.Updates) -> optax.Updates:
        return jax.lax.scan(step, (params, transformation.init(params)), gradients)[1]

    with jax.enable_x64():
        structure = jax.tree.structure(tree)
        updates = run(*(jax.tree.unflatten(structure, leaves) for leaves in (starts, gradients)))
    return OptimizerTrace(
        {
            min(namings[path].names): np.stack(
                [namings[path].to_torch(u) for u in np.asarray(all_steps)]
            )
            for path, all_steps in leaves_by_path(updates).items()
        }
    )
