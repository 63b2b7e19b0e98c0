"""A rule for each parameter, joined into one Optax transformation over any pytree."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array
from jaxtyping import Int

import spec
from jax_impl.naming import Naming, guess_naming, leaves_by_path, named_variables
from jax_impl.optim.clipping import clip_gradients
from jax_impl.optim.moments import Values
from jax_impl.optim.rules import reads_layout, rule
from jax_impl.optim.scaling import with_loss_scale
from jax_impl.schedules import learning_rate
from spec.recipe import Clip


class ParameterState(NamedTuple):
    """As in PyTorch, each parameter counts its own steps."""

    step: Int[Array, ""]
    rule: optax.OptState


class TorchState(NamedTuple):
    """The schedule's step, and the state of each parameter that is not frozen, by its path."""

    schedule: optax.ScaleByScheduleState
    parameters: dict[str, ParameterState]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Description:
    """Rides in the state, without arrays, so that `snapshot` knows what it is looking at."""

    optimizer: spec.Optimizer
    schedule: spec.Schedule | None
    namings: tuple[tuple[str, Naming], ...]
    scaler: spec.GradScaler | None


def build_optimizer(
    optimizer: spec.Optimizer,
    schedule: spec.Schedule | None = None,
    *,
    clip: Clip | None = None,
    scaler: spec.GradScaler | None = None,
    model: nnx.Module | None = None,
) -> optax.GradientTransformation:
    """An Optax transformation that takes the steps of the `torch.optim` class.

    A parameter whose gradient is None or absent is skipped, weight decay included.

    Args:
        optimizer: The rule, its settings and its groups.
        schedule: A factor on each group's learning rate.
        clip: Applied first, to the gradients of all the parameters that are not frozen.
        scaler: Expects the gradients of the loss times `loss_scale(state)`.
        model: The module to be trained. Groups then match exactly PyTorch's names, tied ones too.
            Without it they match a leaf's path, with `kernel`, `scale` or `embedding` as `weight`.
    """
    if not isinstance(optimizer, spec.Optimizer):
        raise TypeError(
            f"build_optimizer takes a description such as spec.Adam(), not {optimizer!r}"
        )
    for name, part, kind, example in (
        ("schedule", schedule, spec.Schedule, "spec.ExponentialLR(gamma=0.9)"),
        ("clip", clip, Clip, "spec.ClipNorm(max_norm=1)"),
        ("scaler", scaler, spec.GradScaler, "spec.GradScaler()"),
    ):
        if part is not None and not isinstance(part, kind):
            raise TypeError(f"{name} must be a description such as {example}, not {part!r}")
    namings = {} if model is None else parameter_namings(model)

    def describe(params: optax.Params) -> Description:
        return Description(
            optimizer, schedule, tuple(_namings(leaves_by_path(params), namings).items()), scaler
        )

    steps = torch_steps(optimizer, schedule, clip, namings)
    return optax.chain(
        optax.GradientTransformation(describe, optax.identity().update),
        steps if scaler is None else with_loss_scale(steps, scaler),
    )


def parameter_namings(model: nnx.Module) -> dict[str, Naming]:
    variables = named_variables(model).items()
    return {path: naming for path, (v, naming) in variables if isinstance(v, nnx.Param)}


def assign(optimizer: spec.Optimizer, namings: Mapping[str, Naming]) -> dict[str, spec.Optimizer]:
    """The settings of each parameter that is not frozen, by its path."""
    assigned = optimizer.assign([naming.names for naming in namings.values()])
    return {path: own for path, own in zip(namings, assigned, strict=True) if own is not None}


def torch_steps(
    optimizer: spec.Optimizer,
    schedule: spec.Schedule | None,
    clip: Clip | None,
    known: Mapping[str, Naming],
) -> optax.GradientTransformation:
    """Clips, then applies each parameter's rule at its scheduled rate."""

    def init(params: optax.Params) -> TorchState:
        leaves = {path: jnp.asarray(leaf) for path, leaf in leaves_by_path(params).items()}
        namings = _namings(leaves, known)
        states = {}
        for path, own in assign(optimizer, namings).items():
            if path in leaves:
                p = _view(own, namings[path]).to_torch(leaves[path])
                own.check_parameter(namings[path].names[0], p.shape)
                zero = jnp.zeros((), _scalar_dtype(p))
                states[path] = ParameterState(
                    jnp.zeros((), jnp.int32), rule(own, zero, zero).init(p)
                )
        return TorchState(optax.ScaleByScheduleState(jnp.zeros((), jnp.int32)), states)

    def update(
        gradients: optax.Updates, state: TorchState, params: optax.Params | None = None
    ) -> tuple[optax.Updates, TorchState]:
        template = gradients if params is None else params
        leaves = leaves_by_path(template)
        namings = _namings(leaves | state.parameters, known)
        given = leaves_by_path(gradients)
        if strays := given.keys() - leaves.keys():
            raise ValueError(f"there are gradients for {sorted(strays)}, which are not parameters")
        settings = assign(optimizer, namings)
        given = clip_gradients(
            clip, {path: jnp.asarray(g) for path, g in given.items() if path in settings}
        )
        updates, states = {}, dict(state.parameters)
        for path, g in given.items():
            own, p = settings[path], None if params is None else jnp.asarray(leaves[path])
            _check_gradient(path, g, g if p is None else p)
            lr = learning_rate(schedule, own.lr, state.schedule.count)
            updates[path], states[path] = _step(own, namings[path], lr, g, states[path], p)
        in_order = [
            updates[path] if path in updates else jnp.zeros_like(p) for path, p in leaves.items()
        ]
        schedule_state = optax.ScaleByScheduleState(optax.safe_increment(state.schedule.count))
        return jax.tree.unflatten(jax.tree.structure(template), in_order), TorchState(
            schedule_state, states
        )

    return optax.GradientTransformation(init, update)


def _check_gradient(path: str, g: Array, p: Array) -> None:
    if not jnp.issubdtype(p.dtype, jnp.floating):
        raise ValueError(f"only real floats can be trained, but {path!r} is {p.dtype}")
    if g.shape != p.shape:
        raise ValueError(f"{path!r} has shape {p.shape}, but its gradient {g.shape}")


def _step(
    own: spec.Optimizer,
    naming: Naming,
    lr: Array,
    g: Values,
    state: ParameterState,
    p: Values | None,
) -> tuple[Values, ParameterState]:
    if p is None and isinstance(own, spec.ASGD | spec.Adafactor):
        raise ValueError(
            f"{type(own).__name__} reads the parameters: call update(grads, state, params)"
        )
    view, step, scalar = _view(own, naming), optax.safe_increment(state.step), _scalar_dtype(g)
    update, stepped = rule(own, lr.astype(scalar), step.astype(scalar)).update(
        view.to_torch(g), state.rule, None if p is None else view.to_torch(p)
    )
    stepped = optax.tree.cast_like(stepped, state.rule)
    return view.from_torch(update).astype(g.dtype), ParameterState(step, stepped)


def _namings(leaves: Mapping[str, Any], known: Mapping[str, Naming]) -> dict[str, Naming]:
    return {path: guess_naming(path) for path in leaves if path not in known} | dict(known)


def _view(own: spec.Optimizer, naming: Naming) -> Naming:
    """The layout that a rule works in: Flax's own, unless it tells rows from columns."""
    return naming._replace(is_kernel=naming.is_kernel and reads_layout(own))


def _scalar_dtype(like: Values) -> Any:
    return jnp.float64 if like.dtype == jnp.float64 else jnp.float32
