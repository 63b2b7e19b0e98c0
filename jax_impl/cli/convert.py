"""Turns a torch.save file into a checkpoint, or a checkpoint into a torch.save file.

The source's contents decide which. Nothing in it is run: it is loaded with weights_only.
"""

import argparse
from pathlib import Path

import spec
from spec.storage import file_path, is_safetensors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--force", action="store_true", help="replace the output if it exists")
    parser.add_argument("--weights-only", action="store_true", help="convert the model alone")
    parser.add_argument(
        "--like",
        type=Path,
        metavar="FILE",
        help="going back to PyTorch: a torch.save file whose keys and parameter order to follow",
    )
    hints = parser.add_argument_group("what a torch.save file may leave unsaid")
    hints.add_argument("--optimizer", metavar="CLASS", help="its class in torch.optim")
    for option, value, meaning in (
        ("--frozen", "PATTERN", "parameters that are not trained"),
        ("--buffers", "PATTERN", "tensors that are not parameters"),
        ("--skip", "KEY", "entries of the file to leave out"),
    ):
        hints.add_argument(
            option, action="extend", nargs="+", default=[], metavar=value, help=meaning
        )
    hints.add_argument(
        "--scheduler-every",
        type=int,
        metavar="STEPS",
        help="optimizer steps to one step of the scheduler",
    )


def run(options: argparse.Namespace) -> int:
    source, output = options.source, file_path(options.output)
    going_back = is_safetensors(source)
    if output.exists() and output.samefile(file_path(source)):
        raise ValueError(f"{output} is the source itself; give another path")
    if output.exists() and not options.force:
        raise FileExistsError(f"{output} exists; give another path, or --force to replace it")
    if output.suffix in ((".safetensors",) if going_back else (".pt", ".pth")):
        made = "a torch.save file" if going_back else "a safetensors checkpoint"
        raise ValueError(f"{source} converts to {made}, which must not be named {output}")
    if options.like and not going_back:
        raise ValueError(f"--like is for going back to PyTorch, but {source} is no checkpoint")

    import torch_ref

    files = torch_ref.files
    hints = files.Hints(**{field: getattr(options, field) for field in files.Hints._fields})
    if going_back:
        checkpoint = spec.Checkpoint.load(source)
        left_out = ["fit's history and place in the data"] * bool(checkpoint.run)
        left_out += ["the best weights"] * bool(checkpoint.best_weights)
        if options.weights_only:
            checkpoint = spec.Checkpoint(checkpoint.weights)
        like = options.like and files.load(options.like, hints)
        left_out += map(repr, like.left_out if like else ())
        files.save(checkpoint, output, like)
    else:
        checkpoint, _, keys = files.load(source, hints)
        left_out = list(map(repr, keys))
        checkpoint.save(output)
    held = [f"{len(checkpoint.weights)} tensors"]
    held += [f"{type(checkpoint.optimizer).__name__}'s state"] * bool(checkpoint.optimizer)
    held += ["the schedule's step"] * bool(checkpoint.schedule)
    held += ["the loss scale"] * bool(checkpoint.loss_scale)
    print(f"wrote {output}: {', '.join(held)}")
    if left_out:
        print(f"left out: {', '.join(left_out)}")
    return 0
