import json
import math
import re

import pytest

from dlm_jax import FixedCount, Sampler
from dlm_jax.inference.request import Request
from dlm_jax.preflight import durations, plan
from dlm_jax.preflight.programs import ChipSizes, Decoding
from dlm_jax.preflight.topology import CHIPS, Topology
from dlm_jax.preflight.workloads import Workload
from tests.support import tiny, tiny_qwen3
from tools.benchmark.workloads import SHAPES

EIGHT_B = {"d_model": 4096, "n_layers": 32, "n_heads": 32, "n_kv_heads": 32}
EIGHT_B |= {"mlp_hidden_size": 12288, "embedding_size": 126_464}


@pytest.fixture
def plan_8b(dlm, tmp_path, monkeypatch):
    """Of a folder that holds a config.json and nothing else."""
    monkeypatch.setattr(Topology, "has_compiler", False)
    (tmp_path / "config.json").write_text(json.dumps(tiny.config("llada") | EIGHT_B))
    flags = ("--config.model=.", "--config.dtype=bfloat16", "--config.settings.cache=dual")
    flags += ("--config.settings.block_length=32",)
    return lambda *more: dlm("plan", "sudoku_ordering", *flags, *more)


def test_an_8b_model_does_not_fit_one_v5e_and_the_advice_does(plan_8b):
    status, out, _ = plan_8b("--topology", "v5e:2x4")

    assert status == 1
    assert "(an estimate; install the tpu extra" in out
    assert "prompts of 1024 tokens (assumed" in out
    assert "No batch fits on this mesh." in out
    advice = re.search("This fits: (.*)", out)[1].split()
    assert advice[0] == "--config.mesh=4,2"
    status, out, _ = plan_8b("--topology", "v5e:2x4", *advice)
    assert (status, "--config" in out, "Time: " in out) == (0, False, True)


@pytest.mark.parametrize(
    ("sizes", "gigabytes"), [(tiny_qwen3.MINI, 32.5), (tiny_qwen3.FLASH, 205.8)]
)
def test_a_chip_holds_an_eighth_of_llada2s_weights_and_little_else(dlm, tmp_path, sizes, gigabytes):
    (tmp_path / "config.json").write_text(json.dumps(tiny_qwen3.config("llada2") | sizes))
    flags = "--config.model=.", "--config.mesh=1,8", "--config.batch_size=8", "--prompt-length=512"
    status, out, error = dlm("plan", "llada2_mini", "--topology=h100:8", *flags)

    assert status == 0, error
    assert 0 < float(re.search(r"Memory per chip: ([\d.]+) GB", out)[1]) - gigabytes / 8 < 2


def test_googles_names_count_chips():
    names = ("v5e-16", "v5litepod-16", "V5E:4x4", "v6e-1", "v6e-256", "h100-8")
    shapes = [*["v5e:4x4"] * 3, "v6e:1x1", "v6e:16x16", "h100:8"]
    assert [str(Topology.parse(name)) for name in names] == shapes


def test_jax_takes_three_quarters_of_a_gpu_unless_it_is_told_otherwise(plan_8b, monkeypatch):
    assert "of 60.0 GB" in plan_8b("--topology=h100:1")[1]
    monkeypatch.setenv("XLA_CLIENT_MEM_FRACTION", ".9")
    assert "of 72.0 GB" in plan_8b("--topology=h100:1")[1]
    assert "of 16.9 GB" in plan_8b("--topology=v5e-1")[1]
    monkeypatch.setenv("XLA_CLIENT_MEM_FRACTION", "90")
    assert "such as 0.9" in plan_8b("--topology=h100:1")[2]


def test_fine_tuning_is_planned_at_the_given_length_without_data(plan_8b, dlm):
    def planned(length):
        flags = "--topology=v6e-16", "--config.model=.", f"--prompt-length={length}"
        out = dlm("plan", "fine_tune", *flags)[1]
        return int(re.search(r"of (\d+) tokens", out)[1]), float(re.search(r"([\d.]+) GB", out)[1])

    (short, less), (long, more) = planned(256), planned(1536)
    assert (short, long) == (512, 1792) and less < more


@pytest.mark.parametrize(
    "name", ["llada_instruct", "humaneval_flow", "llada_rl", "templates_steps"]
)
def test_no_data_are_needed_when_the_length_is_given(dlm, checkpoint, name):
    flags = name, "--topology=v6e-8", "--estimate", f"--config.model={checkpoint('llada')}"
    assert dlm("plan", *flags, "--prompt-length=100")[0] == 0
    assert dlm("plan", *flags)[0] == 2  # The tests have no network.


def test_the_time_of_a_row_is_that_of_its_products(plan_8b):
    row = {"task": "gsm8k", "method": "top_probability", "length": 256, "block_length": 32}
    config = {"model": ".", "dtype": "bfloat16", "rows": (row,), "limit": 1280}

    def seconds(topology, **changes):
        return plan.plan(config | changes, Topology.parse(topology), 768, compile=False).seconds

    # 1,280 prompts make 256 calls on 1,024 tokens, through 6.98 billion weights in the layers.
    by_hand = 1280 * 256 * 1024 * 2 * 6.98e9 / (8 * 918e12)
    assert by_hand < seconds("v6e-8") < 1.1 * by_hand
    assert seconds("v6e-16") == pytest.approx(seconds("v6e-8") / 2)
    assert seconds("v6e-8", settings={"cache": "dual"}) < by_hand / 10
    assert seconds("v6e-8", mesh=(2, 4)) > 1.1 * by_hand


