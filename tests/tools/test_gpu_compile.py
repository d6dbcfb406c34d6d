"""The checks of compiled GPU programs can fail. `.ci/run` applies them to the real programs."""

import pytest

from tools.gpu_compile import reading
from tools.gpu_compile.cases import Case, faults

DECODE, LORA = (Case(of, "llada-8b", "h100", (1, 1), 1) for of in ("decode", "lora"))
STEP = 'metadata={op_name="jit(advance)/while/body/step/x"}'
ATTENTION = (
    f'%a = bf16[1,32,32,128] custom-call(%q), custom_call_target="__cudnn$fmhaSoftmax", {STEP}'
)


def program(*lines, between=13):
    layer = [ATTENTION, *[f"%k = bf16[32,4096] fusion(%a), calls=%plain, {STEP}"] * between]
    return "\n".join(
        [
            "%plain (p: f32[]) -> f32[] {\n %c = bf16[4096,4096] convert(%p)\n}",
            "%in_place (p: f32[]) -> f32[] {\n ROOT %s = f32[] scatter(%p)\n}",
            "ENTRY %main (p: f32[]) -> f32[] {",
            '%w = bf16[4096,12288] parameter(0), metadata={op_name="network.weights[0]"}',
            '%e = bf16[256,512,2048] parameter(1), metadata={op_name="network.weights[1]"}',
            '%c = bf16[1,32,768,128] parameter(2), metadata={op_name="store.cache.keys[0]"}',
            "%s = bf16[1,1,32,768,128] fusion(%c), calls=%in_place",
            *layer,
            *layer,
            *lines,
            "}",
        ]
    )


def test_a_clean_program_has_no_fault():
    assert reading.kernels_per_layer(program()) == 14
    assert faults(DECODE, program()) == faults(LORA, program()) == []


@pytest.mark.parametrize(
    ("case", "line", "fault"),
    [
        (DECODE, "%x = bf16[12288,4096]{1,0} fusion(%w), calls=%plain", "copies a weight"),
        (DECODE, "%x = bf16[64,512,2048] fusion(%e), calls=%plain", "copies a weight"),
        (DECODE, "%x = bf16[1,32,768,128]{3,2,1,0} copy(%c)", "copies the cache"),
        (DECODE, "%x = bf16[32,4096] all-reduce(%k)", "all-reduce"),
        (LORA, "%x = bf16[4096,3,4096] fusion(%w), calls=%plain", "copies a weight"),
        (LORA, "%x = bf16[4112,12288] fusion(%w), calls=%plain", "copies a weight"),
        (LORA, "%x = f32[126464,4096] all-reduce(%w)", "all-reduce"),
        (LORA, "%x = bf16[768,4096] all-to-all(%w)", "all-to-all"),
    ],
)
def test_each_kind_of_fault_is_found(case, line, fault):
    assert any(fault in found for found in faults(case, program(line)))


def test_a_fifteenth_kernel_is_a_fault():
    assert faults(DECODE, program(between=14)) == ["a layer launches 15 kernels"]
