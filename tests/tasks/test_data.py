import datetime
import functools
import gzip
import hashlib
import http.server
import json
import threading
from decimal import Decimal

import huggingface_hub.constants
import pyarrow
import pyarrow.parquet
import pytest

from dlm_jax import UserError
from dlm_jax.checkpoints.model import describe
from dlm_jax.tasks.data.published import NotAtHand, Published
from dlm_jax.tasks.data.source import Source
from dlm_jax.tasks.maths import shots
from dlm_jax.tasks.prompting import load_examples, prepare
from dlm_jax.tasks.protocol import Protocol
from dlm_jax.tasks.registry import get_task
from tests.support import benchmarks

ROWS = [
    {"question": 'Say "five", {answer}\nplease é', "answer": "5"},
    {"question": "Two?", "answer": "2"},
]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)
CSV = 'question,answer\n"Say ""five"", {answer}\nplease é",5\nTwo?,2\n'
SAVED = {
    "bom.jsonl": ("\ufeff" + JSONL.replace("\n", "\r\n\r\n")).encode(),
    "list.json": json.dumps(ROWS, indent=2).encode(),
    "packed.jsonl.gz": gzip.compress(JSONL.encode()),
    "CASE.JSONL": JSONL.replace('"question"', '"Question "').encode(),
    "excel.csv": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons.csv": CSV.replace("n,a", "n;A").replace('",5', '";5').replace("?,", "?;").encode(),
    "unicode.txt": CSV.replace("n,a", "n\ta")
    .replace('",5', '"\t5')
    .replace("?,", "?\t")
    .encode("utf-16"),
    "titled.csv": f"My problems\n\n{CSV},\n\n".encode(),
    "brackets.csv": f"[v2] My problems\n{{draft}}\n{CSV}".encode(),
    "preamble.csv": ("A line of notes\n" * 40 + CSV).encode(),
    "spaced.csv": CSV.replace("n,a", "n, a").replace(",5", ", 5").replace(",2", ', "2"').encode(),
    "spaced rows.csv": CSV.replace(",2", ',  "2"').encode(),
    "joined.csv": CSV.replace("Two", "\ufeffquestion,answer\nTwo").encode("utf-8-sig"),
    "reordered.csv": CSV.replace("Two?,2", "Answer,note,Question\n2,,Two?").encode(),
    "joined.jsonl": JSONL.replace("\n", "\n\ufeff").encode(),
    "no suffix": JSONL.encode(),
}


def examples(data, task="gsm8k", split="test", **fields):
    own = get_task(task)
    return load_examples(own, Source(str(data), fields, split), own.protocol(None), 0)


def asked(found):
    return [{key: example.fields[key] for key in ROWS[0]} for example in found]


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    assert asked(examples(tmp_path / name)) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", JSONL + '\n{"question": "x", }', "line 4: not valid JSON"),
        ("a.jsonl", JSONL + '{"question": "x"}', "line 3: there is no field 'answer'"),
        ("a.jsonl", '{"question": "x", "answer": "1.250"}', "line 1: .*not clearly one number"),
        ("a.csv", CSV + "one, two,3\n", "line 5: 3 cells under 2 headings"),
        ("a.csv", CSV + "x,#DIV/0!\n", "line 5: .*not clearly one number"),
        ("a.csv", CSV + ",3\n", "line 5: question is empty"),
        ("a.csv", "id,question,answer\n1,a,2\n1,b,3", "line 3: the id 1 is also at"),
        ("a.csv", "question,answer\n", "holds no rows"),
        ("a.csv", "".join(of + "\0" for of in "question,answer\nQ,5"), "line 1: a NUL.*UTF-16"),
        ("a.jsonl", JSONL + '{"question": "x", "answer": NaN}', "line 3: answer is empty"),
        ("a.jsonl", JSONL + '{"question": "x", "answer": 1, "Answer": 2}', "line 3: two fields"),
        ("a.json", '{"a": {"question": "x"}, "a": {"question": "y"}}', "two fields are called 'a'"),
        ("a.json", '{\n"a": {},\n"b": oops}', "line 3: not valid JSON"),
    ],
)
def test_a_bad_file_names_the_line_and_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        examples(tmp_path / name)


