"""The training loop: epochs, validation, early stopping, callbacks, saving and resuming."""

import dataclasses
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from spec.checkpoint import Checkpoint, Run
from spec.history import History
from spec.storage import PathLike, Tensors, file_path
from spec.training.batches import InMemory, Source
from spec.training.engine import Engine
from spec.training.examples import read_examples
from spec.training.guards import Budget, GuardedSteps, interrupts_held
from spec.training.resuming import load_to_resume
from spec.training.streams import Stream, is_stream
from spec.training.validation import Validator, judge

Callback = Callable[[History], bool | None]
"""Sees the run so far at each validation point, and may return True to end it."""


class Loop:
    """One call of `fit`. Making it checks everything; `run` trains."""

    def __init__(self, engine: Engine, train: Any, valid: Any, checkpoint: PathLike | None) -> None:
        self._engine = engine
        self._recipe = recipe = engine.recipe
        if valid is None and (recipe.early_stopping or recipe.metrics):
            raise ValueError("early stopping and metrics need valid=(inputs, targets)")
        self._source = _source(train, engine, "train")
        self._validator = None
        if valid is not None:
            self._validator = Validator(_source(valid, engine, "valid"), engine)
        self._steps = GuardedSteps(engine)
        self._stride = 1
        self._step = 0
        self._losses = [np.empty(0, engine.dtype)]
        self._valid: dict[str, list[float]] = {}
        self._best_weights: Tensors = {}
        self._best_epoch: int | None = None
        self._stopped_early = False
        self._path = None if checkpoint is None else file_path(checkpoint)
        self._saves = Budget(share=0.05, least_seconds=0.5)
        self._saved_step = -1
        if self._path is not None:
            self._open(self._path)

    def run(self, callback: Callback | None, progress: bool) -> History:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be one function, not {type(callback).__name__}")
        recipe, source = self._recipe, self._source
        every = recipe.validate_every if self._validator or callback else recipe.epochs
        total = source.steps_per_epoch and source.steps_per_epoch * recipe.epochs
        hidden = not (progress and self._engine.leads)
        with tqdm(total=total, initial=self._step, unit="step", delay=2, disable=hidden) as bar:
            try:
                while source.epoch < recipe.epochs and not self._stopped_early:
                    pause = min((source.epoch // every + 1) * every, recipe.epochs)
                    self._advance(pause, bar)
                    if callback and source.epoch == pause and self._ends_run(callback):
                        break
                self._steps.settle()
                self._save()
            finally:
                self._engine.release()
        if self._best_weights:
            self._engine.restore(Checkpoint(self._best_weights))
        return self._history()

    def _advance(self, pause: int, bar: tqdm) -> None:
        """Takes one stride towards the end of epoch `pause`, and validates if it gets there."""
        with interrupts_held() as interrupted:
            steps = self._source.take(self._step, self._stride, pause)
            start = time.perf_counter()
            losses = self._steps.run(steps)
            seconds = time.perf_counter() - start
            in_time = int(len(losses) * self._engine.stride_seconds / seconds)
            self._stride = self._engine.agree(max(1, min(in_time, 16 * self._stride)))
            self._losses.append(losses)
            self._step += len(losses)
            if self._validator and self._source.epoch == pause:
                self._record(self._validator())
            if interrupted or (self._path and self._engine.agree(self._saves.due)):
                self._steps.settle()
                self._save()
        latest = {f"valid {name}": column[-1] for name, column in self._valid.items()}
        latest.pop("valid epoch", None)
        bar.set_postfix(
            {"epoch": self._source.epoch, "loss": losses.mean(), **latest}, refresh=False
        )
        bar.update(len(losses))

    def _record(self, scores: dict[str, float]) -> None:
        for name, value in ({"epoch": self._source.epoch} | scores).items():
            self._valid.setdefault(name, []).append(value)
        if rule := self._recipe.early_stopping:
            best, self._stopped_early = judge(rule, self._valid[rule.metric])
            if self._valid["epoch"][best] == self._source.epoch:
                self._best_epoch = self._source.epoch
                self._best_weights = self._engine.snapshot(optimizer=False).weights

    def _ends_run(self, callback: Callback) -> bool:
        self._steps.settle()
        self._engine.release()
        try:
            answer = callback(self._history())
        except BaseException:
            self._save()
            raise
        return bool(self._engine.agree(isinstance(answer, bool | np.bool_) and bool(answer)))

    def _history(self) -> History:
        self._losses = [np.concatenate(self._losses)]
        return History(
            losses=self._losses[0].copy(),
            epochs=self._source.epoch,
            valid={name: list(column) for name, column in self._valid.items()},
            best_epoch=self._best_epoch,
            stopped_early=self._stopped_early,
            precision=self._recipe.precision,
        )

    def _open(self, path: Path) -> None:
        """Resumes from the file if it exists. If not, writes it, so that a bad path fails now."""
        engine = self._engine
        if engine.custom_optimizer is not None:
            raise ValueError(
                "checkpoint= cannot describe the optimizer passed to fit; put one in the recipe"
            )
        loss = engine.custom_loss
        self._run = Run(
            recipe=self._recipe,
            custom_loss=None if loss is None else getattr(loss, "__name__", type(loss).__name__),
            data=self._source.fingerprint()
            + (f"+{self._validator.source.fingerprint()}" if self._validator else ""),
            epoch_step=0,
        )
        if not engine.agree(path.exists()):
            self._save()
            return
        saved = load_to_resume(path, engine.config, self._run, engine.dtype)
        assert saved.run and saved.history  # noqa: PT018
        engine.restore(saved)
        self._source.epoch, self._source.epoch_step = saved.history.epochs, saved.run.epoch_step
        self._step = self._saved_step = len(saved.history.losses)
        self._losses, self._valid = [saved.history.losses.astype(engine.dtype)], saved.history.valid
        self._best_weights, self._best_epoch = saved.best_weights, saved.history.best_epoch
        self._stopped_early = saved.history.stopped_early

    def _save(self) -> None:
        if self._path is None or not self._engine.leads or self._saved_step == self._step:
            return
        with self._saves.spend():
            dataclasses.replace(
                self._engine.snapshot(optimizer=True),
                run=self._run.replace(epoch_step=self._source.epoch_step),
                history=self._history(),
                best_weights=self._best_weights,
            ).save(self._path)
        self._saved_step = self._step


def _source(data: Any, engine: Engine, label: str) -> Source:
    # A caller who holds one of these has imported `datasets`; nobody else should wait for that.
    if (datasets := sys.modules.get("datasets")) and isinstance(
        data,
        datasets.Dataset
        | datasets.IterableDataset
        | datasets.DatasetDict
        | datasets.IterableDatasetDict,
    ):
        from spec.training.arrow import in_batches

        data = in_batches(data, engine.recipe, label)
    if is_stream(data):
        return Stream(data, engine, label)
    return InMemory(read_examples(data, engine, label), engine.recipe)
