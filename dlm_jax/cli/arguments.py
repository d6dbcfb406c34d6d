"""Every command's flags."""

import argparse
import re
from collections.abc import Sequence
from typing import NoReturn

import dlm_jax
from dlm_jax.errors import UserError

_MODEL_HELP = "a hub id, a Hugging Face or converted folder, or a shipped model's name"
_OVERRIDE = "--config."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="dlm", description="Decode masked diffusion language models in JAX.")
    parser.add_argument("--version", action="version", version=f"dlm-jax {dlm_jax.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, title="commands")

    def command(name: str, handler: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(handler=handler)
        return added

    for name, example, summary in (
        ("run", "sudoku_ordering", "Run an experiment, print its table and save its plot."),
        ("train", "sudoku_small", "Train a model, a policy or an alignment."),
    ):
        added = command(name, "experiments:carry_out", summary)
        add = added.add_argument
        add(
            "config", help=f"a shipped config, such as {example}, a .py file, or a folder to resume"
        )
        add("--out", metavar="FOLDER", help="on a disk or gs://; default: runs/CONFIG")
        add("--rehearse", action="store_true", help="read all the data, then try a tiny model")
        _add_host_flags(added)
        added.epilog = (
            "Override any key as --config.KEY=VALUE, for example --config.seed=1 "
            '--config.mesh="(2,4)". After a stop, the same command resumes.'
        )

    command("list", "configs:list_all", "List the shipped configs.")
    config = command("config", "configs:show", "Print a whole config as a plain Python file.")
    config.add_argument("config", help="a shipped name; --config.KEY=VALUE overrides a key")

    plan = command("plan", "preflight:plan", "Estimate memory and time on a slice, without one.")
    plan.add_argument("config", help="a run's or a training's; --config.KEY=VALUE overrides a key")
    plan.add_argument("--topology", required=True, help="such as v5e:4x4, v6e-8 or h100:8")
    plan.add_argument("--prompt-length", type=int, help="assume it, and read no data")
    plan.add_argument("--estimate", action="store_true", help="skip the TPU or GPU compiler")
    plan.add_argument("--programs", metavar="FOLDER", help="write the compiled programs there")

    verify = command("verify", "preflight:verify", "Check a model's arithmetic on these devices.")
    verify.add_argument("model", help=_MODEL_HELP)
    verify.add_argument("--reference", metavar="FILE", help="from tools/dump_reference.py")
    verify.add_argument("--mesh", type=_mesh, metavar="DATA,MODEL", help="default: the widest")
    _add_host_flags(verify)

    add = command("report", "report:report", "Make tables and plots of runs.").add_argument
    add("runs", nargs="+", metavar="RUN", help="a folder that `dlm run` wrote")
    add("--out", metavar="FOLDER", help="default: the run's folder; for several, runs/report")
    add("--format", choices=("markdown", "csv", "latex"), help="what to print")
    add("--against", default="", metavar="NAME", help="a method or run to compare the rest with")
    add("--order", action="store_true", help="also plot the order of commits, and write a replay")

    grade = command("grade", "report:grade", "Grade a run's saved outputs, with no model.")
    grade.add_argument("run", help="a folder that `dlm run` wrote")
    grade.add_argument("--protocol", help="use its end rule, stop strings and extractor")
    grade.add_argument("--extractor", help="such as sound")
    grade.add_argument("--grader", metavar="FILE.py[:NAME]", help="a function of your own")
    grade.add_argument("--allow-code", action="store_true", help="run the model's programs")
    grade.add_argument("--out", metavar="FOLDER", help="for the regraded copy; default: beside it")

    command("lm_eval", "harness:run", "Run lm_eval's own command, with --model dlm_jax available.")

    _add_generate_flags(command("generate", "generate:generate", "Answer prompts, or fill blanks."))

    chat = command("chat", "chat:chat", "Talk to a model, and watch its tokens being committed.")
    chat.add_argument("--model", required=True, help=_MODEL_HELP)
    chat.add_argument("--adapter", help="an alignment or a PEFT LoRA: a name or a folder")
    chat.add_argument("--system", metavar="TEXT", help="the system message")
    chat.add_argument("--history", metavar="FILE", help="go on from this JSON, and keep it current")
    chat.set_defaults(growth=None)
    _add_decoding_flags(chat)

    for name, summary in (
        ("convert", "Convert a Hugging Face checkpoint to Orbax."),
        ("export", "Write a converted checkpoint back in the Hugging Face layout."),
    ):
        added = command(name, "checkpoints:rewrite", summary)
        added.add_argument("source", help=_MODEL_HELP)
        added.add_argument("destination", help="a new folder")
        added.add_argument("--overwrite", action="store_true", help="replace a checkpoint there")
        added.add_argument("--adapter", help="an alignment or a PEFT LoRA to merge in")

    if argv and argv[0] == "lm_eval":  # Every flag after it is that command's.
        return parser.parse_args(argv[:1], argparse.Namespace(words=list(argv[1:])))
    takes_config = bool(argv) and argv[0] in ("run", "train", "plan", "config")
    rest, overrides = _split_overrides(argv) if takes_config else (list(argv), {})
    arguments = parser.parse_args(rest or ["--help"])
    arguments.overrides = overrides
    return arguments


def _add_host_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("several hosts (docs/pods.md)").add_argument
    add("--coordinator", metavar="HOST:PORT", help="where host 0 listens")
    add("--hosts", type=int, metavar="N", help="how many processes the job has")
    add("--host-id", type=int, metavar="I", help="this one's number, from 0")
    add("--tpu-slice", choices=("gce", "gke"), help="instead, ask the TPU slice for all three")


def _add_generate_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help=_MODEL_HELP)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("prompt", nargs="?", help="text; write [MASK] for each token to fill in")
    source.add_argument("--chat", metavar="FILE", help="a JSON list of {role, content} messages")
    source.add_argument("--file", help="prompts: one a line, or .jsonl or .json; - reads stdin")
    parser.add_argument("--no-blanks", action="store_true", help="read [MASK] as ordinary text")
    parser.add_argument("--no-chat-template", action="store_true", help="send text as it is")
    parser.add_argument("--adapter", help="an alignment or a PEFT LoRA: a name or a folder")

    group = parser.add_argument_group("templates (docs/generate.md)")
    either = group.add_mutually_exclusive_group().add_argument
    either("--template", help="the response's layout, such as 'Step 1:{6} Answer:{4}'")
    either("--template-file", metavar="FILE", help="or a shipped name; JSON lines give one each")
    group.add_argument("--growth", type=float, help="lengthen spans that are less sure than this")
    group.add_argument("--span", metavar="NAME", help="print only this span as the text")

    _add_decoding_flags(parser)
    parser.add_argument("--num-samples", type=int, default=1)
    parser.add_argument("--batch-size", type=int, help="default: 16 for each data shard")
    _add_host_flags(parser)

    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="JSON lines; the default in a pipe")
    output.add_argument("--text", action="store_true", help="plain text, with no live view")
    parser.add_argument("--replay", metavar="FILE", help="replay it as an HTML page, or as a .gif")
    parser.add_argument("--order", metavar="FILE", help="plot each position's commit, as a PNG")