def test_a_cells_own_indentation_is_kept(tmp_path):
    (tmp_path / "a.csv").write_text('question,answer\n"Say, ""x"" or y, ",    return 1\n')
    assert examples(tmp_path / "a.csv", "custom")[0].fields["answer"] == "    return 1"


def test_parquets_own_types_become_text_where_they_are_used(tmp_path):
    day = datetime.date(2020, 2, 29)
    row = {"question": "é?".encode(), "answer": Decimal("1.250"), "day": day, "image": b"\xff"}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), path := tmp_path / "a.parquet")
    expected = {"question": "é?", "answer": "1.25"}
    assert examples(path, "custom")[0].fields == expected == asked(examples(path))[0]
    assert examples(path, "custom", answer="day")[0].fields["answer"] == "2020-02-29"
    dated = Protocol(prompt="{day}: {question}", extractor="number")
    (found,) = load_examples(get_task("custom"), Source(str(path)), dated, 0)
    assert found.fields == expected | {"day": "2020-02-29"}


def test_a_cached_hub_data_set_is_read_through_a_mapping_of_its_fields(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    folder = tmp_path / "datasets--me--sums" / "snapshots" / ("a" * 40) / "data"
    folder.mkdir(parents=True)
    chats = [{"turns": [{"text": row["question"]}], "gold": row["answer"]} for row in ROWS]
    for name, rows in (("test-0.parquet", chats), ("train-latest.parquet", chats[1:])):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / name)

    read = functools.partial(examples, task="custom", question="turns.0.text", answer="gold")
    assert asked(read(f"hf://datasets/me/sums@{'a' * 40}")) == ROWS
    assert asked(read(f"hf://datasets/me/sums@{'a' * 40}", split="train")) == ROWS[1:]
    with pytest.raises(
        NotAtHand, match=r"Download a file from https://huggingface.co/datasets/me/other"
    ):
        read("hf://datasets/me/other")


def test_a_hub_data_set_that_holds_a_split_in_two_formats_is_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    folder = tmp_path / "datasets--me--sums" / "snapshots" / ("a" * 40)
    (folder / "data").mkdir(parents=True)
    (folder / "test.jsonl").write_text(JSONL)
    table = pyarrow.Table.from_pylist(ROWS)
    pyarrow.parquet.write_table(table, folder / "data/test-00000-of-00001-5973903632b82d40.parquet")

    assert asked(examples(f"hf://datasets/me/sums@{'a' * 40}", task="custom")) == ROWS


def test_a_published_file_is_fetched_once_and_only_if_it_is_the_pinned_one(tmp_path, monkeypatch):
    monkeypatch.setenv("DLM_JAX_DATA", str(tmp_path / "cache"))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    (tmp_path / "rows.jsonl").write_text(JSONL)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/rows.jsonl"
        file = Published("sums/rows.jsonl", url, hashlib.sha256(JSONL.encode()).hexdigest())
        with pytest.raises(UserError, match="not the pinned version"):
            file._replace(sha256="0" * 64).fetch()
        assert not (tmp_path / "cache" / file.name).exists()
        file.fetch()
        server.shutdown()
    assert file.fetch().read_text() == JSONL
    (saved := file.fetch()).write_text("edited")
    with pytest.raises(UserError, match="not the pinned version"):
        file.fetch()
    assert saved.read_text() == "edited"


def test_a_file_with_a_similar_name_is_not_taken_for_the_published_one(tmp_path):
    (tmp_path / "gsm8k").mkdir()
    (tmp_path / "gsm8k" / "test_100.jsonl").write_text(JSONL)
    with pytest.raises(NotAtHand, match=r"lacks gsm8k/test\.jsonl"):
        examples(tmp_path)


