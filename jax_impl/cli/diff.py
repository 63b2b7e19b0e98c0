"""Compare two saved traces, optimizer traces, histories or checkpoints.

Exits with 0 if they agree, 1 if they do not, and 2 for bad input.
"""

import argparse
from pathlib import Path

from spec import storage
from spec.parity.comparison import compare, load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reference", help="the file taken to be right, usually PyTorch's")
    parser.add_argument("candidate", help="the port's file")
    parser.add_argument(
        "--rename",
        action="append",
        default=[],
        type=_pair,
        metavar="OLD=NEW",
        help="the candidate's name for one of the reference's layers; may be repeated",
    )
    parser.add_argument("--html", metavar="FILE", help="also write the whole report as a page")


def run(options: argparse.Namespace) -> int:
    files = (options.reference, options.candidate)
    own, theirs = map(storage.kind_of, files)
    if own != theirs:
        raise ValueError(f"{files[0]} holds a {own} and {files[1]} a {theirs}; give two of a kind")
    if options.html and Path(options.html).resolve() in [Path(file).resolve() for file in files]:
        raise ValueError(f"--html {options.html} would overwrite a file that is being compared")
    report = compare(load(files[0]), load(files[1]), dict(options.rename))
    print(report)
    if options.html:
        report.save(options.html)
    return 0 if report.ok else 1


def _pair(text: str) -> tuple[str, str]:
    old, equals, new = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form OLD=NEW")
    return old.strip(), new.strip()
