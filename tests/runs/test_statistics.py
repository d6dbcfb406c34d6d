import numpy as np
import pytest
import scipy.stats

from dlm_jax.reports import comparisons, tables, targets
from dlm_jax.reports.results import Results
from dlm_jax.runs import intervals, summary


def test_the_paired_test_is_mcnemars_and_its_interval_covers_the_truth():
    ours, theirs = [1] * 9 + [0] * 2 + [1] * 20, [0] * 9 + [1] * 22
    assert intervals.sign_test(ours, theirs) == pytest.approx(scipy.stats.binomtest(9, 11).pvalue)
    draws = np.random.default_rng(0).choice([1, -1, 0], (1000, 200), p=[0.1, 0.05, 0.85])
    found = [intervals.paired_difference(draw == 1, (draw == -1) * 1.0) for draw in draws]
    assert 0.93 < np.mean([low < 0.05 < high for _, low, high in found]) < 0.98


def test_pairing_narrows_a_ratio_of_calls():
    calls = np.random.default_rng(0).integers(2, 50, 300)
    assert intervals.paired_ratio(0.8 * calls, calls) == pytest.approx((0.8, 0.8, 0.8))
    _, low, high = intervals.paired_ratio(0.8 * calls[::-1], calls)
    assert low < 0.78 and high > 0.82


def test_repeating_a_deterministic_run_does_not_narrow_its_interval():
    once = [{"id": at, "correct": at % 4 > 0, "nfe": 1} for at in range(40)]
    assert summary.accuracy(once * 3) == summary.accuracy(once)


