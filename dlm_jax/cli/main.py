"""The `dlm` command. Heavy imports wait until a command runs, so that help is instant."""

import importlib
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from dlm_jax.cli.arguments import asks_for_hosts, parse
from dlm_jax.errors import UserError, describe_os_error, first_line


def main(argv: Sequence[str] | None = None) -> int:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For locales that are not UTF-8.
    command, in_job = "", False
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        command = arguments.command
        if asks_for_hosts(arguments):
            importlib.import_module("dlm_jax.cli.job").join(arguments)
            in_job = True
        module, function = arguments.handler.split(":")
        status = getattr(importlib.import_module(f"dlm_jax.cli.{module}"), function)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # As in `dlm ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except UserError as error:
        return 2 if in_job and _leader_tells(error) else _fail(str(error), 2)
    except OSError as error:
        return _fail(describe_os_error(error), 1)
    except KeyboardInterrupt as error:
        resumes = command in ("run", "train")
        if in_job and _leader_tells(error):
            return 130
        return _fail("stopped." + " The same command resumes it." * resumes, 130)
    except Exception as error:
        if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
            return _fail("out of memory. Lower the batch size, or shard the model over a mesh.", 1)
        if type(error).__module__.startswith(("gcsfs", "google", "aiohttp")):
            return _fail(f"the bucket: {first_line(error)}. Check its name and your login.", 1)
        if not in_job:
            raise
        # A lost host shows up as any kind of error. Leave at once: the others cannot be waited for.
        traceback.print_exc()
        os._exit(_fail("this job cannot go on. If a host was lost, the same command resumes.", 1))
    finally:
        signal.signal(signal.SIGTERM, previous)
    return status or 0


def _leader_tells(error: BaseException) -> bool:
    from dlm_jax import hosts

    return isinstance(error, hosts.SharedError | KeyboardInterrupt) and not hosts.is_leader()


def _fail(message: str, status: int) -> int:
    printable = "".join(character if character.isprintable() else " " for character in message)
    print(f"dlm: {printable}", file=sys.stderr, flush=True)
    return status
