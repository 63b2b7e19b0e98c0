"""What Lockstep computes, described once and free of any framework."""

from spec import metrics
from spec.checkpoint import Checkpoint
from spec.groups import Group
from spec.history import History
from spec.initializers import (
    Constant,
    KaimingNormal,
    KaimingUniform,
    Normal,
    Uniform,
    XavierNormal,
    XavierUniform,
)
from spec.losses import MSE, NLL, BCEWithLogits, CrossEntropy, Hinge, Loss
from spec.models.attention import SelfAttention
from spec.models.base import Model
from spec.models.bert import Bert
from spec.models.bert_heads import MaskedLM, SequenceClassification, TokenClassification
from spec.models.bert_layer import BertLayer
from spec.models.embedding_net import EmbeddingNet
from spec.models.mlp import MLP
from spec.models.row_encoder import RowEncoder
from spec.optimizers import (
    ASGD,
    SGD,
    Adadelta,
    Adafactor,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Muon,
    NAdam,
    Optimizer,
    RAdam,
    RMSprop,
    Rprop,
)
from spec.parity.comparison import compare
from spec.parity.report import Cause, Report
from spec.parity.trace import Trace
from spec.parity.updates import OptimizerTrace
from spec.recipe import ClipNorm, ClipValue, EarlyStopping, GradScaler, Recipe
from spec.schedules import (
    ConstantWarmup,
    CosineAnnealingLR,
    CosineWarmup,
    ExponentialLR,
    LinearWarmup,
    Schedule,
    StepLR,
)
from spec.training.guards import NonFiniteLossError

__all__ = [
    "ASGD",
    "MLP",
    "MSE",
    "NLL",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "BCEWithLogits",
    "Bert",
    "BertLayer",
    "Cause",
    "Checkpoint",
    "ClipNorm",
    "ClipValue",
    "Constant",
    "ConstantWarmup",
    "CosineAnnealingLR",
    "CosineWarmup",
    "CrossEntropy",
    "EarlyStopping",
    "EmbeddingNet",
    "ExponentialLR",
    "GradScaler",
    "Group",
    "Hinge",
    "History",
    "KaimingNormal",
    "KaimingUniform",
    "LinearWarmup",
    "Loss",
    "MaskedLM",
    "Model",
    "Muon",
    "NAdam",
    "NonFiniteLossError",
    "Normal",
    "Optimizer",
    "OptimizerTrace",
    "RAdam",
    "RMSprop",
    "Recipe",
    "Report",
    "RowEncoder",
    "Rprop",
    "Schedule",
    "SelfAttention",
    "SequenceClassification",
    "StepLR",
    "TokenClassification",
    "Trace",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "compare",
    "metrics",
]
