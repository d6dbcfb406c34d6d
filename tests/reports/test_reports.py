import csv
import io
import json
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from dlm_jax.reports import formats, frontier
from dlm_jax.reports.comparisons import curves as curves_of
from dlm_jax.reports.results import Results, read_runs

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
HOSTILE = "=1+1 | <b>*x*</b> [a](b) _y_ \\input{f} 5% & $\\bad{$\nmore"


def row(method="top_margin", accuracy=0.875, nfe=50.0, **settings):
    return {
        "task": "sudoku",
        "model": "m",
        "method": method,
        "settings": settings,
        "n": 8,
        "accuracy": accuracy,
        "interval": [accuracy - 0.25, accuracy + 0.1],
        "nfe": nfe,
        "tokens_per_second": 10.0,
    }


def write_run(name, rows, data="abc"):
    config = {"task": "sudoku", "title": "", "note": "", "model": "m", "data": "", "seed": 0}
    run = {"config": config, "dtype": "float32", "devices": {"kind": "cpu", "count": 1}}
    run |= {"format_version": 1, "fingerprints": {"data": data}}
    Path(name).mkdir()
    Path(name, "config.json").write_text(json.dumps(run))
    Path(name, "summary.json").write_text(json.dumps({"format_version": 1, "rows": rows}))


def test_ours_stands_beside_the_published_figure_in_every_format():
    results = Results("T", [], [row(steps=50) | {"published": {"Table 2": 89.49}}, row("vanilla")])
    line = next(csv.DictReader(io.StringIO(formats.comma_separated(results))))

    cells = [cell.strip() for cell in formats.markdown(results).splitlines()[4].split("|")[1:-1]]
    assert cells == ["top_margin", "steps=50", "87.5 (62.5-97.5)", "50.0", "89.49"]
    assert r"top\_margin & steps=50 & 87.5 (62.5--97.5) & 50.0 & 89.49 \\" in formats.latex(results)
    figures = [line[key] for key in ("accuracy %", "accuracy % low", "published: Table 2")]
    assert figures == ["87.5", "62.5", "89.49"]


def test_a_row_of_several_seeds_says_how_many_outputs_could_have_had_no_answer():
    once = row() | {"metrics": {"no_answer": 2}}
    sampled = row() | {"metrics": {"no_answer": 5, "accuracy_by_seed": {"0": 0.5, "1": 0.25}}}
    rows = [once, once | {"training_seeds": [0, 1, 2]}, sampled]

    lines = formats.markdown(Results("T", [], rows)).splitlines()[4:7]
    assert [line.split("|")[-2].strip() for line in lines] == ["2", "2 of 24", "5 of 16"]


def test_users_text_stays_text(tmp_path):
    results = Results(HOSTILE, [HOSTILE], [row(HOSTILE)])
    tokens = MarkdownIt().enable("table").parse(formats.markdown(results))
    inlines = [token.children for token in tokens if token.type == "inline"]
    texts = ["".join(child.content for child in children) for children in inlines]

    assert {child.type for children in inlines for child in children} == {"text"}
    assert texts.count(HOSTILE.replace("\n", " ")) == 4
    assert (
        next(csv.DictReader(io.StringIO(formats.comma_separated(results))))["method"]
        == f"'{HOSTILE}"
    )
    assert r"\textbackslash{}input\{f\} 5\% \& \$" in formats.latex(results)
    assert "\nmore" not in formats.latex(results)
    frontier.plot(results, tmp_path / "plot.png")  # Would raise if read as mathematics.


def test_a_swept_dial_makes_one_curve_and_other_settings_their_own():
    rows = [
        row("threshold", nfe=9, threshold=0.99),
        row("threshold", nfe=4, threshold=0.5),
        row("threshold", nfe=5, threshold=0.5, cache="dual"),
    ]
    curves = {label: [r["nfe"] for r in curve] for label, curve in curves_of(rows).items()}
    assert curves == {"threshold": [4, 9], "threshold (cache=dual)": [5]}


@pytest.mark.parametrize(
    ("method", "setting"),
    [("klass", "confidence"), ("klass", "divergence"), ("remdm", "steps"), ("prophet", "gap")],
)
def test_a_sweep_of_a_recent_method_makes_one_curve(method, setting):
    rows = [row(method, nfe=9, **{setting: 1}), row(method, nfe=4, **{setting: 2})]
    assert curves_of(rows) == {method: rows[::-1]}


def test_several_runs_make_one_report_that_flags_different_data(dlm):
    write_run("a", [row()])
    write_run("b", [row("vanilla", 0.25)], data="other")

    status, out, _ = dlm("report", "a", "b")
    assert status == 0
    assert "different examples" in out
    with Path("runs/report/table.csv").open() as file:
        assert [(r["run"], r["accuracy %"]) for r in csv.DictReader(file)] == [
            ("a", "87.5"),
            ("b", "25.0"),
        ]
    assert "\\toprule" in dlm("report", "a", "--format", "latex")[1]


def test_a_run_of_a_later_format_is_refused(dlm):
    write_run("a", [row()])
    Path("a/summary.json").write_text('{"format_version": 2}')
    assert "Upgrade" in dlm("report", "a")[2]


def test_a_narrow_terminal_shows_every_figure_whole(dlm, monkeypatch):
    settings = {"steps": 50, "noise": 0.5, "score_scale": "log", "temperature": 1.0}
    write_run("a", [row(**settings) | {"published": {"Table 2": 89.49, "Table 5 (hard)": 49.88}}])
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)

    out = dlm("report", "a")[1]
    assert "|" not in out
    assert all(text in out for text in ("87.5 (62.5-97.5)", "89.49", "49.88", "score_scale=log"))


def test_the_stored_runs_of_format_1_still_give_their_tables():
    folders = [path.parent for path in EXPERIMENTS.rglob("summary.json")]
    assert folders
    for folder in folders:
        # The paired tables need the records, which are not stored.
        stored = (folder / "table.md").read_text().split("\n\n")
        assert set(formats.markdown(read_runs([folder])).split("\n\n")) <= set(stored)


@pytest.mark.parametrize("form", ["markdown", "csv", "latex"])
def test_an_escape_code_never_reaches_the_terminal(dlm, form):
    write_run("run", [row("\x1b[2Jred\x9b1m", note="\x1b]0;title\x07") | {"remarks": ["\x1b[H"]}])
    status, out, error = dlm("report", "run", "--format", form)
    assert status == 0 and "red" in out
    assert not {"\x1b", "\x9b", "\x07"} & set(out + error)