def test_the_sample_of_trips_is_declared_as_one(checkpoint, tmp_path):
    task, model = get_task("trip_planning"), describe(checkpoint("llada"))

    def note():
        return prepare(task, task.protocol(None), Source(str(tmp_path)), 1, model).protocol.departs

    whole = benchmarks.write(tmp_path) / "natural_plan" / "trip_planning.json"
    whole.with_name("trip_planning_100.json.gz").write_bytes(gzip.compress(whole.read_bytes()))
    assert note() == ""
    whole.unlink()
    assert "a sample of 100 trips" in note()


def test_with_no_network_the_error_says_what_to_fetch_and_where_to_put_it():
    with pytest.raises(
        NotAtHand, match=r"Download https://\S+/test.jsonl and save it as \S+gsm8k/test"
    ):
        examples("")


def test_validation_examples_are_taken_out_of_the_training_file(tmp_path):
    (tmp_path / "gsm8k").mkdir()
    rows = (json.dumps({"question": f"Is it {n}?", "answer": n}) for n in range(25))
    (tmp_path / "gsm8k" / "train.jsonl").write_text("\n".join(rows))
    train, held_out = (
        {of.id for of in examples(tmp_path, split=split)} for split in ("train", "validation")
    )
    assert held_out == {9, 19} and train == set(range(25)) - held_out


def test_one_tasks_training_file_is_not_taken_for_anothers(tmp_path):
    (tmp_path / "train.jsonl").write_text(JSONL)
    assert asked(examples(tmp_path, split="train")) == ROWS
    with pytest.raises(NotAtHand, match="lacks math500/train"):
        examples(tmp_path, "math500", "train")


def test_a_protocol_lays_out_its_shots_and_leaves_braces_in_the_data_alone(checkpoint, tmp_path):
    (tmp_path / "rows.jsonl").write_text(JSONL)
    (tmp_path / "train.jsonl").write_text('{"question": "One?", "answer": "#### 1"}')
    task, model = get_task("gsm8k"), describe(checkpoint("llada"))

    def prompt(name, **changes):
        suite = prepare(
            task,
            task.protocol(name).changed(changes),
            Source(str(tmp_path / "rows.jsonl")),
            1,
            model,
        )
        return suite.protocol.name, model.tokenizer.decode(
            suite.prompts.tokens[0], keep_special=True
        )

    text = f"Question: One?\nAnswer: #### 1\n\nQuestion: {ROWS[0]['question']}\nAnswer:"
    assert prompt("lm_eval", shots=1) == ("lm_eval+shots=1", text)
    assert (
        prompt("fastdllm_llada", shots=1)[1]
        == f"<|im_start|>user\n{text}<|im_end|><|im_start|>assistant\n"
    )
    assert prompt("dream_base")[0] == "dream_base+shots_from=stand_in"


@pytest.mark.parametrize(
    ("read", "file", "text"),
    [
        (
            shots.gsm8k_cot,
            shots.GSM8K_COT,
            "fewshot_config:\n  samples:\n  - {question: Q, target: S}",
        ),
        (shots.minerva, shots.MINERVA, "raise SystemExit\nx = [{'problem': 'Q', 'solution': 'S'}]"),
        (
            shots.opencompass,
            shots.OPENCOMPASS,
            "[f(prompt='Question: Q\\nLet\\'s think'), f(prompt='S')]",
        ),
    ],
)
def test_a_harnesss_file_is_read_for_its_shots_and_never_run(tmp_path, read, file, text):
    (tmp_path / "shots").mkdir()
    (tmp_path / file.name).write_text(text)
    assert next(read(Source(str(tmp_path)), Protocol(shots=1))) == [
        {"question": "Q", "solution": "S"}
    ]


def test_arithmetic_problems_never_cross_splits():
    test, validation = (
        {of.fields["question"] for of in examples("", "arithmetic", split)}
        for split in ("test", "validation")
    )
    assert len(test) == len(validation) == 2000 and not test & validation
