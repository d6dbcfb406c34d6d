"""From records to the figures of a table's row."""

import collections
import math
import statistics
from collections.abc import Callable, Sequence

from dlm_jax.runs.intervals import Estimate, share_interval, student_radius
from dlm_jax.storage import Json

_UNBOUNDED = ("loss", "log_perplexity", "entropy", "latent_error", "observation_error")
"""These measures are no shares, even where all their values lie between 0 and 1."""
_USUAL_K = (1, 2, 4, 5, 8, 10, 16, 32, 64, 100)


def summarise(records: Sequence[Json], seconds: float, level_order: Sequence[str]) -> Json:
    by_level = collections.defaultdict(list)
    for record in records:
        if record["level"] is not None:
            by_level[record["level"]].append(record)
    levels = level_order if by_level.keys() <= set(level_order) else list(by_level)
    graded = [record for record in records if record["correct"] is not None]
    metrics: Json = {
        "seconds": seconds,
        "seconds_per_example": seconds / len(records),
        "no_answer": sum(record["answer"] is None for record in graded),
        "nfe_interval": list(_estimate(records, nfe)[1:]),
    }
    if all("tokens_processed" in record for record in records):
        tokens, *interval = _estimate(records, lambda record: record["tokens_processed"])
        metrics |= {"tokens_processed": tokens, "tokens_processed_interval": interval}
    if all("final_length" in record for record in records):
        metrics["final_length"] = statistics.fmean(record["final_length"] for record in records)
    if all("order" in record for record in records):
        parts = zip(*(record["order"] for record in records), strict=True)
        metrics["mean_order"] = list(map(statistics.fmean, parts))
    if len(seeds := {record.get("seed") for record in graded}) > 1:
        metrics["accuracy_by_seed"] = {
            seed: statistics.fmean(score(r) for r in graded if r["seed"] == seed)
            for seed in sorted(seeds)  # type: ignore[type-var]
        }
        metrics |= pass_at_k(graded, len(seeds)) if len(graded) == len(records) else {}
    if graded and "training_seed" in graded[0]:
        metrics["accuracy_by_training_seed"] = {
            seed: statistics.fmean(map(score, own))
            for seed, own in by_training_seed(graded).items()
        }
    speed = sum(record["answer_tokens"] for record in records) / seconds
    measures = _measures(records)
    row = accuracy(records) | {"tokens_per_second": speed, "metrics": metrics | measures}
    row["measures"] = [name for name in measures if f"{name}_interval" in measures]
    return row | {"levels": {of: accuracy(by_level[of]) for of in levels if of in by_level}}


def pass_at_k(records: Sequence[Json], samples: int) -> Json:
    """The chance that any of k samples is right, by Chen et al. 2021 (arXiv 2107.03374, eq. 1)."""
    # The k samples come from one training, so each training seed is counted apart.
    wrong = collections.Counter[tuple[object, object]]()
    for record in records:
        wrong[record["id"], record.get("training_seed")] += not record["correct"]
    metrics: Json = {}
    for k in sorted({samples, *(k for k in _USUAL_K if k < samples)}):
        chances = [
            {"id": id_, "training_seed": seed}
            | {"score": 1 - math.comb(count, k) / math.comb(samples, k)}
            for (id_, seed), count in wrong.items()
        ]
        mean, *interval = _share(chances)
        metrics |= {f"pass@{k}": mean, f"pass@{k}_interval": interval}
    return metrics


def has_one_sample_each(records: Sequence[Json]) -> bool:
    """Whether every seed gave each example the same text."""
    examples = [(record["id"], record.get("training_seed")) for record in records]
    return len(set(zip(examples, (of["text"] for of in records), strict=True))) == len(
        set(examples)
    )


def _measures(records: Sequence[Json]) -> Json:
    """Average each measure over the records that have it. Perplexity is averaged as a logarithm."""
    metrics: Json = {}
    for name in dict.fromkeys(name for of in records for name in of.get("measures", ())):
        having = (record for record in records if name in record.get("measures", ()))
        own = [record | {"value": record["measures"][name]} for record in having]
        is_count = all(type(record["value"]) is int for record in own)
        is_share = all(0 <= record["value"] <= 1 for record in own)
        is_share &= not is_count and name not in _UNBOUNDED
        figures = (_share if is_share else _estimate)(own, lambda record: record["value"])
        mean, *interval = map(math.exp, figures) if name == "log_perplexity" else figures
        plain = "perplexity" if name == "log_perplexity" else name
        metrics |= {plain: mean, f"{plain}_interval": interval}
    if empty := sum(record.get("measures") == {} for record in records):
        metrics["no_answer"] = empty
    return metrics


def accuracy(records: Sequence[Json]) -> Json:
    """The accuracy and its interval are None while any output is ungraded."""
    row: Json = {"n": len({record["id"] for record in records}), "accuracy": None, "interval": None}
    row["nfe"] = statistics.fmean(record["nfe"] for record in records)
    if any(record["correct"] is None for record in records):
        return row
    mean, *interval = _share(records)
    return row | {"accuracy": mean, "interval": interval}


def score(record: Json) -> float:
    return float(record["score" if "score" in record else "correct"])


def nfe(record: Json) -> float:
    return float(record["nfe"])


def by_example(records: Sequence[Json], value: Callable[[Json], float]) -> dict[int | str, float]:
    """Average a value over the seeds of each example."""
    grouped = collections.defaultdict(list)
    for record in records:
        grouped[record["id"]].append(value(record))
    return {id_: statistics.fmean(values) for id_, values in grouped.items()}


def by_training_seed(records: Sequence[Json]) -> dict[int | None, list[Json]]:
    grouped = collections.defaultdict(list)
    for record in records:
        grouped[record.get("training_seed")].append(record)
    return grouped


def radius_over_training_seeds(records: Sequence[Json], value: Callable[[Json], float]) -> float:
    groups = by_training_seed(records).values()
    return student_radius([statistics.fmean(map(value, own)) for own in groups])


def _share(records: Sequence[Json], value: Callable[[Json], float] = score) -> Estimate:
    scores = list(by_example(records, value).values())
    found = Estimate(statistics.fmean(scores), *share_interval(scores))
    return found.widened(radius_over_training_seeds(records, value), most=1.0)


def _estimate(records: Sequence[Json], value: Callable[[Json], float]) -> Estimate:
    values = list(by_example(records, value).values())
    mean, least = statistics.fmean(values), 0.0 if min(values) >= 0 else -math.inf
    found = Estimate(mean, mean, mean).widened(student_radius(values), least)
    return found.widened(radius_over_training_seeds(records, value), least)
