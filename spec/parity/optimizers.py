"""Comparing two optimizers: the first step that differs, and the setting that explains it."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pydantic

from spec.optimizers import Adam, AdamW, Muon, Optimizer
from spec.parity.distance import resolution
from spec.parity.report import Cause, Finding, Report, Row
from spec.parity.tolerances import ERROR_GROWTH, UNEXPLAINED, VISIBLE, Tolerance
from spec.parity.updates import OptimizerTrace, Probe, Updates

_STARTS = (0.0, *(10.0**power for power in range(-12, 2)), 0.5, 0.8, 0.9, 0.99, 0.999)
_STEPS_TO_FIT = 8
_NEWTON_STEPS = 6
_NO_SETTING = Finding(
    None, "No one setting explains it: several differ, or the clipping, or the rule."
)


def compare_optimizers(reference: OptimizerTrace, candidate: OptimizerTrace) -> Report:
    own, theirs = reference.updates, candidate.updates
    if {name: u.shape for name, u in own.items()} != {name: u.shape for name, u in theirs.items()}:
        raise ValueError(
            f"the optimizers were traced on different things: {reference.steps} steps of "
            f"{sorted(own)[:4]} against {candidate.steps} of {sorted(theirs)[:4]}; give both the "
            "same `steps`, and either no `model` or models with the same names and shapes"
        )
    if not reference.steps:
        return Report(False, "There are no updates, so there was nothing to compare.")
    search = _Search(reference, candidate)
    names = list(own)
    worst = np.array([search.errors(own, [name]).max(axis=1) for name in names])
    rows = tuple(
        Row(names[errors.argmax()], f"step {step}", error, search.limit, error <= search.limit)
        for step, errors in enumerate(worst.T, 1)
        for error in [float(errors.max())]
    )
    step = next((step for step, row in enumerate(rows, 1) if not row.ok), None)
    if step is None:
        summary = f"The updates of {len(rows)} steps agree. The largest error is {worst.max():.1e}."
        return Report(True, summary, rows, axis="step")
    row = rows[step - 1]
    summary = f"The updates first differ at step {step}, by {row.error:.1e} in {row.path!r}."
    wrong = [name for name, errors in zip(names, worst, strict=True) if errors.max() > search.limit]
    setting, finding = dataclasses.replace(search, first=step).blame(row.path)
    notes = [f"The updates differ for {', '.join(wrong[:12])}."] * (len(wrong) < len(names))
    return Report(
        False, summary, rows, row.path, *finding, step, setting, notes=tuple(notes), axis="step"
    )


@dataclasses.dataclass(frozen=True)
class _Search:
    """Replays the reference with one setting changed, until it takes the candidate's steps."""

    reference: OptimizerTrace
    candidate: OptimizerTrace
    first: int = 1

    @property
    def limit(self) -> float:
        # The steps are taken in float64, but Optax works out its schedules in float32.
        is_muon = isinstance(self.reference.optimizer, Muon)
        return float(Tolerance.MUON if is_muon else Tolerance.FLOAT32_ROUNDING)

    def differences(self, updates: Updates, name: str) -> np.ndarray:
        """By step and element, as a share of the largest update that the element gets."""
        a, b = (u[name].reshape(len(u[name]), -1) for u in (updates, self.candidate.updates))
        scale = np.abs(self.reference.updates[name].reshape(len(b), -1)).max(axis=0)
        if isinstance(self.reference.optimizer, Muon):
            scale = scale.max()
        # PyTorch shows only the weights, whose rounding hides an update that is small enough.
        weights = 1 + np.abs(self.reference.updates[name]).sum(axis=0).ravel()
        scale = np.maximum(scale, ERROR_GROWTH * resolution(np.float64) * weights / self.limit)
        with np.errstate(all="ignore"):
            return np.nan_to_num(
                (b[: len(a)] - a) / scale, nan=np.inf, posinf=np.inf, neginf=np.inf
            )

    def errors(self, updates: Updates, names: list[str]) -> np.ndarray:
        return np.abs(np.hstack([self.differences(updates, name) for name in names]))

    def blame(self, name: str) -> tuple[str | None, Finding]:
        """The setting, for the parameter of this name."""
        optimizer, replay = self.reference.optimizer, self.reference.replay
        if optimizer is None or replay is None:
            hint = "To find the setting, give as the reference a fresh `torch_ref.trace_optimizer`."
            return None, Finding(None, hint)
        own = optimizer.assign([(other,) for other in self.reference.updates])
        settings = dict(zip(self.reference.updates, own, strict=True))[name]
        if settings is None or not self.candidate.updates[name].any():
            side = "reference" if settings is None else "candidate"
            return "frozen", Finding(Cause.SETTING, f"Only the {side} leaves {name!r} frozen.")
        steps = self.reference.steps
        sizes = Probe.of(name, self.reference.updates[name].shape[1:], 1).sizes.ravel()
        large = sizes >= sizes.max() / 100

        @functools.cache
        def misfit(changed: Optimizer, steps: int) -> np.ndarray:
            return self.differences(replay(changed, steps), name)

        def agrees(changed: Optimizer, where: Any = ..., limit: float = self.limit) -> bool:
            return all(
                np.abs(misfit(changed, count)[:, where]).max() <= limit
                for count in (min(steps, self.first + _STEPS_TO_FIT), steps)
            )

        for key, changed in self._changes(settings, misfit, ...):
            if agrees(changed):
                return key, Finding(Cause.SETTING, _describe(key, settings, changed))
        if finding := self._schedule(name):
            return "schedule", finding
        if "eps" in settings.settings:
            eps = (
                "Then it differs only where gradients are tiny, so its eps enters in another way, "
                "such as inside the square root."
            )
            if agrees(settings, large, Tolerance.FLOAT32 * ERROR_GROWTH):
                return "eps", Finding(Cause.SETTING, eps.replace("Then it", "The candidate"))
            for key, changed in self._changes(settings, misfit, large):
                if agrees(changed, large, Tolerance.FLOAT32 * ERROR_GROWTH):
                    return key, Finding(Cause.SETTING, f"{_describe(key, settings, changed)} {eps}")
        return None, _NO_SETTING

    def _changes(
        self, settings: Optimizer, misfit: Callable[[Optimizer, int], np.ndarray], where: Any
    ) -> Iterator[tuple[str, Optimizer]]:
        """For each setting, the value that comes closest."""
        steps = min(self.reference.steps, self.first + _STEPS_TO_FIT)
        if isinstance(settings, AdamW):
            yield "decoupled_weight_decay", Adam(**settings.settings)
        for key, value in settings.settings.items():
            if isinstance(value, bool):
                if changed := _changed(settings, key, None, not value):
                    yield key, changed
                continue
            for place, number in enumerate(value) if isinstance(value, tuple) else [(None, value)]:
                if isinstance(number, float):
                    change = functools.partial(_changed, settings, key, place)
                    for fitted in _fit(
                        change, lambda c: misfit(c, steps)[:, where].ravel(), number
                    ):
                        yield key, fitted

    def _schedule(self, name: str) -> Finding | None:
        """Whether each update is the reference's, times a factor that changes with the step."""
        a, b = (t.updates[name].reshape(t.steps, -1) for t in (self.reference, self.candidate))
        a, b = a[self.first - 1 :][:_STEPS_TO_FIT], b[self.first - 1 :][:_STEPS_TO_FIT]
        scale = np.maximum(np.abs(a), np.abs(b)).max(axis=0) + resolution(np.float64)
        a, b = a / scale, b / scale
        with np.errstate(all="ignore"):
            factors = (a * b).sum(axis=1) / (a * a).sum(axis=1)
        moving = np.isfinite(factors)
        left = np.abs(b[moving] - factors[moving, None] * a[moving])
        if not moving.any() or left.max() > UNEXPLAINED / VISIBLE * np.abs(b - a).max():
            return None
        listed = ", ".join(f"{factor:.4g}" for factor in factors[:4])
        return Finding(
            Cause.SETTING,
            f"From step {self.first} the candidate's updates are {listed}, ... times the "
            "reference's, as with another learning rate schedule, or other clipping by norm.",
        )


