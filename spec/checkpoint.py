"""A model's weights and a run's state, in PyTorch's names and layouts, and their file."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import pydantic

from spec import storage
from spec.base import Spec
from spec.history import History
from spec.models.base import Model
from spec.optimizers import Names, Optimizer
from spec.recipe import GradScaler, Recipe
from spec.renaming import rename
from spec.schedules import Schedule
from spec.storage import Tensors


class ScheduleState(Spec):
    """How far a schedule has come.

    Attributes:
        step: Optimizer steps so far, or None if nothing counted them.
        schedule: None where PyTorch ran code of the user's own.
        lrs: The rate that PyTorch had set for each parameter, to test the schedule that takes over.
        every: Optimizer steps to one step of PyTorch's scheduler.
    """

    step: pydantic.NonNegativeInt | None
    schedule: Schedule | None = None
    lrs: dict[str, float] = pydantic.Field(default_factory=dict)
    every: pydantic.PositiveInt = 1


class LossScale(Spec):
    """The current loss scale, the good steps in a row since it last changed, and its rules."""

    scale: pydantic.NonNegativeFloat
    growth_tracker: pydantic.NonNegativeInt
    scaler: GradScaler = GradScaler()

    @pydantic.field_validator("scaler")
    @classmethod
    def _forget_start(cls, scaler: GradScaler) -> GradScaler:
        """PyTorch does not save the first scale, and it has no more effect."""
        return scaler.replace(init_scale=GradScaler().init_scale)


class Run(Spec):
    """Which call of `fit` wrote a checkpoint, and how many steps of its next epoch are done."""

    recipe: Recipe
    custom_loss: str | None
    data: str
    epoch_step: pydantic.NonNegativeInt


_DESCRIPTIONS: dict[str, type[Spec]] = {
    "model": Model,
    "optimizer": Optimizer,
    "schedule": ScheduleState,
    "loss_scale": LossScale,
    "run": Run,
}
_BUFFERS = pydantic.TypeAdapter(tuple[str, ...], config={"defer_build": True})
_PARAM_GROUPS = pydantic.TypeAdapter(tuple[tuple[str, ...], ...], config={"defer_build": True})


@dataclasses.dataclass(frozen=True, eq=False)
class Checkpoint:
    """All that is needed to go on training in either framework.

    Attributes:
        weights: Parameters and buffers, as in a `state_dict`. Tied names share one array.
        model: The model's description, if it is one of Lockstep's.
        optimizer: The optimizer's description, with the rates before any schedule.
        optimizer_state: For each parameter that has taken a step, what `torch.optim` keeps.
        schedule, loss_scale: Where the schedule and the scaler stand, if the run has them.
        run, history, best_weights: What `fit` needs to resume.
        buffers: The names in `weights` that are not parameters.
        param_groups: If PyTorch wrote it, the parameters of each of its groups, in its order.
    """

    weights: Tensors
    model: Model | None = None
    optimizer: Optimizer | None = None
    optimizer_state: dict[str, Tensors] = dataclasses.field(default_factory=dict)
    schedule: ScheduleState | None = None
    loss_scale: LossScale | None = None
    run: Run | None = None
    history: History | None = None
    best_weights: Tensors = dataclasses.field(default_factory=dict)
    buffers: tuple[str, ...] = ()
    param_groups: tuple[tuple[str, ...], ...] = ()

    def __repr__(self) -> str:
        known = [
            f"{key}={value}" for key in ("model", "optimizer") if (value := getattr(self, key))
        ]
        return f"Checkpoint({', '.join([f'{len(self.weights)} tensors', *known])})"

    @property
    def step(self) -> int | None:
        """Optimizer steps so far, or None if nothing counted them, as with a bare SGD."""
        if self.history is not None:
            return len(self.history.losses)
        if self.schedule is not None:
            return self.schedule.step
        states = self.optimizer_state.values()
        return max((int(state["step"]) for state in states if "step" in state), default=None)

    def tensor_names(self) -> list[Names]:
        """The names of each distinct tensor."""
        names: dict[int, Names] = {}
        for name, tensor in self.weights.items():
            names[id(tensor)] = (*names.get(id(tensor), ()), name)
        return list(names.values())

    def settings(self) -> dict[Names, Optimizer | None]:
        """The optimizer's settings for each parameter, or None for a frozen one."""
        if self.optimizer is None:
            return {}
        buffers = set(self.buffers)
        parameters = [names for names in self.tensor_names() if names[0] not in buffers]
        return dict(zip(parameters, self.optimizer.assign(parameters), strict=True))

    def renamed(self, mapping: Mapping[str, str]) -> "Checkpoint":
        """For a model with other names: `renamed({"features.0": "conv1"})`.

        The optimizer's groups and state follow. The result is no longer a run for `fit` to resume.
        """
        new = rename(self.weights, mapping)
        optimizer, schedule = self.optimizer, self.schedule
        if optimizer is not None:
            optimizer = optimizer.regrouped(
                {tuple(new[name] for name in names): own for names, own in self.settings().items()}
            )
        if schedule is not None:
            schedule = schedule.replace(lrs={new[name]: lr for name, lr in schedule.lrs.items()})
        return Checkpoint(
            weights={new[name]: tensor for name, tensor in self.weights.items()},
            optimizer=optimizer,
            optimizer_state={new[name]: state for name, state in self.optimizer_state.items()},
            schedule=schedule,
            loss_scale=self.loss_scale,
            buffers=tuple(new[name] for name in self.buffers),
            param_groups=tuple(tuple(new[name] for name in group) for group in self.param_groups),
        )

    def save(self, path: storage.PathLike) -> None:
        """Writes one safetensors file, atomically."""
        fields: dict[str, Any] = {"buffers": self.buffers, "param_groups": self.param_groups}
        fields |= {
            key: value.model_dump(mode="json")
            for key in _DESCRIPTIONS
            if (value := getattr(self, key)) is not None
        }
        tensors = {f"weights/{name}": tensor for name, tensor in self.weights.items()}
        tensors |= {f"best/{name}": tensor for name, tensor in self.best_weights.items()}
        for name, state in self.optimizer_state.items():
            tensors |= {f"optimizer/{key}/{name}": tensor for key, tensor in state.items()}
        if self.history is not None:
            fields["history"] = self.history.json_fields()
            tensors["history/losses"] = self.history.losses
        storage.write(path, "checkpoint", fields, tensors)

    @classmethod
    def load(cls, path: storage.PathLike) -> Self:
        """Reads a file into memory. Nothing in it is run."""
        with storage.reading(path, "checkpoint") as (fields, tensors):
            parts: dict[str, Any] = {
                key: kind.model_validate(fields[key])
                for key, kind in _DESCRIPTIONS.items()
                if key in fields
            }
            parts["buffers"] = _BUFFERS.validate_python(fields["buffers"])
            parts["param_groups"] = _PARAM_GROUPS.validate_python(fields["param_groups"])
            if "history" in fields:
                parts["history"] = History(tensors["history/losses"], **fields["history"])
            state: dict[str, Tensors] = {}
            for key_and_name, tensor in _section(tensors, "optimizer/").items():
                key, name = key_and_name.split("/", 1)
                state.setdefault(name, {})[key] = tensor
            weights, best = _section(tensors, "weights/"), _section(tensors, "best/")
            return cls(weights, optimizer_state=state, best_weights=best, **parts)


def _section(tensors: Tensors, prefix: str) -> Tensors:
    return {
        key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)
    }