def test_the_alignment_of_an_8b_model_fits_one_host_only_with_rematerialisation(plan_8b, dlm):
    flags = "plan", "llada_aligned", "--topology=v5e:2x4", "--config.model=."
    status, out, _ = dlm(*flags)
    assert status == 0 and "Alignment on sequences of 1024 tokens" in out
    assert dlm(*flags, "--config.rematerialize=False", "--config.alignment.calls=8")[0] == 1


def test_a_mixture_of_experts_takes_the_time_of_its_active_weights():
    config, chip = SHAPES["llada2-mini"], CHIPS["v6e"]
    sampler = Sampler(FixedCount(1), length=256, exact_cache=False).for_model(config)
    program = Decoding(config, "bfloat16", sampler, Request(0, [1] * 768))
    work = Workload(program, "", "batch_size", total=16, calls=1, mean_prompt=768)

    # Of its 16 billion weights 1.4 are active, and 0.65 of those are the embedding and the head.
    by_hand = 16 * 1024 * 2 * 0.75e9 / chip.flops
    assert by_hand < durations.seconds(work, chip, (1, 1), 16) < 1.3 * by_hand


def test_the_largest_batch_fits_and_the_next_does_not(plan_8b):
    flags = ("--topology=V5E:4x4", "--config.mesh=-1,4", "--prompt-length=500")
    status, out, _ = plan_8b(*flags)
    largest = int(out.split("Largest batch_size that fits: ")[1].split(".")[0])

    assert (status, "mesh (4, 4)" in out) == (0, True)
    # 12.9 GB beside the weights, at 0.1 GB of cache a row, on each of 4 shards.
    assert 4 * 100 < largest < 4 * 128
    assert plan_8b(*flags, f"--config.batch_size={largest}")[0] == 0
    assert plan_8b(*flags, f"--config.batch_size={largest + 1}")[0] == 1


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--topology=v5e", "CHIP:SHAPE"),
        ("--topology=v5:4x4", "Did you mean 'v5e'"),
        ("--topology=v6e:3x3", "16x16"),
        ("--topology=v5litepod-12", "128"),
        ("--topology=v5e:4x4 --config.mesh=2,4", "These meshes use them all: (16, 1), (8, 2)"),
        ("--topology=h100:5 --config.mesh=1,5", "These meshes can: (5, 1)."),
        ("--topology=h100:8 --prompt-length=5000", "at most 2048"),
    ],
)
def test_a_mistake_gets_one_line(plan_8b, flags, named):
    status, _, err = plan_8b(*flags.split())
    assert (status, named in err, err.count("\n")) == (2, True, 1)


def test_shipped_configs_are_planned_with_their_own_lengths(dlm):
    flags = ("--topology=v6e:16x16", "--estimate")
    assert "81 tokens (the task's" in dlm("plan", "sudoku_ordering", "--config.limit=1", *flags)[1]
    assert "microbatch_size 1 fits" in dlm("plan", "sudoku_small", *flags)[1]


def test_weights_are_counted_as_published_and_as_split():
    llada, dream = SHAPES["llada-8b"], SHAPES["dream-7b"]
    assert ChipSizes(llada, "bfloat16", 1).weights("shared", "layers") == 8_015_581_184
    assert ChipSizes(dream, "bfloat16", 1).weights("shared", "layers") == 7_615_616_512
    assert (ChipSizes(dream, "bfloat16", 8).kv_heads, ChipSizes(dream, "bfloat16", 8).heads) == (
        1,
        4,
    )


@pytest.mark.parametrize("true_limit", [0, 1, 7, 16, 90, 300, 5000])
@pytest.mark.parametrize("misjudged", [0.7, 1.0, 1.4])
def test_the_search_ends_near_the_limit_after_few_compilations(true_limit, misjudged):
    capacity, tried = 100 + true_limit + 0.5, []

    def memory(rows):
        tried.append(rows)
        return 100 + rows if rows <= true_limit else math.inf

    found = plan.most_rows(memory, lambda rows: 90 + misjudged * rows, capacity, 16, slack=1.1)
    assert min(true_limit, plan.MOST_ROWS) / 1.1 <= found <= true_limit
    assert len(tried) == len(set(tried)) <= 7


def test_int8_fits_llada_on_one_v5e_chip_and_llada2_mini_on_a_24_gb_card():
    for shape, chip, cache in (
        ("llada-8b", "v5e:1x1", {"cache": "dual"}),
        ("llada2-mini", "l4:1", {}),
    ):
        sampler = Sampler(FixedCount(1), length=256, block_length=32, **cache)
        plain = Decoding(SHAPES[shape], "bfloat16", sampler, Request(0, [1] * 512))
        sizes = [of.estimate(1, 1, 1) for of in (plain._replace(quantize="int8"), plain)]
        assert sizes[0] < Topology.parse(chip).memory < sizes[1]


@pytest.mark.parametrize("text", ["a100_40gb:2", "A100-40GB:2", "a100-40-2"])
def test_the_smaller_a100_has_its_own_name(text):
    assert Topology.parse(text) == Topology("a100_40gb", "2")


def test_programs_need_the_compiler(dlm):
    status, _, err = dlm(
        "plan", "sudoku_ordering", "--topology=h100:1", "--programs=p", "--estimate"
    )
    assert status == 2 and "needs the GPU compiler" in err
