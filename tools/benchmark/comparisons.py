"""What the benchmark compares: each workload, and the rivals that are timed beside it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tools.benchmark.workloads import BLOCK, SHAPES, Work

OURS, BASELINE = "dlm-jax", "the baseline"
PEERS = {"eager": "eager PyTorch", "compiled": "compiled PyTorch"}
_UNCACHED_CALLS = 8  # They all cost the same, so a few tell the time of any number.
_BIDIRECTIONAL = ("none", "prefix", "dual", "batched", "int8", "refresh", "drafts", "policies")
_BLOCK_CAUSAL = ("exact", "exact-batched", "shared", "experts")
NAMES = (*_BIDIRECTIONAL, *_BLOCK_CAUSAL)


class Contender(NamedTuple):
    code: str
    """`OURS`, `BASELINE`, or a value of `PEERS`."""
    work: Work


class Comparison(NamedTuple):
    title: str
    work: Work
    rivals: dict[str, Contender]


def comparisons(
    names: Sequence[str], like: Work, responses: Sequence[int], codes: Sequence[str]
) -> Iterator[Comparison]:
    """`like` gives the shape, dtype, prompt and the size of a batch. `codes` are the rivals."""
    is_block_causal = SHAPES[like.shape].block_length > 0
    for name in names:
        if name in _BIDIRECTIONAL and not is_block_causal:
            yield from _bidirectional(name, like, responses, codes)
        elif name in _BLOCK_CAUSAL and (is_block_causal or f"{like.shape}-blocks" in SHAPES):
            shape = like.shape if is_block_causal else f"{like.shape}-blocks"
            work = like._replace(shape=shape, cache="exact", response=min(responses))
            yield from _block_causal(name, work, [code for code in codes if code != BASELINE])


def _bidirectional(
    name: str, like: Work, responses: Sequence[int], codes: Sequence[str]
) -> Iterator[Comparison]:
    one = like._replace(cache="dual", batch=1, response=min(responses))
    if name == "refresh":
        work = one._replace(prompt=2 * like.prompt, response=8 * BLOCK, steps=8)
        rivals = {"`refresh_every=1`": Contender(OURS, work)}
        yield _titled(work._replace(refresh_every=8), rivals, "`refresh_every=8`")
    elif name == "int8":
        work = one._replace(dtype="bfloat16", response=max(responses))
        yield _titled(work._replace(dtype="int8"), {"bfloat16": Contender(OURS, work)}, "int8")
    elif name == "drafts":
        yield _titled(one._replace(drafts=4), {"no drafts": Contender(OURS, one)}, "`drafts=4`")
    elif name == "policies":
        for method in ("rl_policy", "contraction"):
            rivals = {"a plain rule": Contender(OURS, one)}
            yield _titled(one._replace(policy=method), rivals, f"`{method}`")
    elif name == "batched":
        yield from (_beside(like._replace(cache="dual", response=of), codes) for of in responses)
    else:  # A long prefix window is slow, so it is left out.
        for response in [one.response] if name == "prefix" else responses:
            steps = -(-_UNCACHED_CALLS * BLOCK // response) if name == "none" else BLOCK
            yield _beside(one._replace(cache=name, response=response, steps=steps), codes)


def _block_causal(name: str, work: Work, codes: Sequence[str]) -> Iterator[Comparison]:
    if name == "shared":
        work = work._replace(response=BLOCK, steps=4)
        shared, rivals = work.prompt * 7 // 8, {"none shared": Contender(OURS, work)}
        yield _titled(work._replace(shared=shared), rivals, f"{shared} tokens shared")
    elif name == "experts":  # The prompt is short, so that nearly all of the time is steps.
        work, shape = work._replace(prompt=BLOCK, steps=8), work.shape.replace("blocks", "experts")
        if shape != work.shape:
            rivals = {"dense, with as many active weights": Contender(OURS, work)}
            yield _titled(work._replace(shape=shape), rivals, "4 of 64 experts")
    else:
        work = work._replace(batch=1) if name == "exact" else work
        yield _beside(work, () if work.config.experts else codes)


def _beside(work: Work, codes: Sequence[str]) -> Comparison:
    """The official cached code decodes only one row, so PyTorch is also timed that way."""
    rivals = {code: Contender(code, work) for code in codes}
    if work.batch > 1 and (peers := [code for code in codes if code != BASELINE]):
        rivals[f"{peers[-1]}, batch 1"] = Contender(peers[-1], work._replace(batch=1))
    return _titled(work, rivals)


def _titled(work: Work, rivals: dict[str, Contender], *remarks: str) -> Comparison:
    cache, sizes = "no" if work.cache == "none" else work.cache, f"{work.prompt}+{work.response}"
    title = ", ".join([f"{cache} cache, {sizes} tokens, batch {work.batch}", *remarks])
    return Comparison(title, work, rivals)
