"""Files from `torch.save`, read into checkpoints and written from them.

Both ways go through real PyTorch objects, which stand in for the user's, so `snapshot` and
`restore` do all the translating and checking.
"""

import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

import spec
from spec.groups import matches
from spec.matching import refuse_problems, schedule_problems
from spec.messages import suggestion
from spec.optimizers import OPTIMIZERS, Names
from spec.storage import PathLike, file_path, replacing, unwritten
from torch_ref import recognition, scheduler_state
from torch_ref.models import build_model
from torch_ref.optim import build_optimizer
from torch_ref.recognition import StateDict
from torch_ref.state import restore, snapshot
from torch_ref.tensors import check_tensor, from_numpy, named_parameters

_PARTS: dict[str, Callable[[StateDict], bool]] = {
    "model": lambda entry: any(isinstance(value, Tensor) for value in entry.values()),
    "optimizer": lambda entry: {"state", "param_groups"} <= entry.keys(),
    "scheduler": lambda entry: "last_epoch" in entry,
    "scaler": lambda entry: "_growth_tracker" in entry,
}
_STATISTICS = ("running_mean", "running_var")
_EVERY_SCHEDULER_SAVES = {"base_lrs", "last_epoch", "verbose", "lr_lambdas"}


class Hints(NamedTuple):
    """What a file may leave unsaid. Each is the option of `lockstep convert` of that name."""

    optimizer: str | None = None
    frozen: Sequence[str] = ()
    buffers: Sequence[str] = ()
    scheduler_every: int | None = None
    skip: Sequence[str] = ()
    weights_only: bool = False


class Contents(NamedTuple):
    """A file's run, the key of each part (none for a bare `state_dict`) and its other keys."""

    checkpoint: spec.Checkpoint
    keys: dict[str, str]
    left_out: list[str]


def load(path: PathLike, hints: Hints = Hints()) -> Contents:  # noqa: B008
    """Reads a bare `state_dict`, or a dict of a model's, optimizer's, scheduler's and scaler's."""
    saved = _unpickle(path)
    if all(isinstance(value, Tensor) for value in saved.values()):
        keys, parts, left_out = {}, {"model": saved}, []
    else:
        keys = _find_parts(path, saved, hints)
        parts = {part: saved[key] for part, key in keys.items()}
        left_out = [str(key) for key in saved if key not in keys.values()]
    model = _model(parts["model"], hints)
    try:
        live = _revive(parts, model, hints) if "optimizer" in parts else ()
    except (AttributeError, IndexError, KeyError, TypeError) as error:
        raise ValueError(
            f"the state in {path} is not as PyTorch saves it ({error!r}); pass --weights-only"
        ) from error
    return Contents(snapshot(model, *live, scheduler_every=hints.scheduler_every), keys, left_out)


def save(checkpoint: spec.Checkpoint, path: PathLike, like: Contents | None = None) -> None:
    """Writes what `load_state_dict` takes, with the keys and the order of parameters of `like`."""
    layout = like.checkpoint if like else _layout(checkpoint)
    model = _model_like(layout)
    if checkpoint.optimizer is None:
        restore(checkpoint, model)
        parts = {}
    else:
        parts = _training_state(checkpoint, model, layout)
    parts["model"] = {name: tensor.detach() for name, tensor in model.tensors.items()}
    keys = like.keys if like else {}
    saved = {keys.get(part, part): parts[part] for part in _PARTS if part in parts}
    with replacing(path) as draft:
        try:
            with draft.open("wb") as file:
                torch.save(saved if keys or len(parts) > 1 else parts["model"], file)
        except (OSError, RuntimeError) as error:  # a full disk also trips PyTorch's own clean-up
            raise unwritten(path, error.__context__ or error) from error


