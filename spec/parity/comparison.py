"""`compare`, for any two records of one kind."""

from collections.abc import Mapping

from spec import storage
from spec.checkpoint import Checkpoint
from spec.history import History
from spec.parity.layers import compare_traces
from spec.parity.optimizers import compare_optimizers
from spec.parity.report import Report
from spec.parity.runs import compare_checkpoints, compare_histories
from spec.parity.trace import Trace
from spec.parity.updates import OptimizerTrace

Record = Trace | OptimizerTrace | History | Checkpoint

_KINDS: dict[str, type[Record]] = {
    "trace": Trace,
    "optimizer trace": OptimizerTrace,
    "history": History,
    "checkpoint": Checkpoint,
}


def compare(
    reference: Record, candidate: Record, rename: Mapping[str, str] | None = None
) -> Report:
    """Whether two traces, optimizer traces, histories or checkpoints agree, and if not, where.

    Args:
        reference: The one taken to be right, usually PyTorch's.
        candidate: The port's.
        rename: For traces and checkpoints, the candidate's name for each of the reference's layers
            that has another: `{"features.0": "conv1"}`. What lies inside a layer follows it.
    """
    match reference, candidate:
        case Trace(), Trace():
            return compare_traces(reference, candidate, rename or {})
        case Checkpoint(), Checkpoint():
            return compare_checkpoints(
                reference.renamed(rename) if rename else reference, candidate
            )
        case History(), History() if not rename:
            return compare_histories(reference, candidate)
        case OptimizerTrace(), OptimizerTrace() if not rename:
            return compare_optimizers(reference, candidate)
    kinds = f"{type(reference).__name__} and {type(candidate).__name__}"
    if type(reference) is type(candidate) and isinstance(reference, Record):
        raise ValueError(f"a rename map is for traces and checkpoints, not for {kinds}")
    raise TypeError(
        f"compare takes two traces, optimizer traces, histories or checkpoints, not {kinds}"
    )


def load(path: storage.PathLike) -> Record:
    """Whichever record a file holds."""
    kind = storage.kind_of(path)
    if kind not in _KINDS:
        raise ValueError(f"{path} holds a {kind}, which cannot be compared")
    return _KINDS[kind].load(path)
