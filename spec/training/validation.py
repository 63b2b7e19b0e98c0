"""Scoring a model on held-out rows, and deciding from the scores when to stop."""

import math
from collections.abc import Sequence

import numpy as np

from spec import metrics
from spec.recipe import EarlyStopping
from spec.training.batches import Source
from spec.training.engine import Engine

_OUTPUTS_AT_ONCE = 2**24


class Validator:
    """Gives the loss and the recipe's metrics on held-out data."""

    def __init__(self, source: Source, engine: Engine) -> None:
        self.source = source
        self._engine = engine
        stopping = engine.recipe.early_stopping
        wanted = ["loss", *engine.recipe.metrics, *([stopping.metric] if stopping else [])]
        self._names = list(dict.fromkeys(wanted))
        self._regression = [name for name in self._names if name not in ("loss", "accuracy")]
        inputs, targets = next(iter(source.parts()))
        row_shape = engine.row_shape(inputs)
        self._rows_at_once = max(1, _OUTPUTS_AT_ONCE // math.prod(row_shape))
        if self._regression and math.prod(row_shape) != targets[0].size:
            raise ValueError(
                f"{self._regression[0]} needs a target for each output, but a row of outputs has "
                f"shape {row_shape} and a row of targets {targets.shape[1:]}"
            )

    def __call__(self) -> dict[str, float]:
        loss = self._engine.loss
        total = divisor = 0.0
        hits, pairs = [], []
        for part in self.source.parts():
            for start in range(0, part.rows, self._rows_at_once):
                inputs, targets = part.take(slice(start, start + self._rows_at_once))
                outputs, summed, weight = self._engine.evaluate(inputs, targets)
                total, divisor = total + summed, divisor + weight
                if "accuracy" in self._names:
                    hits.append(metrics.hits(outputs, targets, loss))
                if self._regression:
                    pairs.append((outputs, targets))
        if loss is not None and loss.reduction == "sum":
            divisor = 1.0
        scores = {"loss": total / divisor if divisor else math.nan}
        if hits:
            scores["accuracy"] = float(np.concatenate(hits).mean())
        for name in self._regression:
            scores[name] = getattr(metrics, name)(*map(np.concatenate, zip(*pairs, strict=True)))
        return {name: scores[name] for name in self._names}


def judge(rule: EarlyStopping, scores: Sequence[float]) -> tuple[int, bool]:
    """The position of the best score so far, and whether the run should stop."""
    sign = 1 if rule.metric in metrics.HIGHER_IS_BETTER else -1
    gains = np.nan_to_num(sign * np.asarray(scores), nan=-np.inf)
    stop = rule.target is not None and gains[-1] >= sign * rule.target
    if rule.patience is not None:
        last_gain = 0
        for position, gain in enumerate(gains.tolist()):
            if gain > gains[last_gain] + rule.min_delta:
                last_gain = position
        stop |= len(gains) - 1 - last_gain >= rule.patience
    return int(gains.argmax()), bool(stop)
