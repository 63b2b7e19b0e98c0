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
from spec.recipe import Recipe
from spec.renaming import rename
from spec.schedules import Schedule
from spec.storage import Tensors


class ScheduleState(Spec):
    """How far a schedule has come.

    A PyTorch scheduler can be any code, so its `schedule` is unknown. The current rate of each
    parameter is kept in `lrs` instead, to test the schedule that takes over.
    """

    step: pydantic.NonNegativeInt | None
    schedule: Schedule | None = None
    lrs: dict[str, float] = pydantic.Field(default_factory=dict)


class LossScale(Spec):
    """The current loss scale, and the good steps in a row since it last changed."""

    scale: pydantic.NonNegativeFloat
    growth_tracker: pydantic.NonNegativeInt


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


@dataclasses.dataclass(frozen=True, eq=False)
class Checkpoint:
    """All that is needed to go on training in either framework.

    Attributes:
        weights: Parameters and buffers, as in a `state_dict`. Tied names share one array.
        model: The model's description, if it is one of Lockstep's.
        optimizer: The optimizer's description, with the rates before any schedule.
        optimizer_state: For each parameter that has taken a step, what `torch.optim` keeps.
        run, history, best_weights: What `fit` needs to resume.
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

    def __repr__(self) -> str:
        known = [
            f"{key}={value}" for key in ("model", "optimizer") if (value := getattr(self, key))
        ]
        return f"Checkpoint({', '.join([f'{len(self.weights)} tensors', *known])})"

    def tensor_names(self) -> list[Names]:
        """The names of each distinct tensor."""
        names: dict[int, Names] = {}
        for name, tensor in self.weights.items():
            names[id(tensor)] = (*names.get(id(tensor), ()), name)
        return list(names.values())

    def renamed(self, mapping: Mapping[str, str]) -> "Checkpoint":
        """For a model with other names: `renamed({"features.0": "conv1"})`.

        The optimizer's groups and state follow. The result is no longer a run for `fit` to resume.
        """
        new = rename(self.weights, mapping)
        optimizer, schedule = self.optimizer, self.schedule
        if optimizer is not None:
            old_names = self.tensor_names()
            new_names = [tuple(new[name] for name in names) for names in old_names]
            optimizer = optimizer.regrouped(
                dict(zip(new_names, optimizer.assign(old_names), strict=True))
            )
        if schedule is not None:
            schedule = schedule.replace(lrs={new[name]: lr for name, lr in schedule.lrs.items()})
        return Checkpoint(
            weights={new[name]: tensor for name, tensor in self.weights.items()},
            optimizer=optimizer,
            optimizer_state={new[name]: state for name, state in self.optimizer_state.items()},
            schedule=schedule,
            loss_scale=self.loss_scale,
        )

    def save(self, path: storage.PathLike) -> None:
        """Writes one safetensors file, atomically."""
        fields = {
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
        with storage.reading(path, "checkpoint") as (fields, tensors):
            parts: dict[str, Any] = {
                key: kind.model_validate(fields[key])
                for key, kind in _DESCRIPTIONS.items()
                if key in fields
            }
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
