import itertools
import json
import shutil
import statistics
import subprocess
from pathlib import Path

import pytest

import dlm_jax
from dlm_jax.reports import figures, files, formats, frontier, latex, styles
from dlm_jax.reports.comparisons import curves
from dlm_jax.reports.results import Results, read_runs
from dlm_jax.runs import summary
from tests.reports.test_reports import EXPERIMENTS, HOSTILE, row, write_run


def panels(rows):
    return frontier.panels_of(frontier.curves_of(rows, Results("", [], rows)))


def test_any_swept_number_draws_one_curve():
    swept = itertools.product((1, 2, 3), (8, 16))
    rows = [row("mine", nfe=at + size, patience=at, block_length=size) for at, size in swept]
    rows += [row("twins", nfe=number, rule=number) for number in (1, 2)]

    assert {label: [of["nfe"] for of in own] for label, own in curves(rows).items()} == {
        "mine (block_length=8)": [9, 10, 11],
        "mine (block_length=16)": [17, 18, 19],
        "twins (rule=1)": [1],
        "twins (rule=2)": [2],
    }


def test_thresholds_tuned_for_budgets_are_a_curve_apart_from_the_plain_sweep():
    rows = [row("threshold", nfe=budget, budget=budget) for budget in (4, 16)]
    rows += [row("threshold", nfe=100 * level, threshold=level) for level in (0.1, 0.5)]

    found = frontier.curves_of(rows, Results("", [], rows))
    assert [(curve.label, [of["nfe"] for of in curve.rows]) for curve in found] == [
        ("threshold", [10, 50]),
        ("threshold, by budget", [4, 16]),
    ]


def test_a_setting_that_costs_no_calls_is_the_horizontal_axis():
    (panel,) = panels([row(noise=noise, steps=50) for noise in (0.0, 0.5)])
    assert panel.axis == "noise" and list(map(panel.place, panel.curves[0].rows)) == [0, 0.5]


def test_no_two_methods_share_a_colour_or_a_marker_and_each_keeps_its_own():
    methods = [*styles.LOOKS, *(f"mine {number}" for number in range(12))]
    together = styles.of_curves(methods)

    for key in ("color", "marker"):
        assert len({style[key] for style in together}) == len(methods)
    assert [styles.of_curves([name])[0] for name in styles.LOOKS] == together[: len(styles.LOOKS)]
    assert styles.of_curves(["mine"]) == styles.of_curves(["threshold", "mine"])[1:]
    plain, variant = styles.of_curves(["flow", "flow"])
    assert {key for key in plain if plain[key] != variant[key]} == {
        "linestyle",
        "fillstyle",
        "marker",
    }
    crowded = styles.of_curves([*methods, *["flow", "threshold", "mine 0"] * 9])
    assert len({style["marker"] for style in crowded}) == len(crowded)


def test_every_stored_row_is_drawn_and_no_panel_is_crowded():
    for path in EXPERIMENTS.rglob("summary.json"):
        rows = [of for of in read_runs([path.parent]).rows if of["accuracy"] is not None]
        own = panels(rows)
        drawn = {id(of) for panel in own for curve in panel.curves for of in curve.rows}
        assert drawn == set(map(id, rows)), path
        assert all(len(panel.curves) <= 8 for panel in own if panel.place), path


def test_a_report_has_pdfs_and_shows_display_names(dlm):
    write_run("a", [row("mine"), row("top_margin")])
    stored = json.loads(Path("a/config.json").read_text())
    stored["config"]["names"] = {"mine": "Ours & co"}
    Path("a/config.json").write_text(json.dumps(stored))
    dlm_jax.report("a")

    assert Path("a/frontier.pdf").read_bytes().startswith(b"%PDF")
    assert b"/Type3" not in Path("a/frontier_time.pdf").read_bytes()
    table = Path("a/table.tex").read_text()
    assert "\nOurs \\& co &" in table and "\nTop margin &" in table


NAMES = {"mine": r"Ours, \(\alpha - 1\) for $5", "other": r"\(\input{f}\) $x^2$"}