def _add_decoding_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("decoding (docs/samplers.md)").add_argument
    add("--method", help="default: the model's own, or what --threshold or the like implies")
    add("--length", type=int, help="of the response; default: 128, or 0 for a prompt with blanks")
    add("--block-length", type=int, help="default: the model's own, or else 32")
    add("--steps", type=int, help="network calls for each block; default: one for each token")
    add("--budget", type=int, help="the most network calls for a prompt")
    add("--threshold", type=float, help="commit every token at least this sure")
    add("--policy", help="a learned policy: a shipped name, or a folder from `dlm train`")
    add("--theta", type=float, help="a contraction policy's threshold; lower is faster")
    add("--speed", type=float, help="scales an RL policy's chance of each commit")
    add("--policy-temperature", type=float, help="divides an RL policy's logits")
    add("--transfer", choices=("zero_shot",), help="run a policy on a model that is not its own")
    add("--factor", type=float, help="Fast-dLLM's factor rule")
    add("--bound", type=float, help="the entropy bound")
    add("--noise", type=float, help="Gumbel noise on the order")
    add("--cache", choices=("none", "prefix", "dual"))
    add("--refresh-every", type=int, metavar="N", help="run the prompt again only every N blocks")
    add("--drafts", type=int, help="guessed next states that each call verifies; the same tokens")
    add("--temperature", type=float, help="default: 0")
    add("--top-p", type=float)
    add("--top-k", type=int)
    add("--guidance", type=float, help="the classifier-free guidance scale")
    add("--suppress-eos", action="store_const", const=True, help="never write end-of-text")
    add("--defer-end", action="store_const", const=True, help="commit end tokens last")
    add("--no-early-stop", action="store_true", help="go on after the answer has ended")
    add("--seed", type=int, default=0)

    add = parser.add_argument_group("devices").add_argument
    add("--dtype", choices=("float32", "bfloat16"), help="default: the checkpoint's")
    add("--quantize", choices=("int8",), help="hold the matrices in 8 bits")
    add("--mesh", type=_mesh, metavar="DATA,MODEL", help="default: data parallel on all devices")


def _mesh(text: str) -> tuple[int, ...]:
    if not (sizes := re.fullmatch(r"[(\[ ]*(-?\d+) *[,x] *(-?\d+)[)\] ]*", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not two sizes, such as 2,4")
    return tuple(map(int, sizes.groups()))


def _split_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    rest, overrides = [], {}
    words = iter(argv)
    for word in words:
        if not word.startswith(_OVERRIDE):
            rest.append(word)
            continue
        key, equals, value = word.removeprefix(_OVERRIDE).partition("=")
        if not equals and (value := next(words, "--")).startswith("--"):
            raise UserError(f"{word} needs a value, as in {word}=VALUE.")
        overrides[key] = value
    return rest, overrides
