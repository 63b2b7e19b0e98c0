"""Between Hugging Face's BERT checkpoints, as they are published, and `spec.Bert`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from spec import hub
from spec.checkpoint import Checkpoint
from spec.messages import suggestion
from spec.models.bert import Bert
from spec.models.bert_heads import (
    Classification,
    Head,
    MaskedLM,
    SequenceClassification,
    TokenClassification,
)
from spec.parameters import initial_weights
from spec.storage import PathLike, Tensors

HeadChoice = Head | Literal["none"] | None

# In both tables, the first name for a thing is the one that is written.
_ARCHITECTURES: dict[str, type[Head] | None] = {
    "BertModel": None,
    "BertForMaskedLM": MaskedLM,
    "BertForPreTraining": MaskedLM,
    "BertForSequenceClassification": SequenceClassification,
    "BertForTokenClassification": TokenClassification,
}
_ACTIVATIONS = {
    **{name: name for name in ("gelu", "relu", "leaky_relu", "tanh", "sigmoid")},
    **dict.fromkeys(("gelu_pytorch_tanh", "gelu_new", "gelu_fast"), "gelu_tanh"),
    "gelu_python": "gelu",
    "linear": "identity",
}
_SUPPORTED = {
    "model_type": ["bert"],
    "position_embedding_type": ["absolute"],
    "hidden_act": list(_ACTIVATIONS),
}
_MUST_BE_OFF = (
    "is_decoder",
    "add_cross_attention",
    "pruned_heads",
    "quantization_config",
    "auto_map",
)
_OURS_ONLY = {"head", "add_pooling_layer"}
_BUFFERS = ("embeddings.position_ids", "embeddings.token_type_ids")
_HEADS = ("cls.", "classifier.", "qa_outputs.")
_TIED = ("cls.predictions.decoder.weight", "cls.predictions.decoder.bias")


def read(
    name_or_folder: PathLike,
    head: HeadChoice,
    revision: str | None,
    seed: int,
    changes: Mapping[str, Any],
) -> tuple[Bert, Tensors]:
    """A checkpoint's description and its weights, under the names of the model described."""
    if not (isinstance(head, Head | None) or head == "none"):
        raise TypeError(f"head must be such as spec.SequenceClassification(), not {head!r}")
    for key in changes.keys() - Bert.model_fields.keys():
        of_a_head = key in (*SequenceClassification.model_fields, "id2label", "label2id")
        advice = "; give it to head=" if of_a_head else suggestion(key, Bert.model_fields)
        raise ValueError(f"spec.Bert has no setting {key!r}{advice}")
    # The settings come first, so that a refusal needs no download of weights.
    settings = hub.read_json(hub.locate(name_or_folder, revision) / "config.json")
    config = _described(name_or_folder, settings).replace(**changes)
    tensors = _tidied(hub.read_tensors(hub.locate(name_or_folder, revision, weights=True)))
    if config.tie_word_embeddings and _TIED[0] in tensors:  # a file may keep either name
        tensors.setdefault("embeddings.word_embeddings.weight", tensors[_TIED[0]])
    final = _own_head(name_or_folder, settings, tensors) if head is None else head
    config = config.replace(
        head=final if isinstance(final, Head) else None,
        add_pooling_layer=isinstance(final, SequenceClassification) or _has(tensors, "pooler."),
    )
    prefix = "bert." if config.head else ""
    weights = {prefix + name: t for name, t in tensors.items() if not name.startswith(_HEADS)}
    # A language head has no settings to change, so a trained one is always kept.
    if head is None or (isinstance(head, MaskedLM) and _has(tensors, "cls.predictions.")):
        return config, weights | _head_weights(config, tensors)
    drawn = _HEADS if _has(tensors, "pooler.") else (*_HEADS, "bert.pooler.")
    new = {name: p for name, p in config.parameters().items() if name.startswith(drawn)}
    return config, weights | initial_weights(new, seed, np.float32)


def write(folder: PathLike, checkpoint: Checkpoint, positions: np.ndarray) -> None:
    """Writes a BERT. transformers has no sinusoids, so the `positions` go in as a learned table."""
    config = checkpoint.model
    assert isinstance(config, Bert)
    tied = _TIED if config.tie_word_embeddings else ()
    tensors = {name: tensor for name, tensor in checkpoint.weights.items() if name not in tied}
    _check_unchanged(config, tensors)
    settings = {name: value for name, value in config if name not in _OURS_ONLY} | {
        "architectures": [_name_in(_ARCHITECTURES, config.head and type(config.head))],
        "model_type": "bert",
        "position_embedding_type": "absolute",
        "hidden_act": _name_in(_ACTIVATIONS, config.hidden_act),
        "dtype": positions.dtype.name,
    }
    if isinstance(config.head, Classification):
        labels = config.head.labels or _unnamed(config.head.num_labels)
        settings["id2label"] = dict(enumerate(labels))
        settings["label2id"] = {label: index for index, label in enumerate(labels)}
    if isinstance(head := config.head, SequenceClassification):
        settings["problem_type"] = head.problem_type
        if head.cross_encoder_activation:
            settings["sentence_transformers"] = {"activation_fn": head.cross_encoder_activation}
    tensors[f"{'bert.' if config.head else ''}embeddings.position_embeddings.weight"] = positions
    hub.write_weights(Path(folder), tensors)
    hub.write_json(Path(folder) / "config.json", settings)