class _StandIn(nn.Module):
    """A module with any `state_dict`, and no code."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        self.tensors = tensors

    def state_dict(self, **_: Any) -> dict[str, Tensor]:  # type: ignore[override]
        return self.tensors


def _unpickle(path: PathLike) -> StateDict:
    try:
        saved = torch.load(file_path(path), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ValueError(
            f"{path} is not a torch.save file of only tensors and plain values, and loading "
            "anything else could run code; save it again with only state_dict()s and Python's "
            f"numbers{_objects_in(path)}"
        ) from error
    except (FileNotFoundError, IsADirectoryError, PermissionError, MemoryError):
        raise
    except Exception as error:  # the unpickler raises whatever the bytes lead it to
        raise ValueError(f"{path} is truncated, or is not a file from torch.save") from error
    if not isinstance(saved, Mapping) or not saved:
        raise ValueError(f"{path} holds no state_dict, but a {type(saved).__name__}")
    return saved


def _objects_in(path: PathLike) -> str:
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(file_path(path))
    except (pickle.UnpicklingError, RuntimeError, ValueError):  # it reads only the zip format
        return ""
    return f", and without {sorted(names)[:5]}" if names else ""


def _find_parts(path: PathLike, saved: StateDict, hints: Hints) -> dict[str, str]:
    """The key of each part. Parts are told by their contents, as everyone names them otherwise."""
    for key in set(hints.skip) - saved.keys():
        raise ValueError(f"{path} has no {key!r} to skip{suggestion(key, map(str, saved))}")
    keys: dict[str, str] = {}
    for key, entry in saved.items():
        fitting = [
            part for part, test in _PARTS.items() if isinstance(entry, Mapping) and test(entry)
        ]
        if not fitting or key in hints.skip or (hints.weights_only and fitting != ["model"]):
            continue
        if (other := keys.setdefault(fitting[-1], key)) != key:
            raise ValueError(
                f"both {other!r} and {key!r} in {path} look like the {fitting[-1]}; "
                "leave one out with --skip"
            )
    if "model" not in keys:
        raise ValueError(f"{path} holds no model's state_dict among {list(saved)[:10]}")
    return keys if "optimizer" in keys else {"model": keys["model"]}


def _model(state: StateDict, hints: Hints) -> _StandIn:
    ties: dict[object, Names] = {}
    for name, tensor in state.items():
        check_tensor(repr(name), tensor)
        if not isinstance(name, str):
            raise ValueError(f"a state_dict's keys are names, but this one has {name!r}")
        memory = (tensor.data_ptr(), tensor.shape, tensor.stride()) if tensor.numel() else name
        ties[memory] = (*ties.get(memory, ()), name)
    for pattern in (*hints.frozen, *hints.buffers):
        if not matches(pattern, state):
            raise ValueError(f"{pattern!r} matches no tensor{suggestion(pattern, state)}")
    tensors: dict[str, Any] = {}
    for names in ties.values():
        tensor = state[names[0]].detach()
        is_buffer = not tensor.is_floating_point() or names[0].endswith(_STATISTICS)
        if not is_buffer and not any(matches(pattern, names) for pattern in hints.buffers):
            trained = not any(matches(pattern, names) for pattern in hints.frozen)
            tensor = nn.Parameter(tensor, trained)
        tensors |= dict.fromkeys(names, tensor)
    return _StandIn({name: tensors[name] for name in state})


def _revive(parts: Mapping[str, StateDict], model: _StandIn, hints: Hints) -> tuple[Any, ...]:
    """The saved optimizer, scheduler and scaler, over the model's parameters."""
    saved = parts["optimizer"]
    kind = recognition.optimizer_class(saved, hints.optimizer)
    parameters = named_parameters(model)
    names = recognition.parameter_names(
        saved,
        kind,
        {names: tuple(parameter.shape) for names, parameter in parameters.items()},
        {names for names, parameter in parameters.items() if not parameter.requires_grad},
    )
    groups = saved["param_groups"]
    optimizer = getattr(torch.optim, kind)(
        [{"params": [parameters[names[at]] for at in group["params"]]} for group in groups],
        **{key: groups[0][key] for key in OPTIMIZERS[kind]().settings if key in groups[0]},
    )
    scheduler = _scheduler(parts["scheduler"], optimizer) if "scheduler" in parts else None
    optimizer.load_state_dict(saved)
    scaler = GradScaler("cpu", enabled="scaler" in parts)
    scaler.load_state_dict(dict(parts.get("scaler", {})))
    return optimizer, scheduler, scaler


