"""Optimizers, with the names, arguments and defaults of `torch.optim`.

In the formulas p is a parameter and t the number of its own steps, from 1. g is its gradient,
negated by `maximize`, plus `weight_decay * p`. Decoupled decay leaves g alone and also subtracts
`lr * weight_decay * p` from p. `average(x, β)` is the running value `β * old + (1 - β) * x`.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import NonNegativeFloat

from spec.base import Probability, Spec
from spec.groups import Group, exactly, matches
from spec.initializers import Shape
from spec.messages import suggestion

Names = tuple[str, ...]
"""The names of one parameter. A tied parameter has several."""

_Beta = Annotated[float, pydantic.Field(ge=0, lt=1)]


class Optimizer(Spec):
    """An update rule with its settings, and the `groups` of parameters that have others.

    A parameter takes the settings of every group that matches it; a later group wins.
    """

    lr: NonNegativeFloat = 1e-3
    groups: tuple[Group, ...] = ()

    @pydantic.model_validator(mode="after")
    def _check_groups(self) -> Self:
        for group in self.groups:
            for key in group.settings.keys() - self.settings.keys():
                hint = suggestion(key, self.settings)
                raise ValueError(f"{type(self).__name__} has no setting {key!r}{hint}")
            if "initial_accumulator_value" in group.settings:
                raise ValueError("PyTorch has one initial_accumulator_value for all groups")
            checked = self.replace(groups=(), **group.settings).settings
            for key, value in group.settings.items():
                if checked[key] != value:
                    raise ValueError(
                        f"a group's {key} must be a value like {checked[key]!r}, not {value!r}"
                    )
        return self

    @property
    def settings(self) -> dict[str, Any]:
        """The keyword arguments of the `torch.optim` class."""
        return {key: value for key, value in self if key != "groups"}

    def state_shapes(self, shape: Shape) -> dict[str, Shape]:
        """What PyTorch keeps for a parameter of this shape once it has taken a step."""
        raise NotImplementedError(f"{type(self).__name__} is a base class; use one such as Adam")

    def check_parameter(self, name: str, shape: Shape) -> None:
        """Refuses a parameter that this rule cannot update."""

    def assign(self, parameters: Sequence[Names]) -> list[Self | None]:
        """Each parameter's own settings, without groups, or None if it is frozen."""
        known = [name for names in parameters for name in names]
        for pattern in (pattern for group in self.groups for pattern in group.params):
            if not matches(pattern, known):
                raise ValueError(
                    f"the group pattern {pattern!r} matches no parameter"
                    f"{suggestion(pattern, known)}; their names are like {known[:4]}"
                )
        return [self._settings_of(names) for names in parameters]

    def _settings_of(self, names: Names) -> Self | None:
        changes: dict[str, Any] = {"groups": ()}
        frozen = False
        for group in self.groups:
            if any(matches(pattern, names) for pattern in group.params):
                changes |= group.settings
                frozen = frozen if group.frozen is None else group.frozen
        return None if frozen else self.model_copy(update=changes)

    def regrouped(self, assigned: Mapping[Names, Self | None]) -> Self:
        """The inverse of `assign`: this optimizer, with groups that name parameters exactly."""
        members: dict[Self | None, list[str]] = {}
        for names, own in assigned.items():
            members.setdefault(own, []).append(exactly(names))
        groups = []
        for own, patterns in members.items():
            if own is None:
                groups.append(Group(params=tuple(patterns), frozen=True))
            elif changes := {k: v for k, v in own.settings.items() if v != self.settings[k]}:
                groups.append(Group(params=tuple(patterns), **changes))
        return self.replace(groups=tuple(groups))


class _Decaying(Optimizer):
    weight_decay: NonNegativeFloat = 0.0
    maximize: bool = False


def _state(shape: Shape, **kept: object) -> dict[str, Shape]:
    return {"step": ()} | {name: shape for name, keep in kept.items() if keep}


