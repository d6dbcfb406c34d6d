"""What a task provides: examples, protocols to prompt them by, and graders."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from dlm_jax.checkpoints.model import Description
from dlm_jax.errors import UserError, require_choice
from dlm_jax.storage import Json
from dlm_jax.tasks.answers import after_reasoning
from dlm_jax.tasks.code.sandbox import Program
from dlm_jax.tasks.data.source import WHOLE_ROW, Source
from dlm_jax.tasks.protocol import Protocol

SPLITS = ("test", "validation", "train")
T = TypeVar("T")


class Example(NamedTuple):
    id: int | str
    fields: dict[str, Any]
    level: str | None = None
    """A difficulty or size, by which tables break down the accuracy."""
    others: Mapping[str, Any] = MappingProxyType({})
    """The rest of its row, which the task does not read, with the id and the level as given."""

    @property
    def row(self) -> Json:
        """A copy of all that is known of it, for a user's function to read or change."""
        named = {"id": self.id} | ({} if self.level is None else {"level": self.level})
        return copy.deepcopy(named | dict(self.others) | self.fields)


class Grade(NamedTuple):
    correct: bool
    answer: str | None
    """What the grader took the answer to be; None if it found none."""
    score: float | None = None
    """The partial credit, from 0 to 1, where a protocol gives any."""
    reason: str | None = None
    """Why a program failed."""
    measures: dict[str, float] | None = None
    """Further figures, whose means the table shows."""


class Prompts(NamedTuple):
    tokens: list[list[int]]
    response_length: int


Grader = Callable[[Json, str], Grade | Program]
"""A function of an example's fields and the model's text. A `Program` has still to be run."""

Examples = Callable[[Source, Protocol], Iterator[Example]]
Shots = Callable[[Source, Protocol], Iterator[Sequence[Json]]]
"""A function that yields the worked examples to put before each prompt in turn."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    examples: Examples
    check: Callable[[Any], Json]
    """Validates a row in its publisher's layout, and returns the fields to prompt and grade by."""
    protocols: Sequence[Protocol]
    """The first is the default."""
    graders: Mapping[str, Grader]
    """A protocol picks one of these by its `extractor`."""
    shots: Mapping[str, Shots] = dataclasses.field(default_factory=dict)
    own_prompts: Callable[[list[Example], Description], Prompts] | None = None
    """Builds the prompts' tokens, for a task whose prompts are not text."""
    data_note: Callable[[Source], str] = lambda source: ""
    """How the data that were found differ from the published set. It is printed under the table."""
    default_size: int = 0
    """How many examples to take of a generator's endless stream, if no limit is given."""
    is_endless: bool = False
    """Whether the examples are such a stream even when data are given, which only train a model."""
    splits_files: bool = False
    """Whether it divides a user's one file into the splits."""
    takes_text: bool = False
    """Whether `check` takes a bare line, as well as a row of fields."""
    sound_graders: Collection[str] = ("sound",)
    """The graders that are ours. They read only what follows a model's reasoning."""
    code_graders: Collection[str] = ()
    number_graders: Collection[str] = ()
    """The graders that may take a text's last number for its answer."""
    rewards: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Where a paper's extractor would refuse right answers, the one that training uses instead."""
    levels: tuple[str, ...] = ()
    """The task's own levels, easiest first."""
    has_accuracy: bool = True
    """This is False for a task where no output is right or wrong."""
    needs_judge: bool = False
    """Whether a causal model scores the outputs by their perplexity."""

    def grader(self, extractor: str) -> Grader:
        chosen = self.graders[extractor]
        if extractor not in self.sound_graders:
            return chosen
        return lambda fields, text: chosen(fields, after_reasoning(text))

    def runs_code(self, protocol: Protocol) -> bool:
        return protocol.extractor in self.code_graders

    def protocol(self, name: str | None) -> Protocol:
        by_name = {protocol.name: protocol for protocol in self.protocols}
        require_choice("protocol", name := name or self.protocols[0].name, by_name)
        return by_name[name]


def graded(answer: object, is_right: bool) -> Grade:
    return Grade(answer is not None and bool(is_right), None if answer is None else str(answer))


def to_examples(rows: Iterator[tuple[str, Json]]) -> Iterator[Example]:
    """Make examples of rows. Each keeps its own id, or else gets its number, counted from 0."""
    seen: dict[str, str] = {}
    for number, (place, fields) in enumerate(rows):
        given = fields.pop(WHOLE_ROW, fields)
        others = {
            key: of for key, of in given.items() if key not in fields or key in ("id", "level")
        }
        others = {key: of for key, of in others.items() if of is not None}
        id_ = fields.pop("id", None)
        id_ = number if id_ in (None, "") else id_ if isinstance(id_, int) else str(id_).strip()
        id_ = int(id_) if isinstance(id_, str) and id_.isdecimal() else id_
        if str(id_) in seen:
            raise UserError(f"{place}: the id {id_} is also at {seen[str(id_)]}. Remove one.")
        seen[str(id_)] = place
        level = fields.pop("level", None)
        yield Example(id_, fields, None if level in (None, "") else str(level).strip(), others)


def identical_examples(fields: Json, source: Source) -> Iterator[Example]:
    """Make examples for unconditional sampling. Only their ids differ, which seed the noise."""
    names = (at if source.split == "test" else f"{source.split}/{at}" for at in itertools.count())
    return (Example(name, fields) for name in names)


def share_of_split(items: Iterable[T], split: str, first: int = 0) -> Iterator[T]:
    """Of every ten, counted from `first`, one is for testing and the next for validation."""
    last = len(SPLITS) - 1
    return (item for at, item in enumerate(items, first) if SPLITS[min(at % 10, last)] == split)


def divide_training_file(examples: Iterator[Example], source: Source) -> Iterator[Example]:
    """Of a publisher's training file, every tenth example is for validation, and never trained on.

    A file that the user names is taken whole.
    """
    if source.split == "test" or not source.is_published:
        return examples
    wanted = source.split == "validation"
    return (example for at, example in enumerate(examples) if (at % 10 == 9) == wanted)


def after_shots(rows: Examples) -> Examples:
    """Dream takes its shots from the top of each file, and scores the other rows."""
    return lambda source, protocol: itertools.islice(rows(source, protocol), protocol.shots, None)


def first_rows(rows: Examples) -> Shots:
    def shots(source: Source, protocol: Protocol) -> Iterator[Sequence[Json]]:
        first = [row.fields for row in itertools.islice(rows(source, protocol), protocol.shots)]
        if not all(shot["solution"] for shot in first):
            raise UserError("Shots need solutions, and this file lacks them. Use 0 shots.")
        return itertools.repeat(first)

    return shots
