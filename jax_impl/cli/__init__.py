"""The `lockstep` command. Each module here is a subcommand with `add_arguments` and `run`.

This is the only part of `jax_impl` that may import `torch_ref`, and only inside a `run`.
"""

import argparse
import importlib
import importlib.metadata
import pkgutil
import sys
from collections.abc import Sequence

_BAD_INPUT = 2
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Exits with 0 for success, 1 where two things diverge and 2 for bad input."""
    parser = argparse.ArgumentParser(
        prog="lockstep", description="PyTorch's training steps in JAX."
    )
    parser.add_argument(
        "--version", action="version", version=importlib.metadata.version("jax-lockstep")
    )
    commands = parser.add_subparsers(required=True, metavar="command")
    for _, name, _ in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{name}")
        summary = str(module.__doc__).splitlines()[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    try:
        return options.run(options)
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        problem = 'this command needs PyTorch; install it with: pip install "torch>=2.13"'
    except (OSError, ValueError) as error:
        problem = str(error)
    except KeyboardInterrupt:
        return _INTERRUPTED
    print(f"lockstep: {problem}", file=sys.stderr)
    return _BAD_INPUT