def paper_results():
    rows = [row(name, nfe=steps, length=64, steps=steps) for name in NAMES for steps in (4, 8)]
    for own in rows:
        own["metrics"] = {"tokens_processed": 70 * own["nfe"]}
    return Results(r"Title \(x\)", ["A note"], rows, names=NAMES)


def test_each_table_has_a_file_with_shared_settings_in_its_caption(tmp_path):
    (tmp_path / "table_pass.tex").write_text(formats.latex(paper_results()))
    (tmp_path / "table_against.tex").write_text("mine")
    files.write(paper_results(), [], tmp_path)

    names = {path.name for path in tmp_path.glob("*.tex")}
    assert names == {"table.tex", "table_cost.tex", "table_against.tex"}
    assert (tmp_path / "frontier_tokens.pdf").exists()
    table = (tmp_path / "table.tex").read_text()
    assert table.count(r"\begin{tabular}") == table.count("length=64") == 1
    assert r"\caption{Title \textbackslash{}(x\textbackslash{}). All rows have length=64.}" in table
    assert r"Ours, \(\alpha - 1\) for \$5 & steps=4 & 87.5 (62.5--97.5)" in table
    assert r"\textbackslash{}(\textbackslash{}input\{f\}\textbackslash{}) \$x" in table


def test_a_plot_sets_only_marked_mathematics(tmp_path):
    with figures.saved_figure(tmp_path / "plot.pdf", 3, 2) as figure:
        texts = [figure.text(0, 0, paper_results().name_of(name)) for name in NAMES]

    found = [(text.get_text(), text.get_parse_math()) for text in texts]
    assert found == [(r"Ours, $\alpha - 1$ for \$5", True), (NAMES["other"], False)]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and booktabs")
def test_the_latex_compiles_alone_and_inside_a_paper(tmp_path):
    def compiles(name):
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", name]
        return not subprocess.run(command, cwd=tmp_path, capture_output=True).returncode

    beyond_ascii = "\u03bb \u03c2 \u03a9 \u2264 caf\xe9 \u4e2d\u6587 \U0001f642 \u0105 \xab"
    text, documents = HOSTILE + beyond_ascii, latex.documents(paper_results())
    documents["hostile.tex"] = formats.latex(Results(text, [text], [row(text)]))
    inputs = "".join(rf"\input{{{name}}}" for name in documents)
    paper = (
        r"\documentclass{article}\usepackage{booktabs}\begin{document}" + inputs + r"\end{document}"
    )
    for name, content in (documents | {"paper.tex": paper}).items():
        (tmp_path / name).write_text(content)

    assert all(map(compiles, [*documents, "paper.tex"]))

    wide = formats.latex(Results("Wide", [], [row("long " * 40)]))
    (tmp_path / "wide.tex").write_text(wide)
    for package, overflows in (("booktabs", True), ("booktabs,graphicx", False)):
        own = paper.replace("booktabs", package).replace(inputs, r"\input{wide}")
        (tmp_path / "paper.tex").write_text(own)
        assert compiles("paper.tex")
        assert (b"Overfull" in (tmp_path / "paper.log").read_bytes()) == overflows


def test_pass_at_k_is_the_share_of_all_subsets_of_k_samples_that_hold_a_right_one():
    outcomes = [(1, 0, 0, 0, 0, 0), (0,) * 6, (0, 1, 1, 0, 1, 0)]
    usual = {"level": None, "answer": "", "nfe": 1, "answer_tokens": 1}
    records = [
        usual | {"id": id_, "seed": seed, "correct": bool(is_right)}
        for id_, own in enumerate(outcomes)
        for seed, is_right in enumerate(own)
    ]
    found = summary.summarise(records, 1.0, ())

    for k in (1, 2, 4, 5, 6):
        subsets = [any(of) for own in outcomes for of in itertools.combinations(own, k)]
        assert found["metrics"][f"pass@{k}"] == pytest.approx(statistics.fmean(subsets))
    results = Results("", [], [row() | found])
    assert "pass@6" in formats.markdown(results) and ",66.667," in formats.comma_separated(results)
