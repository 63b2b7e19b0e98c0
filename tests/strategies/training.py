"""Optimizers with every setting that changes the result, schedules, losses and whole recipes."""

import numpy as np
from hypothesis import strategies as st

import spec
from tests.strategies.values import arrays, seeds

_of = lambda *values: st.sampled_from(values)  # noqa: E731
_eps = _of(1e-8, 1e-3, 0.5)
_decaying = {"weight_decay": _of(0, 0.01, 0.3), "maximize": st.booleans()}
_moments = _decaying | {
    "betas": st.tuples(_of(0.9, 0, 0.5), _of(0.999, 0, 0.8, 0.99999)),
    "eps": _eps,
}
_decoupled = {"decoupled_weight_decay": st.booleans()}

SETTINGS = {
    spec.SGD: _decaying
    | {"momentum": _of(0.9, 0, 0.3), "dampening": _of(0, 0.5, 1), "nesterov": st.booleans()},
    spec.RMSprop: _decaying
    | {"alpha": _of(0.99, 0.5), "eps": _eps, "momentum": _of(0, 0.9), "centered": st.booleans()},
    spec.Adagrad: _decaying
    | {"lr_decay": _of(0, 0.2), "initial_accumulator_value": _of(0, 0.1), "eps": _eps},
    spec.Adadelta: _decaying | {"rho": _of(0.9, 0, 0.5, 1), "eps": _eps},
    spec.Adam: _moments | _decoupled | {"amsgrad": st.booleans()},
    spec.AdamW: _moments | {"amsgrad": st.booleans()},
    spec.Adamax: _moments,
    spec.NAdam: _moments | _decoupled | {"momentum_decay": _of(4e-3, 0, 2.0)},
    spec.RAdam: _moments | _decoupled,
    spec.Rprop: {
        "etas": st.tuples(_of(0.5, 0.1), _of(1.2, 3.0)),
        "step_sizes": st.tuples(_of(1e-6, 0.05), _of(50.0, 0.11)),
        "maximize": st.booleans(),
    },
    spec.ASGD: _decaying
    | {"lambd": _of(1e-4, 0, 0.5), "alpha": _of(0.75, 2.0), "t0": _of(1e6, 0.0, 2.0)},
    spec.Adafactor: _decaying
    | {
        "beta2_decay": _of(-0.8, 0.0, -2.0),
        "eps": st.tuples(_of(None, 1e-3, 0.5), _of(1e-3, 5.0)),
        "d": _of(1.0, 3.0),
    },
    spec.Muon: {
        "weight_decay": _of(0.1, 0),
        "momentum": _of(0.95, 0, 0.5),
        "nesterov": st.booleans(),
        "ns_coefficients": _of((3.4445, -4.775, 2.0315), (1.5, -0.5, 0.0)),
        "eps": _of(1e-7, 10.0),
        "ns_steps": _of(5, 0, 2),
        "adjust_lr_fn": _of(None, "original", "match_rms_adamw"),
    },
}


@st.composite
def settings(draw, kind):
    drawn = draw(st.fixed_dictionaries(SETTINGS[kind] | {"lr": _of(0.1, 0.01, 1.0)}))
    if kind is spec.SGD and drawn["nesterov"]:
        drawn |= {"momentum": drawn["momentum"] or 0.9, "dampening": 0}
    return drawn


@st.composite
def optimizers(draw, kind, patterns=()):
    """With a group of other settings, or a frozen one, for some of the `patterns`."""
    groups = []
    for pattern in patterns:
        own = draw(settings(kind))
        own.pop("initial_accumulator_value", None)
        choices = [
            [],
            [spec.Group(params=pattern, **own)],
            [spec.Group(params=pattern, frozen=True)],
        ]
        groups += draw(st.sampled_from(choices))
    return kind(**draw(settings(kind)), groups=groups)


_steps = st.integers(0, 12)
schedules = st.one_of(
    st.builds(spec.LinearWarmup, warmup_steps=_steps, total_steps=_steps),
    st.builds(
        spec.CosineWarmup, warmup_steps=_steps, total_steps=_steps, num_cycles=_of(0.5, 1.0, 2.3)
    ),
    st.builds(spec.ConstantWarmup, warmup_steps=_steps),
    st.builds(spec.StepLR, step_size=st.integers(1, 5), gamma=_of(0.1, 0.7)),
    st.builds(spec.ExponentialLR, gamma=_of(0.9, 0.999, 1.05)),
    st.builds(spec.CosineAnnealingLR, T_max=st.integers(1, 9), eta_min=_of(0.0, 0.004)),
)
clips = st.builds(spec.ClipNorm, max_norm=_of(1.0, 0.01, 100.0)) | st.builds(
    spec.ClipValue, clip_value=_of(0.5, 0.01)
)

LOSSES = (spec.MSE, spec.Hinge, spec.BCEWithLogits, spec.NLL, spec.CrossEntropy)


@st.composite
def losses_with_targets(draw, kind, shape, reductions=("mean", "sum", "none")):
    """A loss, and targets for an output of this shape."""
    rng = np.random.default_rng(draw(seeds))
    options = {"reduction": draw(st.sampled_from(reductions))}
    if kind is spec.MSE:
        return kind(**options), draw(arrays(shape))
    if kind is spec.Hinge:
        return kind(margin=draw(_of(1.0, 0.0, 3.0)), **options), rng.choice([-1, 1], shape)
    if kind is spec.BCEWithLogits:
        pos_weight = draw(_of(None, 3.0, tuple(rng.uniform(0, 4, shape[-1]))))
        return kind(pos_weight=pos_weight, **options), rng.choice(
            np.float32([0, 1, 0.5, 0.1]), shape
        )
    axis = min(1, len(shape) - 1)
    classes = shape[axis]
    options["weight"] = draw(_of(None, tuple(rng.uniform(0.1, 5, classes))))
    if kind is spec.CrossEntropy:
        options["label_smoothing"] = draw(_of(0.0, 0.1, 1.0))
        if draw(st.booleans()):
            probabilities = rng.dirichlet(np.ones(classes), np.delete(shape, axis))
            return kind(**options), np.moveaxis(probabilities, -1, axis).astype(np.float32)
    ignored = options["ignore_index"] = draw(_of(-100, -1, 0, 255))
    labels = rng.integers(classes, size=np.delete(shape, axis))
    labels = np.where(rng.random(labels.shape) < draw(_of(0, 0.3, 1)), ignored, labels)
    return kind(**options), labels
