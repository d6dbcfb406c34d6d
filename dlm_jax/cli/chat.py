"""`dlm chat`."""

import argparse
import contextlib
import sys
from collections.abc import Iterator

from dlm_jax import storage
from dlm_jax.checkpoints.model import Description, Model, load
from dlm_jax.cli import live_view
from dlm_jax.cli.chat_history import History
from dlm_jax.cli.generate import described_by, settings_from
from dlm_jax.errors import UserError, notify, printable, require_integer
from dlm_jax.inference.engine import Engine
from dlm_jax.inference.registry import make_sampler
from dlm_jax.inference.request import Request
from dlm_jax.inference.results import unless_diverged
from dlm_jax.runs.store import describe_settings
from dlm_jax.tasks.data.chats import Chat

_HELP = "/undo takes back a turn, /reset starts again, and /exit or Ctrl-D leaves."


def chat(arguments: argparse.Namespace) -> None:
    described = described_by(arguments)
    if not described.tokenizer.has_chat_template:
        raise UserError(f"{arguments.model} has no chat template. Use `dlm generate` with it.")
    history = History(arguments.history)
    if arguments.system is not None:
        history.set_system(arguments.system)
    require_integer("--seed", arguments.seed, least=0)
    # The flags and the file are tried now, so that a mistake does not wait for the weights.
    history.chat().check_fits(described.tokenizer)
    method, settings = settings_from(arguments, described, [], False)
    make_sampler(method, settings).check_fits(described.config)
    if arguments.history and not storage.as_path(arguments.history).exists():
        history.save()

    changes = {"adapter": arguments.adapter, "quantize": arguments.quantize}
    model = load(arguments.model, arguments.dtype, arguments.mesh, **changes)
    notify(f"Decoding with {method}: {describe_settings(settings)}\n{_HELP}")
    for line in _lines():
        if line == "/exit":
            break
        if line in ("/undo", "/reset"):
            history.take_back(every_turn=line == "/reset")
        elif line.startswith("/") and line[1:].isalpha():
            notify(f"There is no command {line}. {_HELP}")
        else:
            asked = {"role": "user", "content": line}
            try:
                reply = _reply(model, described, history.chat(asked), arguments)
            except UserError as error:
                notify(f"dlm: {error} That turn was left out. {_HELP}")
                continue
            print(printable(reply) + "\n" if sys.stdout.isatty() else reply, flush=True)
            history.turns += [asked, {"role": "assistant", "content": reply}]
            history.save()


def _lines() -> Iterator[str]:
    is_typed = sys.stdin.isatty() and sys.stdout.isatty()
    if is_typed:
        with contextlib.suppress(ImportError):  # Windows has none.
            import readline  # noqa: F401  # Importing it gives `input` editing and a history.
    while True:
        try:
            if line := input("> " * is_typed).strip():
                yield line
        except EOFError:
            return
        except UnicodeDecodeError:
            raise UserError("The input is not UTF-8. Convert it, or set your locale.") from None


def _reply(model: Model, described: Description, chat: Chat, arguments: argparse.Namespace) -> str:
    tokenizer = model.tokenizer
    request = Request(len(chat.messages), tokenizer.encode_chat(chat.messages, **chat.options))
    sampler = make_sampler(*settings_from(arguments, described, request.prompt, False))
    engine = Engine(model, expects_more=False)
    engine.add(request, sampler, arguments.seed)
    finished = live_view.watch(engine, tokenizer) if sys.stdout.isatty() else []
    while not finished:
        finished = engine.step()
    result = unless_diverged(finished[0][1])
    if result.finish_reason == "length":
        notify(f"The reply filled all its {sampler.length} positions. --length allows more.")
    return result.text
