"""What keeps a model's weights good when a run is interrupted or its loss blows up."""

import bisect
import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from jaxtyping import Float

from spec.losses import ClassLoss
from spec.training.batches import Steps
from spec.training.engine import Engine

_MOST_BYTES_HELD = 2**25
_BLOWN_UP = "Try a lower learning rate, or clipping"
_NOTHING_COUNTS = "Every label of that step is ignore_index; drop such rows, or use larger batches"


class NonFiniteLossError(FloatingPointError, ValueError):
    """Optimizer step `step`, counted from 0, met a loss or left weights that are not finite."""

    step: int


@contextlib.contextmanager
def interrupts_held() -> Iterator[list[Any]]:
    """Lets the block finish before Ctrl-C takes effect. A second Ctrl-C does not wait.

    Gives a list that is empty until an interrupt is waiting.
    """
    held: list[Any] = []
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield held
        return

    def hold(*interrupt: object) -> None:
        held.append(interrupt)
        signal.signal(signal.SIGINT, handler)

    signal.signal(signal.SIGINT, hold)
    try:
        yield held
    finally:
        signal.signal(signal.SIGINT, handler)
    if held:
        handler(*held[0])


class Budget:
    """Spaces out a recurring chore, so that it takes about `share` of the time at most."""

    def __init__(self, share: float, least_seconds: float) -> None:
        self._share = share
        self._least_seconds = least_seconds
        self._next = -np.inf

    @property
    def due(self) -> bool:
        return time.perf_counter() >= self._next

    @contextlib.contextmanager
    def spend(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        end = time.perf_counter()
        self._next = end + max(self._least_seconds, (end - start) / self._share)


class GuardedSteps:
    """Runs steps, and goes back to the last good weights when training blows up.

    Testing inside every step would slow them all. Steps are repeatable, so it is enough to copy
    the state now and then, and to replay from that copy up to the step that failed.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._budget = Budget(share=0.01, least_seconds=0.5)
        self._mark: object = None
        self._since_mark: list[Steps] = []
        self._bytes_held = 0
        self._infinite_from_the_start = engine.non_finite()  # such as a buffer that holds a mask

    def run(self, steps: Steps) -> Float[np.ndarray, " steps"]:
        # Replaying needs the rows too, and a stream's must not pile up.
        if self._since_mark and self._since_mark[-1].examples is not steps.examples:
            self._bytes_held += self._since_mark[-1].examples.nbytes
        if (
            self._bytes_held > _MOST_BYTES_HELD
            or self._engine.agree(self._budget.due)
            or not self._since_mark
        ):
            with self._budget.spend():
                self.settle()
                self._mark = self._engine.mark()
        self._since_mark.append(steps)
        losses = self._engine.run(steps)
        if not np.isfinite(losses).all():
            position = int(np.isfinite(losses).argmin())
            step = steps.first + position
            advice = _NOTHING_COUNTS if self._nothing_counts(steps, position) else _BLOWN_UP
            self._fail(f"the loss is {losses[position]} at step {step}", step, advice)
        return losses

    def settle(self) -> None:
        """Makes sure that the weights are good, before they are saved or handed to the caller."""
        if self._since_mark and (bad := self._broken()):
            last = self._since_mark[-1]
            step = last.first + len(last.rows) - 1
            self._fail(f"{min(bad)!r} is not finite after step {step}", step, _BLOWN_UP)
        self._mark, self._since_mark, self._bytes_held = None, [], 0

    def _nothing_counts(self, steps: Steps, position: int) -> bool:
        loss, batches = self._engine.loss, steps.batches(position)
        return isinstance(loss, ClassLoss) and all(
            (batch.targets == np.int64(loss.ignore_index)).all() for batch in batches
        )

    def _fail(self, what: str, step: int, advice: str) -> NoReturn:
        def is_bad(before: int) -> bool:
            self._replay_until(before)
            return bool(self._broken())

        kept = step
        if is_bad(step):  # an earlier update broke the weights, though its loss was finite
            first = self._since_mark[0].first
            kept = first + bisect.bisect_left(range(first + 1, step), True, key=is_bad)
            self._replay_until(kept)
        error = NonFiniteLossError(
            f"{what}, so training stopped; the model keeps its weights from before step {kept}. "
            + advice
        )
        error.step = step
        raise error

    def _broken(self) -> set[str]:
        return self._engine.non_finite() - self._infinite_from_the_start

    def _replay_until(self, step: int) -> None:
        self._engine.rewind(self._mark)
        for steps in self._since_mark:
            if steps.first < step:
                self._engine.run(steps.head(step - steps.first))