def _changed(settings: Optimizer, key: str, place: int | None, value: Any) -> Optimizer | None:
    """None if PyTorch would refuse the value."""
    if place is not None:
        value = tuple(value if i == place else old for i, old in enumerate(settings.settings[key]))
    try:
        return settings.replace(**{key: value})
    except pydantic.ValidationError:
        return None


def _fit(
    change: Callable[[float], Optimizer | None],
    misfit: Callable[[Optimizer], np.ndarray],
    own: float,
) -> Iterator[Optimizer]:
    """The best of some usual values, improved by Gauss-Newton steps; the roundest form first."""

    def cost(value: float) -> float:
        changed = change(value)
        with np.errstate(over="ignore"):
            return np.inf if changed is None else float(np.square(misfit(changed)).sum())

    best = min((own, *_STARTS), key=cost)
    for _ in range(_NEWTON_STEPS):
        step = -1e-6 * best if best else 1e-9
        here, near = change(best), change(best + step)
        if here is None or near is None:
            break
        with np.errstate(all="ignore"):
            slope = (misfit(near) - misfit(here)) / step
            move = float(-(slope @ misfit(here)) / (slope @ slope))
        better = min((best, best + move, best + move / 2, best + move / 8), key=cost)
        if better == best:
            break
        best = better
    for value in dict.fromkeys(float(f"{best:.{digits}g}") for digits in (2, 4, 6, 9)):
        if value != own and (changed := change(value)):
            yield changed


def _describe(key: str, own: Optimizer, changed: Optimizer) -> str:
    theirs, ours = changed.settings[key], own.settings.get(key, True)
    return f"The candidate steps as PyTorch would with {key}={theirs}, not {ours}."