def graded_row(method, calls, validation, test=(0.5,), **settings):
    """A row on 100 examples, with one accuracy for each training seed."""

    def records(shares):
        return [
            {"id": at, "example": {}, "nfe": calls, "correct": at < round(100 * share)}
            | {"training_seed": seed}
            for seed, share in enumerate(shares)
            for at in range(100)
        ]

    own, held_out = records(test * (len(validation) // len(test))), records(validation)
    row = {"task": "t", "method": method, "settings": settings, "records": own}
    row |= {"validation": summary.accuracy(held_out), "validation_records": held_out}
    return row | summary.accuracy(own)


def reached(*rows):
    found = targets.calls_to_reach(Results("", [], [graded_row("slow", 48, [1.0]), *rows], "slow"))
    return {(one.label, one.target): one for one in found}


def test_calls_are_interpolated_on_validation_data_whatever_the_test_data_say():
    sweep = (3, 0.8, 1.0), (4, 0.9, 0.1), (12, 0.98, 0.5)
    found = reached(*(graded_row("threshold", n, [v], [t], threshold=n) for n, v, t in sweep))

    calls = {target: found["threshold", target].calls[0, 0] for target in targets.TARGETS}
    assert calls == pytest.approx({0.95: 9, 0.98: 12, 0.99: np.inf})
    one = found["threshold", 0.95]
    assert one.accuracy == pytest.approx(3 / 8 * 0.1 + 5 / 8 * 0.5)
    assert (one.chosen, one.is_upper_bound) == ("threshold=4 to threshold=12", False)


def test_a_chosen_row_that_sets_nothing_is_still_named():
    rows = graded_row("mine", 4, [0.9], steps=4), graded_row("mine", 12, [1.0])
    assert reached(*rows)["mine", 0.95].chosen == "steps=4 to the defaults"


def test_a_coarser_grid_on_the_same_line_gives_the_same_calls():
    line = {4: 0.9, 6: 0.92, 8: 0.94, 10: 0.96, 14: 1.0}
    rows = [graded_row("threshold", n, [line[n]], threshold=n) for n in line]
    rows += [graded_row("factor", n, [line[n]], factor=n) for n in (4, 14)]
    found = reached(*rows)
    assert found["factor", 0.95].estimate(found["threshold", 0.95]).value == pytest.approx(1)


def test_the_best_sampler_without_training_is_chosen_on_validation_data():
    lucky = graded_row("factor", 20, [1.0])
    lucky["records"] = [record | {"nfe": 5} for record in lucky["records"]]
    found = reached(
        lucky,
        graded_row("entropy_bound", 12, [1.0]),
        graded_row("threshold", 8, [0.5]),
        graded_row("template", 4, [1.0], template="mine"),
        graded_row("contraction", 6, [1.0], policy="mine"),
    )
    learned = found["contraction (policy=mine)", 0.95]
    best = targets.best_untrained_for(learned, list(found.values()))
    assert best.label == "entropy_bound" and learned.estimate(best).value == pytest.approx(0.5)


def test_a_sweep_that_never_falls_below_the_target_gives_only_a_bound():
    found = reached(*(graded_row("threshold", n, [1.0], threshold=n) for n in (4, 8)))
    assert found["threshold", 0.98].is_upper_bound


def test_intervals_widen_where_training_seeds_disagree():
    def intervals_of(shares):
        rows = [graded_row("flow", 2, [0.0] * 3, speed=1), graded_row("flow", 9, shares, speed=2)]
        return reached(*rows)["flow", 0.95].estimate(), rows[1]

    (alike, _), (unlike, row) = intervals_of([0.98] * 3), intervals_of([0.96, 0.98, 1.0])
    assert unlike.value - unlike.low > 2 * (alike.value - alike.low)
    scores = summary.by_example(row["validation_records"], summary.score).values()
    over_examples = 0.98 - intervals.share_interval(list(scores))[0]
    over_seeds = 4.303 * 0.02 / 3**0.5  # Student's t, with two degrees of freedom.
    low = row["validation"]["interval"][0]
    assert low == pytest.approx(0.98 - np.hypot(over_examples, over_seeds), abs=1e-4)


def test_a_table_shows_each_training_seed_of_a_pooled_row():
    pooled = graded_row("flow", 9, [1.0] * 3, [0.9, 0.1, 0.8]) | {"training_seeds": [0, 1, 2]}
    table = tables._by_training_seed([graded_row("slow", 48, [1.0]), pooled], {})
    assert table.rows == [["90.0, 10.0, 80.0", "9.0, 9.0, 9.0"]]


def test_a_row_with_a_template_is_not_the_reference_while_there_is_one_without():
    plain, anchored = graded_row("slow", 9, [1.0]), graded_row("slow", 20, [1.0], template="a{}")
    results = Results("", [], [plain, anchored], "slow")
    assert comparisons.reference_for(anchored, results) is plain


def test_pass_at_k_draws_its_samples_from_one_training():
    records = [
        {"id": 0, "seed": seed, "training_seed": trained, "correct": trained == 0}
        for trained in (0, 1)
        for seed in (0, 1)
    ]
    assert summary.pass_at_k(records, 2)["pass@2"] == 0.5


def test_under_a_budget_the_rival_is_the_best_threshold_on_validation_data_with_any_adapter():
    def row(method, validation, **settings):
        scores = {"accuracy": 1 - validation, "validation": {"accuracy": validation}}
        return {"task": "t", "method": method, "settings": {"budget": 4} | settings} | scores

    rows = [
        row("threshold", 0.5, threshold=0.9),
        row("threshold", 0.6, threshold=0.99, quota=False),
    ]
    rows += [row("threshold", 0.7, adapter="control"), row("threshold", 0.9, budget=8)]
    rows += [row("flow", 0.8, commit_at=0.9), row("flow", 0.4, commit_at=0.99)]
    found = [
        (rows.index(of.row), rows.index(of.rival)) for of in comparisons.tuned_for_budgets(rows)
    ]
    assert found == [(1, 2), (2, 2), (4, 2), (3, 3)]


@pytest.mark.parametrize("hits", [0, 30, 32])
def test_a_measure_that_is_a_share_has_wilsons_interval(hits):
    records = [
        {"id": at, "correct": True, "answer": "", "nfe": 1, "level": None, "answer_tokens": 1}
        | {"measures": {"tidy": float(at < hits)}}
        for at in range(32)
    ]
    found = summary.summarise(records, 1.0, ())["metrics"]["tidy_interval"]
    expected = scipy.stats.binomtest(hits, 32).proportion_ci(method="wilson")
    assert found == pytest.approx(list(expected), abs=1e-4)
