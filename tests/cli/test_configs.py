import inspect
from pathlib import Path

import pytest

from dlm_jax.runs import config_files
from dlm_jax.runs.sweep import as_json
from dlm_jax.training.registry import config_class


def as_stored(config):
    templates = config.get("templates", {}).items()
    return as_json(
        config
        | {"templates": {k: inspect.getsource(v) if callable(v) else v for k, v in templates}}
    )


def test_the_list_has_a_line_that_describes_each_config(dlm):
    status, out, _ = dlm("list")
    lines = {line.split()[1]: line.split() for line in out.splitlines()}
    assert status == 0 and lines.keys() == config_files.shipped().keys()
    assert (lines["sudoku_ordering"][0], lines["sudoku_small"][0]) == ("run", "train")
    assert all(len(words) > 4 for words in lines.values())


def test_every_printed_config_stands_alone_and_equals_the_shipped_one(dlm):
    for name, path in config_files.shipped().items():
        status, out, _ = dlm("config", name)
        Path(f"{name}.py").write_text(out)
        assert status == 0 and "dlm_jax" not in out and "from _" not in out
        printed, shipped = (config_files.load(of, {}) for of in (Path(f"{name}.py"), path))
        assert as_stored(printed) == as_stored(shipped), name


def test_a_printed_config_has_its_overrides_and_runs(dlm):
    keys = ("limit=2", "mesh=(1,1)", "methods=threshold", "thresholds=0.5", 'title=a "b"\\')
    Path("mine.py").write_text(
        dlm("config", "sudoku_ordering", *(f"--config.{k}" for k in keys))[1]
    )
    status, out, _ = dlm("run", "mine.py")
    assert status == 0 and "threshold=0.5" in out and '## a "b"\\\\' in out


@pytest.mark.parametrize(
    ("name", "key", "text", "value"),
    [
        ("llada_rl", "protocol_changes.shots", "0", 0),
        ("llada_rl", "protocol_changes.prompt", "1, 2", "1, 2"),
        ("llada_rl", "rl.validation_temperature", "0.5", 0.5),
        ("llada_contraction", "teacher.hidden_dropout", "0", 0),
        ("sudoku_small", "model.kv_heads", "2", 2),
        ("fine_tune", "fields.prompt", "7", "7"),
    ],
)
def test_a_key_can_be_overridden_whether_or_not_the_file_sets_it(name, key, text, value):
    config = config_files.load(config_files.find(name), {key: text})
    section, field = key.split(".")
    assert config_class(config).parse(config).model_dump()[section][field] == value
