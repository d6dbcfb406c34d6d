"""Tables of results, as Markdown, CSV and LaTeX. Users' text stays text in all three."""

import csv
import io
import re
from typing import NamedTuple

from dlm_jax.reports.results import Results, describe_settings
from dlm_jax.storage import Json


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int
    """How many leading columns are text; the rest are figures."""


def build_tables(results: Results) -> list[Table]:
    """Ours beside the published figures; then, where the examples have levels, ours by level."""
    rows = results.rows
    label_names = ["Run"] * ("run" in rows[0]) + ["Method", "Settings"]
    published, levels = _keys_under(rows, "published"), _keys_under(rows, "levels")

    def overall(row: Json) -> list[str]:
        figures = row.get("published", {})
        theirs = [f"{figures[title]:g}" if title in figures else "" for title in published]
        return [*_labels(row), _percent(row), f"{row['nfe']:.1f}", *theirs]

    def by_level(row: Json) -> list[str]:
        return _labels(row) + [_percent(row.get("levels", {}).get(level)) for level in levels]

    def level_title(level: str) -> str:
        sizes = {row["levels"][level]["n"] for row in rows if level in row.get("levels", {})}
        return f"{level} (n={sizes.pop()})" if len(sizes) == 1 else level

    header = [*label_names, "Accuracy % (95% interval)", "NFE"]
    header += [f"Published: {title}" for title in published]
    tables = [Table(results.title, header, list(map(overall, rows)), len(label_names))]
    if len(levels) > 1:
        header = label_names + list(map(level_title, levels))
        tables.append(
            Table("Accuracy % by level", header, list(map(by_level, rows)), len(label_names))
        )
    return tables


def markdown(results: Results) -> str:
    blocks = []
    for table in build_tables(results):
        lines = [list(map(_escape_markdown, line)) for line in [table.header, *table.rows]]
        widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
        is_label = [column < table.labels for column in range(len(widths))]
        rule = [
            "-" * (w - 1) + ("-" if left else ":") for w, left in zip(widths, is_label, strict=True)
        ]
        padded = (
            [
                cell.ljust(width) if left else cell.rjust(width)
                for cell, width, left in zip(line, widths, is_label, strict=True)
            ]
            for line in [lines[0], rule, *lines[1:]]
        )
        blocks.append(f"## {_escape_markdown(table.title)}")
        blocks.append("\n".join(f"| {' | '.join(line)} |" for line in padded))
    return "\n\n".join(blocks + list(map(_escape_markdown, results.notes))) + "\n"


def latex(results: Results) -> str:
    """`tabular`s for the booktabs package."""
    blocks = []
    for table in build_tables(results):
        header, *body = (
            " & ".join(map(_escape_latex, line)) + r" \\" for line in [table.header, *table.rows]
        )
        columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
        lines = [f"% {_escape_latex(table.title)}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
        blocks.append(
            "\n".join([*lines, header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])
        )
    return "\n\n".join(blocks + [f"% {_escape_latex(note)}" for note in results.notes]) + "\n"


def comma_separated(results: Results) -> str:
    """A line per row of the table, with accuracies in percent, as the published figures are."""
    published, levels = _keys_under(results.rows, "published"), _keys_under(results.rows, "levels")
    lines = []
    for row in results.rows:
        line: Json = {key: row[key] for key in ("run", "task", "model", "method") if key in row}
        line |= {"settings": describe_settings(row["settings"]), "n": row["n"]}
        line |= _percent_columns("accuracy", row)
        line |= {
            "nfe": round(row["nfe"], 3),
            "tokens_per_second": round(row["tokens_per_second"], 1),
        }
        line |= {f"published: {title}": row.get("published", {}).get(title) for title in published}
        for level in levels:
            line |= _percent_columns(f"level {level}", row.get("levels", {}).get(level))
        lines.append(line)
    text = io.StringIO()
    writer = csv.writer(text)
    for cells in [list(lines[0]), *(list(line.values()) for line in lines)]:
        writer.writerow(map(_escape_formula, cells))
    return text.getvalue()


def _keys_under(rows: list[Json], section: str) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row.get(section, {})))


def _labels(row: Json) -> list[str]:
    return [row[key] for key in ("run", "method") if key in row] + [
        describe_settings(row["settings"])
    ]


def _percent(score: Json | None) -> str:
    if score is None or score["accuracy"] is None:
        return ""
    low, high = score["interval"]
    return f"{100 * score['accuracy']:.1f} ({100 * low:.1f}-{100 * high:.1f})"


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


_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After a line break, either would be read as its argument.
    "*": "{*}",
}


def _escape_latex(text: str) -> str:
    return _one_line(text).translate(str.maketrans(_LATEX))


def _escape_formula(cell: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
