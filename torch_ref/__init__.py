"""The reference: every description in `spec`, in plain `torch.nn` and `torch.optim`."""

from torch_ref import activations, files
from torch_ref.gradients import accumulate_gradients
from torch_ref.losses import build_loss
from torch_ref.models import build_model
from torch_ref.optim import build_optimizer, clip_gradients
from torch_ref.optimizer_tracing import trace_optimizer
from torch_ref.pretrained import from_pretrained, save_pretrained
from torch_ref.schedules import build_schedule
from torch_ref.state import restore, snapshot
from torch_ref.tracing import trace
from torch_ref.train import fit, predict

__all__ = [
    "accumulate_gradients",
    "activations",
    "build_loss",
    "build_model",
    "build_optimizer",
    "build_schedule",
    "clip_gradients",
    "files",
    "fit",
    "from_pretrained",
    "predict",
    "restore",
    "save_pretrained",
    "snapshot",
    "trace",
    "trace_optimizer",
]
