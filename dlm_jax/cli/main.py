"""The `dlm` command. Heavy imports wait until a command runs, so that help is instant."""

import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from dlm_jax.cli.arguments import parse
from dlm_jax.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For locales that are not UTF-8.
    command = ""
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        command = arguments.command
        module, function = arguments.handler.split(":")
        getattr(importlib.import_module(f"dlm_jax.cli.{module}"), function)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # As in `dlm ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except UserError as error:
        return _fail(str(error), 2)
    except OSError as error:
        where = f" {error.filename}:" if error.filename else ""
        return _fail(f"error:{where} {error.strerror or error}. Check the path and the disk.", 1)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return _fail("out of memory. Lower the batch size, or shard the model over a mesh.", 1)
    except KeyboardInterrupt:
        resumes = command in ("run", "train")
        return _fail("stopped." + " The same command resumes it." * resumes, 130)
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _fail(message: str, status: int) -> int:
    printable = "".join(character if character.isprintable() else " " for character in message)
    print(f"dlm: {printable}", file=sys.stderr)
    return status
