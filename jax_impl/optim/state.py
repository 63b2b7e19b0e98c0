"""The state of our optimizers, read into a checkpoint's terms and loaded from them."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import spec
from jax_impl.naming import Naming
from jax_impl.optim.build import Description, ParameterState, TorchState, assign
from jax_impl.optim.rules import TORCH_STATE_NAMES, reads_layout
from jax_impl.optim.scaling import LossScaleState, find
from jax_impl.schedules import learning_rate
from spec.checkpoint import LossScale, ScheduleState
from spec.matching import Match
from spec.parity.tolerances import Tolerance, gap
from spec.storage import Tensors


def description_of(state: optax.OptState) -> Description:
    """What `build_optimizer` was given. State that PyTorch has no place for is refused."""
    descriptions, ours = find(state, Description), find(state, TorchState)
    if len(descriptions) != 1:
        raise ValueError(
            "the optimizer's state cannot be carried over: "
            "its transformation must hold exactly one from jax_impl.build_optimizer"
        )
    scales = [(node.scale, node.growth_tracker) for node in find(state, LossScaleState)]
    carried = {id(leaf) for leaf in jax.tree.leaves((ours, scales))}
    for path, leaf in jax.tree.leaves_with_path(state):
        if id(leaf) not in carried:
            raise ValueError(
                f"opt_state{jax.tree_util.keystr(path)} cannot be carried over: "
                "it belongs to a transformation that torch.optim does not have"
            )
    return descriptions[0]


def read(
    state: optax.OptState, description: Description, namings: Mapping[str, Naming]
) -> dict[str, Any]:
    """The optimizer's fields of a `Checkpoint`. `namings` are the model's own, by path."""
    (ours,) = find(state, TorchState)
    settings = _settings(description, ours)
    states: dict[str, Tensors] = {}
    for path, own in settings.items():
        step, rule_state = ours.parameters[path]
        layout = _layout(own, namings[path])
        tensors = {
            _torch_name(field): np.array(layout.to_torch(np.asarray(leaf)), order="C")
            for field, leaf in jax.tree.leaves_with_path(rule_state)
        }
        if "step" in own.state_shapes(()):
            tensors["step"] = np.array(step, np.float32)
        if tensors and int(step):
            states[layout.names[0]] = tensors
    optimizer, schedule = description.optimizer, description.schedule
    if dict(description.namings) != namings:  # its patterns may mean something else to PyTorch
        optimizer = optimizer.regrouped(
            {naming.names: settings.get(path) for path, naming in namings.items()}
        )
    scales = [
        LossScale(scale=float(node.scale), growth_tracker=int(node.growth_tracker))
        for node in find(state, LossScaleState)
    ]
    return {
        "optimizer": optimizer,
        "optimizer_state": states,
        "schedule": schedule and ScheduleState(step=int(ours.schedule.count), schedule=schedule),
        "loss_scale": next(iter(scales), None),
    }


def problems(
    checkpoint: spec.Checkpoint,
    found: Match,
    state: optax.OptState,
    description: Description,
    namings: Mapping[str, Naming],
) -> Iterator[str]:
    """How the transformation differs from the checkpoint's. Loading cannot change a closure."""
    settings = _settings(description, *find(state, TorchState))
    saved, schedule = checkpoint.schedule, description.schedule
    if saved is not None and saved.step is None:
        yield "its schedule's step is unknown; pass the scheduler to torch_ref.snapshot"
    elif saved is not None and saved.schedule not in (None, schedule):
        yield f"its schedule is {saved.schedule}, but the optimizer's is {schedule}"
    for path, (names, _) in namings.items():
        own, wanted = settings.get(path), found.settings[names]
        if own != wanted:
            yield (
                f"{names[0]!r} was {wanted or 'frozen'}, but is now {own or 'frozen'}; "
                "use build_optimizer(checkpoint.optimizer)"
            )
        elif own and saved and saved.step is not None and names in found.lrs:
            lr = float(learning_rate(schedule, own.lr, jnp.asarray(saved.step)))
            if gap(found.lrs[names], lr, own.lr * Tolerance.FLOAT32) > Tolerance.FLOAT32:
                yield (
                    f"a scheduler had set the rate of {names[0]!r} to {found.lrs[names]:.6g} at "
                    f"step {saved.step}, but the optimizer's schedule ({schedule}) gives {lr:.6g}"
                )


def loaded(
    checkpoint: spec.Checkpoint,
    found: Match,
    fresh: optax.OptState,
    description: Description,
    namings: Mapping[str, Naming],
) -> optax.OptState:
    """A freshly initialized state, with the values that the checkpoint holds put in."""
    (start,) = find(fresh, TorchState)
    parameters = dict(start.parameters)
    for path, own in _settings(description, start).items():
        if saved := found.state.get(namings[path].names):
            parameters[path] = _parameter_state(
                saved, parameters[path], _layout(own, namings[path])
            )
    step = (checkpoint.schedule and checkpoint.schedule.step) or 0
    ours = TorchState(optax.ScaleByScheduleState(jax.device_put(np.int32(step))), parameters)

    def replace(node: Any) -> Any:
        if isinstance(node, LossScaleState):
            node = node._replace(inner=ours)
            if scale := checkpoint.loss_scale:
                saved = jax.device_put((np.float32(scale.scale), np.int32(scale.growth_tracker)))
                return LossScaleState(*saved, ours)
        return ours if isinstance(node, TorchState) else node

    return jax.tree.map(
        replace, fresh, is_leaf=lambda node: isinstance(node, TorchState | LossScaleState)
    )


def _parameter_state(saved: Tensors, fresh: ParameterState, naming: Naming) -> ParameterState:
    rule_state = jax.tree.map_with_path(
        lambda field, leaf: np.array(
            naming.from_torch(saved[_torch_name(field)]), leaf.dtype, order="C"
        ),
        fresh.rule,
    )
    # SGD and Muon count no steps in PyTorch, and only need to know that the first is over.
    return jax.device_put(ParameterState(np.asarray(saved.get("step", 1), np.int32), rule_state))


def _layout(own: spec.Optimizer, naming: Naming) -> Naming:
    """How the parameter's state relates to PyTorch's."""
    return naming._replace(is_kernel=naming.is_kernel and not reads_layout(own))


def _settings(description: Description, state: TorchState) -> dict[str, spec.Optimizer]:
    assigned = assign(description.optimizer, dict(description.namings))
    return {path: own for path, own in assigned.items() if path in state.parameters}


def _torch_name(field: tuple[Any, ...]) -> str:
    return TORCH_STATE_NAMES.get(field[-1].name, field[-1].name)
