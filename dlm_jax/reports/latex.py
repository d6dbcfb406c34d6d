"""Tables for a paper. Each is a LaTeX file to input, which also compiles as it stands."""

import re
import textwrap
import unicodedata

from dlm_jax.reports import maths
from dlm_jax.reports.results import Results, shared_settings
from dlm_jax.reports.tables import Table, build_tables
from dlm_jax.runs.store import describe_settings, protocol_name

_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After a line break, either would be read as its argument.
    "*": "{*}",
}
_SYMBOLS = {"\u2264": "leq", "\u2265": "geq", "\u2248": "approx", "\u2192": "to", "\xd7": "times"}
_LARGEST_PAGE = 16_000
_GREEK = re.compile(r"GREEK SMALL LETTER (?!OMICRON)([A-Z]+)")
# LaTeX's default fonts have these dashes and quotes, and can put these accents on a letter.
_PRINTABLE = re.compile(
    "[\u2013\u2014\u2018\u2019\u201c\u201d\xdf\xf8]|[aeiouAEIOU][\u0300-\u0302\u0308]|[nN]\u0303"
)
# pdfLaTeX stops at a character that its fonts lack, so there its code point is printed instead.
_ANY_CHARACTER = r"\def\dlmchar#1#2{\ifdefined\Umathcode#1\else\texttt{U+#2}\fi}"
_FIT_TO_THE_LINE = [
    r"\ifdefined\resizebox",
    r"  \def\dlmfit#1{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}",
    r"\else\def\dlmfit#1{#1}\fi",
]


def documents(results: Results) -> dict[str, str]:
    """Each table's file, by its name. The main table is table.tex."""
    shared = shared_settings(results.rows)
    conditions = [describe_settings(shared)] if shared else []
    if len(protocols := set(map(protocol_name, results.rows))) == 1 and protocols != {"default"}:
        name, *changes = protocols.pop().split("+")
        changes = [of for of in changes if of not in describe_settings(shared).split(", ")]
        conditions.insert(0, f"protocol {'+'.join([name, *changes])}")
    ending = f" All rows have {', '.join(conditions)}." if conditions else ""
    tables = build_tables(results, results.name_of, in_caption=True)
    return {f"{table.name}.tex": _document(table, ending, results.notes) for table in tables}


def _document(table: Table, ending: str, notes: list[str]) -> str:
    caption = _escape(table.title.rstrip(".") + "." + ending)
    body = [
        r"\begin{table}[ht]",
        r"\centering\small",
        rf"\caption{{{caption}}}",
        rf"\label{{tab:{table.name}}}",
        r"\smallskip\dlmfit{%",
        *_tabular(table),
        r"\unskip}",
        r"\end{table}",
        *(rf"\dlmnote{{{_escape(note)}}}" for note in notes),
    ]
    lines = [
        r"% \input this file into a paper that uses booktabs and graphicx, or compile it alone.",
        r"% Only alone does it print the notes at its end.",
        r"\expandafter\ifx\csname @nodocument\endcsname\relax",
        r"  \def\dlmnote#1{}\def\dlmend{}",
        r"\else",
        r"  \documentclass{article}",
        r"  \usepackage{booktabs}",
        rf"  \usepackage[papersize={{{_page_for(table)}}},margin=30pt]{{geometry}}",
        r"  \def\dlmnote#1{\par\smallskip\noindent#1\par}\def\dlmend{\end{document}}",
        r"  \pagestyle{empty}",
        r"  \begin{document}",
        r"\fi",
        *_FIT_TO_THE_LINE,
        *([_ANY_CHARACTER] if any(r"\dlmchar" in line for line in body) else []),
    ]
    return "\n".join([*lines, "", *body, r"\dlmend", ""])


def _page_for(table: Table) -> str:
    """Make the page hold the table, at a generous 6.5 points a character and 20 a line."""
    columns = zip(table.header, *table.rows, strict=True)
    width = max(450, sum(12 + 6.5 * max(map(len, cells)) for cells in columns))
    height = max(700, 200 + 20 * len(table.rows))
    return ",".join(f"{min(_LARGEST_PAGE, size + 60):.0f}pt" for size in (width, height))


def _tabular(table: Table) -> list[str]:
    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    labels, figures = table.labels, len(table.header) - table.labels
    body = [line([*map(_escape, of[:labels]), *map(_figure, of[labels:])]) for of in table.rows]
    header = [*map(_escape, table.header[:labels]), *map(_heading, table.header[labels:])]
    begin = rf"\begin{{tabular}}{{{'l' * labels}{'r' * figures}}}"
    return [begin, r"\toprule", line(header), r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]


def _heading(text: str) -> str:
    """A long heading takes several lines, so that its column is only as wide as its figures."""
    parts = [part for own in re.split(r" (?=\()", text) for part in textwrap.wrap(own, 18)]
    stacked = r"\\".join(_escape(part) + r"\strut" * bool(parts[1:]) for part in parts)
    return rf"\shortstack[r]{{{stacked}}}" if parts[1:] else stacked


def _figure(cell: str) -> str:
    """Set a range with a dash, and a negative number with a minus sign."""
    cell = re.sub(r"(?<=[\d%])(-| to )(?=\d)", "--", _escape(cell))
    return re.sub(r"(?<![\d%e-])-(?=\d)", "$-$", cell)


def _escape(text: str) -> str:
    pieces = maths.split(text)
    return "".join(rf"\({of}\)" if is_maths else _text(of) for of, is_maths in pieces)


def _text(text: str) -> str:
    escaped = "".join(_character(of) if of.isprintable() else " " for of in text)
    return re.sub(r"(?<=([-`']))(?=\1)|(?<=[!?])(?=`)", "{}", escaped)  # These pairs are ligatures.


def _character(character: str) -> str:
    if character.isascii() or _PRINTABLE.fullmatch(unicodedata.normalize("NFD", character)):
        return _ESCAPES.get(character, character)
    symbol, greek = _SYMBOLS.get(character), _GREEK.fullmatch(unicodedata.name(character, ""))
    if greek and "\u03b1" <= character <= "\u03c9":
        symbol = greek[1].lower().replace("lamda", "lambda")
    return (
        rf"\ensuremath{{\{symbol}}}"
        if symbol
        else rf"\dlmchar{{{character}}}{{{ord(character):04X}}}"
    )
