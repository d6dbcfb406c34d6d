import json
import os
import shutil
import subprocess
import sys
import types

import pytest

from dlm_jax import UserError
from tests.support import tiny

pytestmark = pytest.mark.slow

SUMS = [("3+4*2=", "Steps:3+4=7,7*2=4 Answer:", "4"), ("9-1+5=", "Steps:9-1=8,8+5=3 Answer:", "3")]
TASKS = {
    "choose": {
        "output_type": "multiple_choice",
        "doc_to_text": "{{problem}}{{working}}",
        "doc_to_choice": ["3", "4", "5"],
        "doc_to_target": "{{answer | int - 3}}",
        "metric_list": [{"metric": "acc"}],
    },
    "write": {
        "output_type": "generate_until",
        "doc_to_text": "{{problem}}",
        "doc_to_target": "{{working}}{{answer}}",
        "generation_kwargs": {"until": ["$"], "max_gen_toks": 48},
        "metric_list": [{"metric": "exact_match"}],
    },
    "read": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "{{problem}}{{working}}{{answer}}",
        "metric_list": [{"metric": "byte_perplexity"}],
    },
}


def test_the_real_command_drives_our_model_on_local_tasks(tmp_path):
    pytest.importorskip("lm_eval", reason="needs the lm-eval extra")
    rows = [dict(zip(("problem", "working", "answer"), row, strict=True)) for row in SUMS]
    (tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "sums.jsonl"}}}
    for name, task in TASKS.items():
        task = task | data | {"task": name, "test_split": "test", "target_delimiter": ""}
        (tmp_path / f"{name}.yaml").write_text(json.dumps(task))
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(tmp_path / "hf")}
    done = subprocess.run(
        [
            *(sys.executable, "-m", "dlm_jax", "lm_eval", "--model", "dlm_jax"),
            *("--model_args", "pretrained=arithmetic_llada,method=threshold,threshold=0.9,draws=8"),
            *("--tasks", ",".join(TASKS), "--include_path", ".", "--output_path", "out"),
        ],
        cwd=tmp_path,
        env=os.environ | offline | {"JAX_NUM_CPU_DEVICES": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    saved = json.loads(next((tmp_path / "out").rglob("results*.json")).read_text())
    results = saved["results"]
    assert results["choose"]["acc,none"] == results["write"]["exact_match,none"] == 1
    assert 1 < results["read"]["byte_perplexity,none"] < 100
    calls = saved["config"]["nfe"]["write"]
    assert calls["requests"] == 2 and 2 <= calls["total"] == 2 * calls["mean"] < 2 * 48


@pytest.fixture
def harness():
    return pytest.importorskip("dlm_jax.harness", reason="needs the lm-eval extra").Harness


def written(model, prompt, **asked):
    return model.generate_until([types.SimpleNamespace(args=(prompt, asked), task_name="task")])[0]


@pytest.mark.parametrize("key", ["max_gen_toks", "max_tokens", "max_completion_tokens"])
def test_every_name_of_the_length_counts_and_so_does_every_call(harness, key):
    model = harness("arithmetic_llada")
    written(model, "3+4*2=", **{key: 4})
    assert model.get_model_info()["nfe"] == {"task": {"requests": 1, "total": 4, "mean": 4}}


def test_a_setting_that_we_lack_is_refused_unless_it_is_off(harness):
    model = harness("arithmetic_llada")
    assert written(model, "3+4*2=", max_gen_toks=4, num_beams=1)
    with pytest.raises(UserError, match="num_beams=4"):
        written(model, "3+4*2=", num_beams=4)


def test_a_request_gets_one_start_token_and_no_blank(harness, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("llada"), tmp_path / "model")
    settings = {"bos_token": "<|im_start|>", "chat_template": tiny.TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    model = harness(str(folder), add_bos=True)

    chat = model.tok_encode(model.apply_chat_template([{"role": "user", "content": "<|mask|>"}]))

    assert model.tok_encode("a")[0] == chat[0] == tiny.START != chat[1]
    assert tiny.EOT in chat and tiny.MASK not in chat


def test_a_model_is_decoded_by_its_own_method_unless_another_is_named(harness, checkpoint):
    def calls(**settings):
        model = harness(str(checkpoint("sdar")), dtype="float32", **settings)
        written(model, "Hello", max_gen_toks=16)
        return model.get_model_info()["nfe"]["task"]["total"]

    own = calls(method="quota_threshold", threshold=0.85, block_length=4)
    assert calls() == own != calls(method="confidence")