def _check_unchanged(config: Bert, tensors: Tensors) -> None:
    """transformers would fill what is missing at random."""
    described = {(name, parameter.shape) for name, parameter in config.parameters().items()}
    held = {(name, tensor.shape) for name, tensor in tensors.items() if name != _TIED[1]}
    if odd := described ^ held:
        raise ValueError(
            f"the model no longer matches its config, as at {min(odd)[0]!r}, so transformers "
            "could not load it; nothing was written. Save a snapshot instead"
        )


def bert_config(model: Any) -> Bert:
    """The description of one of our BERTs, on either side."""
    config = getattr(model, "config", None)
    if not isinstance(config, Bert):
        raise TypeError(
            f"the model must be a BERT from from_pretrained or build_model, not {type(model)}"
        )
    return config


def _described(source: PathLike, settings: Mapping[str, Any]) -> Bert:
    for key, supported in _SUPPORTED.items():
        if settings.get(key, supported[0]) not in supported:
            raise ValueError(
                f"{source} has {key} {settings[key]!r}, which is not supported; "
                f"it must be {' or '.join(map(repr, supported))}"
            )
    for key in _MUST_BE_OFF:
        if settings.get(key):
            raise ValueError(f"{source} sets {key} to {settings[key]!r}, which is not supported")
    fields = {key: settings[key] for key in settings.keys() & Bert.model_fields.keys() - _OURS_ONLY}
    return Bert(**fields | {"hidden_act": _ACTIVATIONS[settings.get("hidden_act", "gelu")]})


def _tidied(tensors: Tensors) -> Tensors:
    """Under today's names, without the `bert.` prefix and the buffers that were once saved."""
    tidy = {}
    for name, tensor in tensors.items():
        name = re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))
        if not name.endswith(_BUFFERS):
            tidy[name.removeprefix("bert.")] = tensor
    return tidy


def _own_head(source: PathLike, settings: Mapping[str, Any], tensors: Tensors) -> Head | None:
    if settings.get("architectures"):
        architecture = settings["architectures"][0]
    elif _has(tensors, "cls.predictions."):
        architecture = "BertForMaskedLM"
    else:
        architecture = "BERT with an unnamed head" if _has(tensors, _HEADS) else "BertModel"
    if architecture not in _ARCHITECTURES:
        raise ValueError(
            f"{source} is a {architecture}, whose head is not supported; "
            "pass head= for a new one, or head='none' for the encoder alone"
        )
    kind = _ARCHITECTURES[architecture]
    if kind is None or not issubclass(kind, Classification):
        return kind() if kind else None
    names = {int(index): name for index, name in (settings.get("id2label") or {}).items()}
    labels = tuple(str(names[index]) for index in sorted(names))
    count = len(labels) or settings.get("num_labels", 2)
    head = kind(num_labels=count, labels=None if labels in ((), _unnamed(count)) else labels)
    if not isinstance(head, SequenceClassification):
        return head
    activation = (settings.get("sentence_transformers") or {}).get("activation_fn")
    return head.replace(
        problem_type=settings.get("problem_type"),
        cross_encoder_activation=activation or settings.get("sbert_ce_default_activation_function"),
    )


def _head_weights(config: Bert, tensors: Tensors) -> Tensors:
    if config.head is None:
        return {}
    start = "cls.predictions." if isinstance(config.head, MaskedLM) else "classifier."
    weights = {name: tensor for name, tensor in tensors.items() if name.startswith(start)}
    if "cls.predictions.decoder.bias" in weights:  # the one that transformers computes with
        weights.pop("cls.predictions.bias", None)
    return weights


def _has(tensors: Tensors, start: str | tuple[str, ...]) -> bool:
    return any(name.startswith(start) for name in tensors)


def _unnamed(count: int) -> tuple[str, ...]:
    return tuple(f"LABEL_{index}" for index in range(count))


def _name_in(table: Mapping[str, Any], ours: Any) -> str:
    for name, value in table.items():
        if value == ours:
            return name
    raise ValueError(f"transformers' BERT has no {ours!r}; save a snapshot instead")
