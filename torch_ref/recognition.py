"""What an optimizer's `state_dict` leaves unsaid: its class, and the parameter at each position.

Where the evidence allows two answers, these functions refuse and name the option that settles it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import spec
from spec.initializers import Shape
from spec.messages import suggestion
from spec.optimizers import OPTIMIZERS, Names

StateDict = Mapping[str, Any]

# Keys of a group that change no step.
_INCIDENTAL = {
    *("params", "param_names", "initial_lr"),
    *("foreach", "fused", "capturable", "differentiable"),
}
_DECOUPLED = "decoupled_weight_decay"
_IN_PYTHON = (
    "load the file in Python and call torch_ref.snapshot(model, optimizer).save(path), "
    "or pass --weights-only"
)


def optimizer_class(saved: StateDict, named: str | None) -> str:
    """The class whose settings are exactly the groups' keys, unless the user has named one."""
    groups = saved["param_groups"]
    keys = set.intersection(*(set(group) for group in groups)) - _INCIDENTAL
    # Without the flag, which older PyTorch does not save, Adam and AdamW look alike.
    fitting = [
        name
        for name, kind in OPTIMIZERS.items()
        if name != "AdamW" and keys == set(kind().settings)
    ]
    if fitting == ["Adam"] and all(group[_DECOUPLED] for group in groups):
        fitting = ["AdamW", "Adam"]
    if named is None and not fitting:
        raise ValueError(
            f"the optimizer's class is not saved, and its settings {sorted(keys)} do not prove "
            "one; if it is one of torch.optim's, name it with --optimizer, "
            "or else pass --weights-only"
        )
    if named is None:
        return fitting[0]
    if named not in OPTIMIZERS:
        raise ValueError(
            f"{named!r} cannot be carried over{suggestion(named, OPTIMIZERS)}; "
            f"these classes of torch.optim can: {', '.join(OPTIMIZERS)}"
        )
    lacking = OPTIMIZERS[named]().settings.keys() - keys - {"maximize", _DECOUPLED}
    if lacking or (fitting and named not in fitting):
        raise ValueError(f"the optimizer is not {named}: its settings are {sorted(keys)}")
    return named


def parameter_names(
    saved: StateDict, kind: str, shapes: Mapping[Names, Shape], frozen: set[Names]
) -> dict[int, Names]:
    """The parameter at each position. `shapes` has the model's parameters, in its own order."""
    groups, states = saved["param_groups"], saved["state"]
    positions = [position for group in groups for position in group["params"]]
    trained = [names for names in shapes if names not in frozen]
    candidates = trained if len(positions) <= len(trained) else list(shapes)
    rule = spec.SGD(momentum=0.9) if kind == "SGD" else OPTIMIZERS[kind]()  # one that keeps state

    def fits(position: int, names: Names) -> bool:
        expected = rule.state_shapes(shapes[names])
        state = states.get(position, {})
        return all(
            getattr(state[key], "shape", shape) == shape
            for key, shape in expected.items()
            if key in state
        )

    if all("param_names" in group for group in groups):
        order = _by_name([name for group in groups for name in group["param_names"]], shapes)
    elif len(groups) == 1 and len(positions) == len(candidates):
        order = candidates  # it was given model.parameters(), with or without the frozen ones
    else:
        choices = [[names for names in candidates if fits(at, names)] for at in positions]
        order = [names for choice in choices for names in choice]
        if any(len(choice) != 1 for choice in choices) or len(set(order)) != len(order):
            hint = "name the rest with --frozen or --buffers, " * (len(positions) < len(trained))
            raise ValueError(
                f"the optimizer saved no names for its {len(positions)} parameters in "
                f"{len(groups)} group(s), and their shapes do not tell which of the model's "
                f"{len(trained)} they are; {hint}{_IN_PYTHON}"
            )
    found = dict(zip(positions, order, strict=True))
    for position, names in found.items():
        if not fits(position, names):
            raise ValueError(
                f"the optimizer's state at position {position} does not fit {names[0]!r}, so its "
                f"parameters are not in the model's order; {_IN_PYTHON}"
            )
    _check_untrained(found, states, trained)
    return found


def _by_name(listed: Sequence[str], shapes: Mapping[Names, Shape]) -> list[Names]:
    known = {name: names for names in shapes for name in names}
    for name in listed:
        if name not in known:
            raise ValueError(
                f"the optimizer trains {name!r}, which is not a parameter of the saved model"
                f"{suggestion(name, known)}; {_IN_PYTHON}"
            )
    return [known[name] for name in listed]


def _check_untrained(
    found: Mapping[int, Names], states: Mapping[int, StateDict], trained: Sequence[Names]
) -> None:
    """A `state_dict` does not say what is a buffer, or what has `requires_grad` off."""
    stepped = {
        found[position]
        for position, state in states.items()
        if any(value is not None for value in state.values()) and state.get("step") != 0
    }
    accounted_for = stepped or set(found.values())
    if idle := [names[0] for names in trained if names not in accounted_for]:
        raise ValueError(
            f"the optimizer has not stepped {idle}, and the file does not say why; "
            f"name them with --frozen or --buffers, {_IN_PYTHON}"
        )