class SGD(_Decaying):
    """b = momentum * b + (1 - dampening) * g, starting from b = g; p -= lr * b.

    `nesterov` steps along g + momentum * b instead. Without momentum, dampening does nothing.
    """

    momentum: NonNegativeFloat = 0.0
    dampening: float = 0.0
    nesterov: bool = False

    @pydantic.model_validator(mode="after")
    def _check_nesterov(self) -> Self:
        if self.nesterov and (self.momentum == 0 or self.dampening != 0):
            raise ValueError("nesterov needs a momentum above 0 and no dampening")
        return self

    def state_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"momentum_buffer": shape} if self.momentum else {}


class RMSprop(_Decaying):
    """b = momentum * b + g / (sqrt(v) + eps); p -= lr * b.

    v is average(g², alpha), less average(g, alpha)² if `centered`.
    """

    lr: NonNegativeFloat = 1e-2
    alpha: NonNegativeFloat = 0.99
    eps: NonNegativeFloat = 1e-8
    momentum: NonNegativeFloat = 0.0
    centered: bool = False

    def state_shapes(self, shape: Shape) -> dict[str, Shape]:
        return _state(shape, square_avg=True, grad_avg=self.centered, momentum_buffer=self.momentum)


class Adagrad(_Decaying):
    """s += g²; p -= lr / (1 + (t - 1) * lr_decay) * g / (sqrt(s) + eps)."""

    lr: NonNegativeFloat = 1e-2
    lr_decay: NonNegativeFloat = 0.0
    initial_accumulator_value: NonNegativeFloat = 0.0
    eps: NonNegativeFloat = 1e-10

    def state_shapes(self, shape: Shape) -> dict[str, Shape]:
        return _state(shape, sum=True)


class Adadelta(_Decaying):
    """d = g * sqrt(u + eps) / sqrt(average(g², rho) + eps); u = average(d², rho); p -= lr * d."""

    lr: NonNegativeFloat = 1.0
    rho: Probability = 0.9
    eps: NonNegativeFloat = 1e-6

    def state_shapes(self, shape: Shape) -> dict[str, Shape]:
        return _state(shape, square_avg=True, acc_delta=True)


class _Moments(_Decaying):
    """Keeps m = average(g, β1) and v = average(g², β2); m' and v' are these over 1 - βᵗ."""

    betas: tuple[_Beta, _Beta] = (0.9, 0.999)
    eps: NonNegativeFloat = 1e-8

    def state_shapes(self, shape: Shape) -> dict[str, Shape]:
        amsgrad = getattr(self, "amsgrad", False)
        return _state(shape, exp_avg=True, exp_avg_sq=True, max_exp_avg_sq=amsgrad)


class Adam(_Moments):
    """p -= lr * m' / (sqrt(v') + eps), with m' = average(g, β1) / (1 - β1ᵗ) and v' likewise of g².

    `amsgrad` uses the largest average of g² so far, taken before the division.
    """

    amsgrad: bool = False
    decoupled_weight_decay: bool = False


class AdamW(_Moments):
    """Adam with decoupled weight decay."""

    weight_decay: NonNegativeFloat = 1e-2
    amsgrad: bool = False


class Adamax(_Moments):
    """u = max(β2 * u, |g| + eps); p -= lr * m' / u, with Adam's m'."""

    lr: NonNegativeFloat = 2e-3

    def state_shapes(self, shape: Shape) -> dict[str, Shape]:
        return _state(shape, exp_avg=True, exp_inf=True)


class NAdam(_Moments):
    """p -= lr * (μ(t+1) * m / (1 - Π(t+1)) + (1 - μ(t)) * g / (1 - Π(t))) / (sqrt(v') + eps).

    μ(t) = β1 * (1 - 0.96 ** (t * momentum_decay) / 2), and Π(t) is the product of μ up to t.
    """

    lr: NonNegativeFloat = 2e-3
    momentum_decay: NonNegativeFloat = 4e-3
    decoupled_weight_decay: bool = False

    def state_shapes(self, shape: Shape) -> dict[str, Shape]:
        return super().state_shapes(shape) | {"mu_product": ()}


