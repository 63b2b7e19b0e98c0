"""Prints what a checkpoint holds."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import spec


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path)


def run(options: argparse.Namespace) -> int:
    checkpoint = spec.Checkpoint.load(options.checkpoint)
    print(_table(list(_facts(checkpoint))), _table(list(_tensors(checkpoint))), sep="\n\n")
    return 0


def _facts(checkpoint: spec.Checkpoint) -> Iterator[tuple[str, str]]:
    tensors = [checkpoint.weights[names[0]] for names in checkpoint.tensor_names()]
    yield "model", str(checkpoint.model or "a custom module")
    yield "weights", f"{sum(t.size for t in tensors):,} values in {len(tensors)} tensors"
    yield (
        "optimizer",
        str(checkpoint.optimizer.replace(groups=()) if checkpoint.optimizer else "none"),
    )
    if saved := checkpoint.schedule:
        step = "an unknown step" if saved.step is None else f"step {saved.step}"
        yield "schedule", f"{saved.schedule or 'not described'}, at {step}"
    if scale := checkpoint.loss_scale:
        yield (
            "loss scale",
            f"{scale.scale:g}, for {scale.growth_tracker} good steps; {scale.scaler}",
        )
    if (run := checkpoint.run) and (history := checkpoint.history):
        yield "recipe", str(run.recipe.replace(optimizer=None, schedule=None))
        position = f"{history.epochs} of {run.recipe.epochs} epochs and {run.epoch_step} steps"
        yield "position", position + ", stopped early" * history.stopped_early
        yield "history", str(history)


def _tensors(checkpoint: spec.Checkpoint) -> Iterator[tuple[str, ...]]:
    settings = checkpoint.settings()
    common = checkpoint.optimizer.settings if checkpoint.optimizer else {}
    yield "tensor", "shape", "type", ""
    for names in checkpoint.tensor_names():
        tensor = checkpoint.weights[names[0]]
        notes = [f"tied to {name}" for name in names[1:]]
        if names[0] in checkpoint.buffers:
            notes.append("buffer")
        elif own := settings.get(names):
            notes += [f"{key}={v}" for key, v in own.settings.items() if v != common[key]]
            state = next(filter(None, map(checkpoint.optimizer_state.get, names)), {})
            notes += [f"step {int(state['step'])}"] if "step" in state else []
            notes += sorted(state.keys() - {"step"})
        elif checkpoint.optimizer:
            notes.append("frozen")
        yield names[0], str(tensor.shape), str(tensor.dtype), ", ".join(notes)


def _table(rows: Sequence[Sequence[str]]) -> str:
    # A name from the file must not send control codes to the terminal.
    rows = [[cell if cell.isprintable() else ascii(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
