"""Tables as Markdown, CSV and LaTeX. Users' text stays text in all three."""

import csv
import io
import operator
import re
import textwrap

from dlm_jax.errors import printable
from dlm_jax.reports.latex import documents
from dlm_jax.reports.results import Results, describe_training_seeds
from dlm_jax.reports.tables import build_tables, keys_under, measures_of
from dlm_jax.runs.store import Scored, describe_settings, protocol_name
from dlm_jax.storage import Json


def markdown(results: Results) -> str:
    blocks = []
    for table in build_tables(results):
        lines = [list(map(_escape_markdown, line)) for line in [table.header, *table.rows]]
        widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
        aligns = [str.ljust] * table.labels + [str.rjust] * (len(widths) - table.labels)
        rule = [(":" * (at >= table.labels)).rjust(width, "-") for at, width in enumerate(widths)]
        padded = (map(operator.call, aligns, line, widths) for line in [lines[0], rule, *lines[1:]])
        blocks.append(f"## {_escape_markdown(table.title)}")
        blocks.append("\n".join(f"| {' | '.join(line)} |" for line in padded))
    return "\n\n".join(blocks + list(map(_escape_markdown, results.notes))) + "\n"


def replies(scored: list[Scored]) -> str:
    """List each prompt with every row's reply, as Markdown. Indenting keeps a text as it is."""

    def verbatim(text: str) -> str:
        return textwrap.indent(printable(text) or "(nothing)", "    ")

    by_prompt: dict[str, list[str]] = {}
    for row, records, _ in scored:
        title = _escape_markdown(f"{row['method']} ({describe_settings(row['settings'])})")
        for record in records:
            heading = f"## Prompt {_escape_markdown(str(record['id']))}"
            asked = f"{heading}\n\n{verbatim(record['example']['question'])}"
            by_prompt.setdefault(asked, [asked]).append(
                f"### {title}\n\n{verbatim(record['text'])}"
            )
    return "\n\n".join(block for blocks in by_prompt.values() for block in blocks) + "\n"


def latex(results: Results) -> str:
    return documents(results)["table.tex"]


def comma_separated(results: Results) -> str:
    """Write a line for each row. Accuracies are in percent, as the published figures are."""
    published, levels = keys_under(results.rows, "published"), keys_under(results.rows, "levels")
    measured = measures_of(results.rows)
    passes = [key for key in keys_under(results.rows, "metrics") if re.fullmatch(r"pass@\d+", key)]
    lines = []
    for row in results.rows:
        line: Json = {key: row[key] for key in ("run", "task", "model", "method") if key in row}
        line |= {"settings": describe_settings(row["settings"]), "n": row["n"]}
        line |= _percent_columns("accuracy", row)
        line["nfe"] = round(row["nfe"], 3)
        line["tokens_per_second"] = round(row["tokens_per_second"], 1)
        line["protocol"], metrics = protocol_name(row), row.get("metrics", {})
        line |= {key: metrics.get(key) for key in ("tokens_processed", "seconds", "no_answer")}
        line |= {f"measure {key}" if key in line else key: metrics.get(key) for key in measured}
        line["trained_under"] = describe_training_seeds(row)
        line |= {f"published: {title}": row.get("published", {}).get(title) for title in published}
        for key in passes:
            score = {"accuracy": metrics.get(key), "interval": metrics.get(f"{key}_interval")}
            line |= _percent_columns(key, score)
        for level in levels:
            line |= _percent_columns(f"level {level}", row.get("levels", {}).get(level))
        lines.append(line)
    text = io.StringIO()
    writer = csv.writer(text)
    for cells in [list(lines[0]), *(list(line.values()) for line in lines)]:
        writer.writerow(map(_escape_formula, cells))
    return text.getvalue()


def _percent_columns(name: str, score: Json | None) -> Json:
    names = [f"{name} %", f"{name} % low", f"{name} % high"]
    if score is None or score["accuracy"] is None:
        return dict.fromkeys(names)
    shares = [score["accuracy"], *score["interval"]]
    return {name: round(100 * share, 3) for name, share in zip(names, shares, strict=True)}


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _escape_markdown(text: str) -> str:
    # An underscore inside a word means nothing to Markdown, and method names are full of them.
    return re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))


def _escape_formula(cell: object) -> object:
    """A spreadsheet would run text that begins like a formula, and a terminal an escape code."""
    cell = printable(cell) if isinstance(cell, str) else cell
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