class RAdam(_Moments):
    """p -= lr * m' while n(t) ≤ 5, then lr * m' * r * sqrt(1 - β2ᵗ) / (sqrt(v) + eps).

    N = 2 / (1 - β2) - 1, n(t) = N - 2t * β2ᵗ / (1 - β2ᵗ), and
    r² = (n - 4)(n - 2) N / ((N - 4)(N - 2) n).
    """

    decoupled_weight_decay: bool = False


class Rprop(Optimizer):
    """p -= sign(g) * size, with one size an element, which starts at `lr` and never reads it again.

    The size grows by `etas[1]` while g keeps its sign. When the sign flips it shrinks by
    `etas[0]` and the element rests for a step. It is held within `step_sizes`.
    """

    lr: NonNegativeFloat = 1e-2
    etas: tuple[
        Annotated[float, pydantic.Field(gt=0, lt=1)], Annotated[float, pydantic.Field(gt=1)]
    ] = (0.5, 1.2)
    step_sizes: tuple[NonNegativeFloat, NonNegativeFloat] = (1e-6, 50.0)
    maximize: bool = False

    def state_shapes(self, shape: Shape) -> dict[str, Shape]:
        return _state(shape, prev=True, step_size=True)


class ASGD(_Decaying):
    """p -= η * (lambd * p + g); then η = lr / (1 + lambd * lr * t) ** alpha, starting from lr.

    The state's `ax` is the average of p since step `t0`.
    """

    lr: NonNegativeFloat = 1e-2
    lambd: NonNegativeFloat = 1e-4
    alpha: float = 0.75
    t0: float = 1e6

    def state_shapes(self, shape: Shape) -> dict[str, Shape]:
        return _state(shape, ax=True) | {"eta": (), "mu": ()}


class Adafactor(_Decaying):
    """p -= max(eps[1], rms(p)) * min(lr, 1 / sqrt(t)) * u / max(1, rms(u) / d); decoupled decay.

    u = g / max(sqrt(v), eps[0]), and v = average(g², 1 - t ** beta2_decay). Over the last two
    axes of a matrix, v is the product of its row and column means over their common mean.
    `eps[0]` defaults to the resolution of the parameter's type.
    """

    lr: NonNegativeFloat = 1e-2
    beta2_decay: pydantic.NonPositiveFloat = -0.8
    eps: tuple[NonNegativeFloat | None, NonNegativeFloat] = (None, 1e-3)
    d: float = pydantic.Field(default=1.0, ge=1)

    def state_shapes(self, shape: Shape) -> dict[str, Shape]:
        if len(shape) < 2:
            return _state(shape, variance=True)
        return {"step": (), "row_var": (*shape[:-1], 1), "col_var": (*shape[:-2], 1, shape[-1])}


class Muon(Optimizer):
    """p -= lr * ratio * orthogonalize(b), with b = average(g, momentum); decoupled decay.

    `nesterov` orthogonalizes momentum * b + (1 - momentum) * g instead, by `ns_steps` of
    Newton-Schulz in bfloat16. ratio is sqrt(max(1, rows / columns)), or
    0.2 * sqrt(max(rows, columns)) for `match_rms_adamw`. It takes only matrices.
    """

    weight_decay: NonNegativeFloat = 0.1
    momentum: NonNegativeFloat = 0.95
    nesterov: bool = True
    ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315)
    eps: NonNegativeFloat = 1e-7
    ns_steps: int = pydantic.Field(default=5, ge=0, lt=100)
    adjust_lr_fn: Literal["original", "match_rms_adamw"] | None = None

    def state_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"momentum_buffer": shape}

    def check_parameter(self, name: str, shape: Shape) -> None:
        if len(shape) != 2:
            raise ValueError(
                f"Muon updates only matrices, but {name!r} has shape {shape}; "
                f"leave it out with Group(params={name!r}, frozen=True)"
            )


OPTIMIZERS: dict[str, type[Optimizer]] = {
    kind.__name__: kind
    for kind in (
        *(SGD, RMSprop, Adagrad, Adadelta, Adam, AdamW, Adamax, NAdam),
        *(RAdam, Rprop, ASGD, Adafactor, Muon),
    )
}
