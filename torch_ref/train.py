"""`fit` and `predict`: the shared loop, driving a plain PyTorch training step."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Shaped
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler

import spec
from spec.arrays import Inputs, Rows
from spec.checkpoint import ScheduleState
from spec.initializers import Shape
from spec.models.base import config_of, read_inputs
from spec.storage import PathLike
from spec.training.batches import Steps
from spec.training.engine import Engine
from spec.training.loop import Callback, Loop
from spec.training.prediction import for_loss, in_batches, shape_for_loss, without_padding
from torch_ref import losses
from torch_ref.gradients import accumulate_gradients, forward
from torch_ref.losses import LossFunction
from torch_ref.optim import build_optimizer, clip_gradients
from torch_ref.optimizer_state import describe
from torch_ref.schedules import learning_rate
from torch_ref.state import restore, snapshot
from torch_ref.tensors import from_numpy, named_parameters, numpy_dtype, to_numpy


def fit(
    model: nn.Module,
    recipe: spec.Recipe,
    train: Any,
    valid: Any = None,
    checkpoint: PathLike | None = None,
    *,
    loss: LossFunction | None = None,
    optimizer: torch.optim.Optimizer | None = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> spec.History:
    """Trains the model in place. See `jax_impl.fit`, which takes the same steps."""
    engine = TorchEngine(model, recipe, loss, optimizer)
    return Loop(engine, train, valid, checkpoint).run(callback, progress)


def predict(
    model: nn.Module, inputs: Any, *, batch_size: int | None = None, progress: bool = True
) -> Rows:
    """The model's output for each row, with dropout off."""
    arrays = read_inputs(inputs, config_of(model), _dtype(model))
    return without_padding(_outputs(model, arrays, batch_size, progress), config_of(model), arrays)


class TorchEngine(Engine):
    def __init__(
        self,
        model: nn.Module,
        recipe: spec.Recipe,
        loss: LossFunction | None,
        optimizer: torch.optim.Optimizer | None,
    ) -> None:
        super().__init__(model, recipe, loss, optimizer, _dtype(model))
        self._loss = self.loss or self.custom_loss
        self._unscheduled = None
        if optimizer is None:
            assert recipe.optimizer is not None
            optimizer = build_optimizer(recipe.optimizer, model)
            self._unscheduled = describe(optimizer, named_parameters(model))
        self._optimizer = optimizer
        self._lrs = [group["lr"] for group in optimizer.param_groups]
        self._device = next(model.parameters()).device
        scaling = recipe.loss_scaling
        self._scaler = GradScaler(self._device.type, **dict(scaling or {}), enabled=bool(scaling))
        self._stateful: list[Any] = [model, optimizer, self._scaler]
        self._step = 0

    def row_shape(self, inputs: Inputs) -> Shape:
        row = _outputs(self.model, inputs.probe()).shape[1:]
        return shape_for_loss(row, self.config, self.loss)

    def run(self, steps: Steps) -> Float[np.ndarray, " steps"]:
        values = np.empty(len(steps.rows), self.dtype)
        gpus = [self._device] if self._device.type == "cuda" else []
        generators = [
            torch.default_generator,
            *(torch.cuda.default_generators[g.index] for g in gpus),
        ]
        with _mode(self.model, training=True), torch.random.fork_rng(gpus), torch.enable_grad():
            for index in range(len(values)):
                self._step = steps.first + index
                for generator in generators:
                    # The CPU's generator reads only 32 bits. An odd factor keeps seeds far apart.
                    generator.manual_seed((self.recipe.seed * 0x9E3779B1 + self._step) % 2**32)
                batches = [
                    (_as_tensors(self.model, inputs, self._device), self._tensor(targets))
                    for inputs, targets in steps.batches(index)
                ]
                values[index] = self._take_step(batches)
        self._step = steps.first + len(values)
        self.model.zero_grad()
        return values

    def _take_step(self, batches: list[tuple[Inputs, Tensor]]) -> float:
        recipe, optimizer, scaler = self.recipe, self._optimizer, self._scaler
        if recipe.schedule is not None:
            for group, lr in zip(optimizer.param_groups, self._lrs, strict=True):
                group["lr"] = learning_rate(recipe.schedule, lr, self._step)
        self.model.zero_grad()
        scale = (
            scaler.scale(torch.ones((), device=self._device)).item() if scaler.is_enabled() else 1
        )
        loss = accumulate_gradients(
            self.model, self._loss, batches, precision=recipe.precision, scale=scale
        )
        if recipe.clip is not None:
            scaler.unscale_(optimizer)
            clip_gradients(recipe.clip, optimizer)
        scaler.step(optimizer)
        scaler.update()
        return loss.item()

    def evaluate(self, inputs: Inputs, targets: Rows) -> tuple[Rows, float, float]:
        outputs = for_loss(_outputs(self.model, inputs), self.config, self.loss, targets)
        output, target = self._tensor(outputs), self._tensor(targets)
        total = losses.summed(self._loss, output, target).item()
        return outputs, total, losses.divisor(self._loss, target, output.ndim)

    def mark(self) -> Any:
        return copy.deepcopy([part.state_dict() for part in self._stateful])

    def rewind(self, mark: Any) -> None:
        for part, state in zip(self._stateful, mark, strict=True):
            part.load_state_dict(copy.deepcopy(state))

    def snapshot(self, *, optimizer: bool) -> spec.Checkpoint:
        if not optimizer:
            return snapshot(self.model)
        schedule = self.recipe.schedule
        return dataclasses.replace(
            snapshot(self.model, self._optimizer, scaler=self._scaler),
            optimizer=self._unscheduled,
            schedule=ScheduleState(step=self._step, schedule=schedule) if schedule else None,
        )

    def restore(self, checkpoint: spec.Checkpoint) -> None:
        optimizer = self._optimizer if checkpoint.optimizer else None
        restore(checkpoint, self.model, optimizer, scaler=self._scaler)

    def _tensor(self, array: Rows) -> Shaped[Tensor, "rows ..."]:
        return _to_tensor(array, self._device, long=True)


def _outputs(
    model: nn.Module, inputs: Inputs, batch_size: int | None = None, progress: bool = False
) -> Rows:
    device = next((parameter.device for parameter in model.parameters()), torch.device("cpu"))

    def run(batch: Inputs) -> Rows:
        return to_numpy(forward(model, _as_tensors(model, batch, device)))

    with _mode(model, training=False), torch.no_grad():
        return in_batches(run, inputs, batch_size, progress)


def _as_tensors(model: nn.Module, inputs: Inputs, device: torch.device) -> Inputs:
    """A user's own module gets integers as they came, since its arithmetic depends on the type."""
    return inputs.map(lambda array: _to_tensor(array, device, long=config_of(model) is not None))


def _to_tensor(array: Rows, device: torch.device, *, long: bool) -> Shaped[Tensor, "rows ..."]:
    """A copy, because a module may work in place. Our layers and losses want `long` integers."""
    dtype = np.int64 if long and array.dtype.kind in "iu" else None
    return from_numpy(np.array(array, dtype)).to(device)


def _dtype(model: nn.Module) -> np.dtype:
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"model must be a torch.nn.Module, not {type(model).__name__}; see build_model"
        )
    dtypes = (parameter.dtype for parameter in model.parameters())
    return numpy_dtype(next(dtypes, torch.float32))


@contextlib.contextmanager
def _mode(model: nn.Module, *, training: bool) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    model.train(training)
    try:
        yield
    finally:
        for module, was_training in modes:
            module.training = was_training