def _scheduler(saved: StateDict, optimizer: torch.optim.Optimizer) -> LRScheduler:
    fields = {key for key in saved if not key.startswith("_")} - _EVERY_SCHEDULER_SAVES
    scheduler: LRScheduler | None = None
    if not fields and "lr_lambdas" in saved:
        scheduler = LambdaLR(optimizer, lambda _: 1.0)  # its function is never saved
    for kind, described in scheduler_state.SCHEDULERS.items():
        if fields == described.model_fields.keys():
            scheduler = kind(optimizer, **{field: saved[field] for field in fields})
    if scheduler is None:
        raise ValueError(
            f"the scheduler, with its settings {sorted(fields)}, cannot be carried over; StepLR, "
            "ExponentialLR, CosineAnnealingLR and LambdaLR can. Leave it out with --skip"
        )
    scheduler.last_epoch = saved["last_epoch"]
    return scheduler


def _layout(checkpoint: spec.Checkpoint) -> spec.Checkpoint:
    """A checkpoint of the same model that has PyTorch's order of parameters, if that is needed."""
    if checkpoint.optimizer is None or checkpoint.param_groups:
        return checkpoint
    if checkpoint.model is None:
        raise ValueError(
            "PyTorch loads an optimizer's state by position, and JAX does not know your model's "
            "order; pass --like with any torch.save file of that model and optimizer, "
            "or --weights-only"
        )
    model = build_model(checkpoint.model, dtype=next(iter(checkpoint.weights.values())).dtype)
    return snapshot(model, build_optimizer(checkpoint.optimizer, model))


def _model_like(layout: spec.Checkpoint) -> _StandIn:
    settings = layout.settings()
    tensors: dict[str, Tensor] = {}
    for names in layout.tensor_names():
        tensor = from_numpy(layout.weights[names[0]].copy())
        if names in settings:
            tensor = nn.Parameter(tensor, requires_grad=settings[names] is not None)
        tensors |= dict.fromkeys(names, tensor)
    return _StandIn({name: tensors[name] for name in layout.weights})


def _training_state(
    checkpoint: spec.Checkpoint, model: _StandIn, layout: spec.Checkpoint
) -> dict[str, Any]:
    """Loads the model, and gives the `state_dict`s of its optimizer, scheduler and scaler."""
    if layout.optimizer is None:
        raise ValueError("the file given with --like holds no optimizer to take the order from")
    optimizer = getattr(torch.optim, type(layout.optimizer).__name__)(
        [{"params": [(name, model.tensors[name]) for name in g]} for g in layout.param_groups],
        **layout.optimizer.settings,
    )
    scaler = GradScaler("cpu", enabled=checkpoint.loss_scale is not None)
    restore(checkpoint, model, optimizer, scaler=scaler)
    parts = {"scaler": scaler.state_dict()} if scaler.is_enabled() else {}
    if (saved := checkpoint.schedule) is not None and saved.step is not None:
        old = layout.schedule or saved
        refuse_problems(list(schedule_problems(checkpoint, old.schedule)))
        parts["scheduler"] = scheduler_state.position(checkpoint, optimizer, old.every)
        if type(saved.schedule) not in scheduler_state.SCHEDULERS.values():
            parts["scheduler"]["lr_lambdas"] = [None] * len(optimizer.param_groups)
        elif old.every == 1:
            parts["scheduler"] |= dict(saved.schedule or {})
    return parts | {"optimizer": optimizer.state_dict()}
