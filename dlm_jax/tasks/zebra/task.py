"""Zebra puzzles as a task."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from dlm_jax.checkpoints.model import Description
from dlm_jax.errors import UserError
from dlm_jax.storage import Json
from dlm_jax.tasks.data.rows import Row, as_list, text_of
from dlm_jax.tasks.data.source import Source
from dlm_jax.tasks.protocol import Protocol
from dlm_jax.tasks.task import Example, Grade, Prompts, Task, to_examples
from dlm_jax.tasks.zebra import layout, puzzles, solver
from dlm_jax.tasks.zebra.puzzles import MOST, Placement, Puzzle


def check(row: Any) -> Json:
    """The size is that of the solution: the houses' numbers, then a row for each attribute."""
    for name in sorted({"clues", "solution"} - row.keys()):
        text_of(row, name)  # To name the missing field.
    words = [word for part in as_list(row["clues"] or "") for word in str(part).split()]
    if not words:
        raise UserError("clues is empty. Fill it in, or remove the row.")
    table = _numbers(row["solution"], "solution")
    houses = len(table[0]) if table else 0
    if not 2 <= houses <= MOST or any(sorted(of) != list(range(houses)) for of in table):
        raise UserError(
            f"each row of solution must list the values 0 to N - 1 once, for N houses, 2 to {MOST}."
        )
    if table[0] != list(range(houses)) or not 1 <= len(table) - 1 <= MOST:
        raise UserError(
            f"solution must be the houses' numbers, {list(range(houses))}, and then a row for each "
            f"of 1 to {MOST} attributes."
        )
    clues = puzzles.read_clues(" ".join(words), houses, len(table) - 1)
    placement = puzzles.placement_of(table[1:])
    if broken := [clue for clue in clues if not clue.holds(placement, houses)]:
        raise UserError(f"the solution breaks '{puzzles.write_clues(broken[:1])}'. Correct it.")
    fields = {"clues": puzzles.write_clues(clues), "solution": table}
    return fields | {"id": row.get("id"), "level": f"{houses} houses, {len(table) - 1} attributes"}


def puzzle_of(fields: Json) -> tuple[Puzzle, Placement]:
    houses, table = len(fields["solution"][0]), fields["solution"][1:]
    clues = puzzles.read_clues(fields["clues"], houses, len(table))
    return Puzzle(houses, len(table), clues), puzzles.placement_of(table)


def fields_of(puzzle: Puzzle, solution: Placement) -> Json:
    table = [[0] * puzzle.houses for _ in range(puzzle.attributes)]
    for value, house in solution.items():
        table[value // MOST][house] = value % MOST
    houses = list(range(puzzle.houses))
    return {"clues": puzzles.write_clues(puzzle.clues), "solution": [houses, *table]}


def read(source: Source, with_order: bool = False) -> Iterator[Row]:
    """`order` lists the cells of the attributes' rows, as a solver settles them."""

    def checked(row: Json) -> Json:
        fields = check(row)
        if with_order and row.get("order"):
            table = fields["solution"][1:]
            cells = [[at, house] for at in range(len(table)) for house in range(len(table[0]))]
            if sorted(order := _numbers(row["order"], "order")) != cells:
                raise UserError("order must list every [attribute, house] once, counted from 0.")
            fields["order"] = [MOST * at + table[at][house] for at, house in order]
        return fields

    return source.read(source.files(None), ("clues", "solution"), checked)


def examples(source: Source, protocol: Protocol) -> Iterator[Example]:
    """Read or generate puzzles. The variant is the range of their houses and attributes."""
    if not source.is_published:
        return to_examples(read(source))
    sizes = re.fullmatch(rf"([3-{MOST}])-([3-{MOST}])", protocol.variant)
    if not sizes or sizes[1] > sizes[2]:
        raise UserError(f"The variant is a range of sizes within 3-6, not {protocol.variant!r}.")
    least, most = map(int, sizes.groups())
    drawn = (solver.generate_puzzle(source.split, at, least, most) for at in itertools.count())
    return to_examples(("", check(fields_of(*puzzle))) for puzzle in drawn)


def prompts(examples: list[Example], model: Description) -> Prompts:
    if list(map(model.tokenizer.token_id, layout.SYMBOLS)) != list(range(len(layout.SYMBOLS))):
        raise UserError("Zebra puzzles need a model trained for them: see zebra_3x3.")
    asked = [puzzle_of(example.fields)[0] for example in examples]
    causal = model.config.causal
    return Prompts([layout.question(of) + layout.blank_answer(of, causal) for of in asked], 0)


def sound(fields: Json, text: str) -> Grade:
    """Accept values with their houses, as in `a0 #2`, or a table of digits, as in `solution`."""
    puzzle, text = puzzle_of(fields)[0], text.rpartition("ANSWER")[2]
    pairs = re.findall(rf"\b([{layout.ATTRIBUTES}])([0-5]) *#([0-9])", text)
    placement = {MOST * layout.ATTRIBUTES.index(a) + int(v): int(house) for a, v, house in pairs}
    digits = list(map(int, re.findall(r"[0-9]", text)))[-len(puzzle.values) :]
    if not pairs and len(digits) == len(puzzle.values) and max(digits) < puzzle.houses:
        starts = range(0, len(digits), puzzle.houses)
        placement = puzzles.placement_of([digits[at : at + puzzle.houses] for at in starts])
    return Grade(puzzle.is_solved_by(placement), text.strip() if placement else None)


def _numbers(table: Any, name: str) -> list[list[int]]:
    try:
        rows = as_list(table)
        rows = [row.replace(",", " ").split() if isinstance(row, str) else row for row in rows]
        return [[int(str(number).removesuffix(".0")) for number in row] for row in rows]
    except (TypeError, ValueError):
        raise UserError(f"{name} must be rows of whole numbers, not {table!r:.40}.") from None


ZEBRA = Task(
    examples=examples,
    check=check,
    protocols=[Protocol(variant="3-6"), Protocol(name="small", variant="3-4")],
    graders={"sound": sound},
    own_prompts=prompts,
    default_size=1000,
    levels=tuple(f"{h} houses, {a} attributes" for h in range(2, 7) for a in range(1, 7)),
)
