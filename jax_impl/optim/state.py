"""The state of our optimizers, read into a checkpoint's terms and loaded from them."""

import functools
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
from spec.matching import Match, loss_scale_problems, rate_problems, schedule_problems, summarized
from spec.messages import bullets
from spec.storage import Tensors


def description_of(state: optax.OptState) -> Description:
    """What `build_optimizer` was given. State that PyTorch has no place for is refused."""
    descriptions, ours = find(state, Description), find(state, TorchState)
    if len(descriptions) != 1:
        raise ValueError(
            "the optimizer's state cannot be carried over: "
            "its transformation must hold exactly one from jax_impl.build_optimizer"
        )
    carried = {id(leaf) for leaf in jax.tree.leaves((ours, find(state, LossScaleState)))}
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
    if problems := list(_parameter_problems(settings, description, namings)):
        raise ValueError(bullets("the optimizer's state cannot be carried over", problems))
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
    # Its patterns may mean something else to PyTorch, and they do not say what `wrt` left out.
    if dict(description.namings) != namings or settings != assign(optimizer, namings):
        optimizer = optimizer.regrouped(
            {naming.names: settings.get(path) for path, naming in namings.items()}
        )
    return {
        "optimizer": optimizer,
        "optimizer_state": states,
        "schedule": schedule and ScheduleState(step=int(ours.schedule.count), schedule=schedule),
        "loss_scale": _loss_scale(state, description),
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
    yield from _parameter_problems(settings, description, namings)
    now = {namings[path].names: own for path, own in settings.items() if path in namings}
    yield from summarized(
        (
            names,
            f"{found.settings.get(names, 'not trained')} before, but "
            f"{now.get(names, 'not trained')} now; use build_optimizer(checkpoint.optimizer, "
            "model=model), over the same parameters",
        )
        for names in found.settings | now
        if found.settings.get(names) != now.get(names)
    )
    yield from _schedule_problems(checkpoint, found, description.schedule)
    scale = _loss_scale(state, description)
    yield from loss_scale_problems(checkpoint, has_scaler=scale is not None)
    if scale and checkpoint.loss_scale and scale.scaler != checkpoint.loss_scale.scaler:
        yield f"its scaler is {checkpoint.loss_scale.scaler}, not {scale.scaler}"


def _schedule_problems(
    checkpoint: spec.Checkpoint, found: Match, schedule: spec.Schedule | None
) -> Iterator[str]:
    saved = checkpoint.schedule
    if schedule is None:
        if saved and saved.schedule:
            yield f"it follows {saved.schedule}, but the optimizer none; pass it to build_optimizer"
        elif saved:
            yield (
                "it follows a schedule that it cannot describe, but the optimizer none; pass the "
                "scheduler to torch_ref.snapshot, or name the schedule to build_optimizer"
            )
        return
    yield from (misfits := list(schedule_problems(checkpoint, schedule)))
    if not misfits and saved and (step := saved.step) is not None:
        rate = functools.cache(lambda lr: float(learning_rate(schedule, lr, jnp.asarray(step))))
        lrs = {names: lr for names, lr in found.lrs.items() if names in found.settings}
        yield from rate_problems(found, lrs, lambda names: rate(found.settings[names].lr), step)


def _parameter_problems(
    settings: Mapping[str, spec.Optimizer], description: Description, namings: Mapping[str, Naming]
) -> Iterator[str]:
    """Where the transformation took the model for something that it is not."""
    assumed = dict(description.namings)
    for path, own in settings.items():
        if path not in namings:
            yield f"the optimizer trains {path!r}, which is not an nnx.Param of the model"
        elif reads_layout(own) and assumed[path].is_kernel != namings[path].is_kernel:
            yield f"the optimizer guessed the layout of {path!r} wrongly; build it with model="


def _loss_scale(state: optax.OptState, description: Description) -> LossScale | None:
    if description.scaler is None:
        return None
    ((scale, good_steps, _),) = find(state, LossScaleState)
    return LossScale(scale=float(scale), growth_tracker=int(good_steps), scaler=description.scaler)


def loaded(
    checkpoint: spec.Checkpoint,
    found: Match,
    fresh: optax.OptState,
    description: Description,
    namings: Mapping[str, Naming],
) -> optax.OptState:
    """A fresh state, with NumPy views of the checkpoint in place of all that it holds."""
    (start,) = find(fresh, TorchState)
    parameters = dict(start.parameters)
    for path, own in _settings(description, start).items():
        if saved := found.state.get(namings[path].names):
            parameters[path] = _parameter_state(
                saved, parameters[path], _layout(own, namings[path])
            )
    step = checkpoint.schedule.step if checkpoint.schedule else 0
    ours: Any = TorchState(optax.ScaleByScheduleState(np.asarray(step)), parameters)
    if scale := checkpoint.loss_scale:
        ours = LossScaleState(
            jnp.asarray(scale.scale, jnp.float32), jnp.asarray(scale.growth_tracker), ours
        )

    def is_ours(node: Any) -> bool:
        return isinstance(node, TorchState | LossScaleState)

    return jax.tree.map(lambda node: ours if is_ours(node) else node, fresh, is_leaf=is_ours)


def _parameter_state(saved: Tensors, fresh: ParameterState, naming: Naming) -> ParameterState:
    rule_state = jax.tree.map_with_path(
        lambda field, _: naming.from_torch(saved[_torch_name(field)]), fresh.rule
    )
    # SGD and Muon count no steps in PyTorch, and only need to know that the first is over.
    step: Any = saved.get("step", np.asarray(1))
    return ParameterState(step, rule_state)


def _layout(own: spec.Optimizer, naming: Naming) -> Naming:
    """How the parameter's state relates to PyTorch's."""
    return naming._replace(is_kernel=naming.is_kernel and not reads_layout(own))


def _settings(description: Description, state: TorchState) -> dict[str, spec.Optimizer]:
    assigned = assign(description.optimizer, dict(description.namings))
    return {path: own for path, own in assigned.items() if path in state.parameters}


def _torch_name(field: tuple[Any, ...]) -> str:
    return TORCH_STATE_NAMES.get(field[-1].name, field[-1].name)
