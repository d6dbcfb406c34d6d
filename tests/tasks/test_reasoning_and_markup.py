"""The sound graders read only what follows the reasoning, and read a marked-up answer whole."""

import pytest

import dlm_jax

FUNCTION = "```python\ndef f():\n    return {}\n```"
CODE = {"prompt": "def f():\n", "entry_point": "f", "test": "def check(f): assert f() == 1"}
PUZZLE = {"puzzle": "0234341221434321", "solution": "1234341221434321"}
CASES = [
    ("gsm8k", None, {"answer": "#### 18"}, "\\boxed{18}", "The answer is 20."),
    ("math500", None, {"answer": "x+1"}, "\\boxed{x+1}", "The answer is $x$."),
    ("mmlu", None, {"question": "?", "choices": [1, 2, 3, 4], "answer": 1}, "\\boxed{B}", "C"),
    ("custom", "text", {"answer": "Paris"}, "\\boxed{Paris}", "Rome"),
    ("custom", "number", {"answer": "18"}, "\\boxed{18}", "20"),
    ("arithmetic", None, {"question": "3+4*2="}, "Answer:4", "I do not know."),
    ("sudoku4x4", None, PUZZLE, PUZZLE["solution"], "I do not know."),
    ("humaneval", None, CODE, FUNCTION.format(1), "I do not know."),
]


@pytest.mark.parametrize(("task", "protocol", "example", "right", "wrong"), CASES)
def test_only_what_follows_the_reasoning_counts(task, protocol, example, right, wrong):
    def is_correct(text):
        return dlm_jax.grade(task, example, text, protocol, allow_code=True).correct

    assert is_correct(f"<think>\n{wrong}\nQuestion: is that so?</think>\n\n{right}")
    assert not is_correct(f"<think>Maybe\n{right}\nNo.</think>\n{wrong}")
    assert not is_correct(f"Maybe\n{right}\nNo.</think>\n{wrong}")  # The prompt opened it.
    assert not is_correct(f"<think>Maybe\n{right}")


def test_a_papers_extractor_keeps_its_faults():
    text = "<think>Maybe \\boxed{18}. No.</think> The answer is 20."
    assert dlm_jax.grade("gsm8k", {"answer": "#### 18"}, text, "d1").correct


@pytest.mark.parametrize(
    ("protocol", "text", "gold", "part"),
    [
        ("number", "The answer is **3**/4.", "0.75", "3"),
        ("number", "The answer is -**5**.", "-5", "5"),
        ("number", "The answer is __-5__.", "-5", "5"),
        ("number", "The answer is **2** million.", "2000000", "2"),
        ("number", "**Final answer:** `1,250` (that is 5 * 250)", "1250", "250"),
        ("number", "The answer is 20 (since 2 = 1 + 1).", "20", "1"),
        ("number", "The answer is 4 * (2 + 3) = 20.", "20", "4"),
        ("number", "The answer is 2**3 + 4**2 = 24.", "24", "2"),
        ("maths", "The answer is **x** + 1.", "x+1", "x"),
        ("maths", "The answer is 3$\\sqrt{2}$ metres.", "3\\sqrt{2}", "\\sqrt{2}"),
        ("maths", "The answer is ($1$, $2$).", "(1, 2)", "1"),
        ("maths", "The answer is $2$ + $3i$.", "2+3i", "2"),
        ("maths", "The answer is **[0, 1)**.", "[0,1)", "1"),
        ("maths", "The answer is $x_1 + y_1$.", "x_1+y_1", "x_1"),
        ("maths", "\\boxed{5 \\text{ centimetres}}", "5 \\text{ cm}", "5 \\text{ m}"),
        ("text", "The answer is **New** York.", "New York", "New"),
        ("text", "The answer is `snake_case_name`.", "snake_case_name", "snake"),
        ("text", "Answer: _Paris_", "Paris", "Rome"),
        ("text", "The answer is [Paris].", "Paris", "Rome"),
        ("text", 'The answer is "Paris".', "Paris", "Rome"),
        ("text", "The answer is **f(x)**.", "f(x)", "x"),
    ],
)
def test_a_stated_answer_is_read_whole(protocol, text, gold, part):
    assert dlm_jax.grade("custom", {"answer": gold}, text, protocol).correct
    assert not dlm_jax.grade("custom", {"answer": part}, text, protocol).correct
