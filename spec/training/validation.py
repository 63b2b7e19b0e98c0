"""Scoring a model on held-out rows, and deciding from the scores when to stop."""

import math
from collections.abc import Sequence

import numpy as np

from spec import metrics
from spec.recipe import EarlyStopping
from spec.training.engine import Engine
from spec.training.examples import Examples

_OUTPUTS_AT_ONCE = 2**24


class Validator:
    """Gives the loss and the recipe's metrics on a fixed set of examples."""

    def __init__(self, examples: Examples, engine: Engine) -> None:
        self.examples = examples
        self._engine = engine
        stopping = engine.recipe.early_stopping
        wanted = ["loss", *engine.recipe.metrics, *([stopping.metric] if stopping else [])]
        self._names = list(dict.fromkeys(wanted))
        row_shape = engine.row_shape(examples.inputs)
        self._rows_at_once = max(1, _OUTPUTS_AT_ONCE // math.prod(row_shape))
        if {"r2", "mrrmse"} & set(wanted) and math.prod(row_shape) != examples.targets[0].size:
            raise ValueError(
                f"r2 and mrrmse need a target for each output, but a row of outputs has shape "
                f"{row_shape} and a row of targets {examples.targets.shape[1:]}"
            )

    def __call__(self) -> dict[str, float]:
        loss = self._engine.loss
        regression = [name for name in self._names if name not in ("loss", "accuracy")]
        total = divisor = 0.0
        hits, kept = [], []
        for start in range(0, self.examples.rows, self._rows_at_once):
            inputs, targets = self.examples.take(slice(start, start + self._rows_at_once))
            outputs, part, weight = self._engine.evaluate(inputs, targets)
            total, divisor = total + part, divisor + weight
            if "accuracy" in self._names:
                hits.append(metrics.hits(outputs, targets, loss))
            if regression:
                kept.append(outputs)
        if loss is not None and loss.reduction == "sum":
            divisor = 1.0
        scores = {"loss": total / divisor if divisor else math.nan}
        if hits:
            scores["accuracy"] = float(np.concatenate(hits).mean())
        for name in regression:
            scores[name] = getattr(metrics, name)(np.concatenate(kept), self.examples.targets)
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
