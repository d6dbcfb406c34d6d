"""The generated word problems, their worked solutions and their grader."""

import itertools
import random
import re

import numpy as np
import pytest

import dlm_jax
from dlm_jax import storage
from dlm_jax.tasks.data.source import Source
from dlm_jax.tasks.word_problems import problems, solutions
from dlm_jax.tasks.word_problems.task import WORD_PROBLEMS
from dlm_jax.training.denoiser.data.word_problems import WordProblemData

QUESTION = (
    "Mia has 7 pens. On Monday she triples them. On Tuesday she sells 5. "
    "On Wednesday she halves them. On Thursday she finds 9. How many are left?"
)


def first(split, count=300):
    return list(itertools.islice(problems.listed(split), count))


def test_a_question_is_read_and_worked_out():
    assert problems.parse(f" {QUESTION}\r\n").counts == [7, 21, 16, 8, 17]
    assert all(problems.parse(problem.question) == problem for problem in first("test"))


@pytest.mark.parametrize(
    "change", [("7", "70"), ("sells 5", "sells 4"), ("Mia", "Max"), ("left?", "left? Why?")]
)
def test_a_question_that_the_model_cannot_know_is_refused(change):
    with pytest.raises(dlm_jax.UserError, match="not one of the generated word problems"):
        problems.parse(QUESTION.replace(*change))


def test_no_chain_of_arithmetic_is_in_two_splits():
    def chains(split):
        return {(of.start, *(event[1:] for event in of.events)) for of in first(split, 2000)}

    train, validation, test = map(chains, ("train", "validation", "test"))
    assert not (train & test or train & validation or validation & test)


def test_solutions_fit_are_right_and_vary():
    rng, known = random.Random(0), set(solutions.vocabulary())
    for problem in first("train"):
        tokens = solutions.write(problem, rng)
        text = "".join(tokens)
        assert 80 < len(tokens) < solutions.RESPONSE_LENGTH and set(tokens) <= known
        assert dlm_jax.grade("word_problems", problem.question, text).correct
        assert solutions.is_flawless(problem, text)
    again = {"".join(solutions.write(problems.parse(QUESTION), rng)) for _ in range(50)}
    assert len(again) == 50


def test_the_whole_solution_is_graded_unless_only_the_answer_is_asked_for():
    text = "".join(solutions.write(problems.parse(QUESTION), random.Random(0)))
    other_letter = re.sub(r"[nxky] is now", "q is now", text, count=1)
    for flawed in (other_letter, text.replace("21", "22", 1), "Answer: 17", text + " 17"):
        whole = dlm_jax.grade("word_problems", QUESTION, flawed)
        assert not whole.correct and whole.measures == {"final_answer": 1}
        final = dlm_jax.grade("word_problems", QUESTION, flawed, protocol="answer")
        assert final.correct and final.measures == {"flawless": 0}
    assert not dlm_jax.grade("word_problems", QUESTION, text[:-1] + "8", protocol="answer").correct
    assert dlm_jax.grade("word_problems", QUESTION, text.replace("\n", "\r\n") + "\r\n").correct


def test_a_training_row_is_a_solution_among_end_tokens_and_blank_lines(tmp_path):
    data = WordProblemData(long_share=0.5, filler_share=0.5)
    corpus, symbols = data.corpus(4, tmp_path, lambda *_: None), np.array(data.vocabulary.symbols)
    for step in range(4):
        for tokens, learned, live in zip(
            *corpus.draw(step, np.random.default_rng(step))[:3], strict=True
        ):
            problem = problems.parse("".join(symbols[tokens[live & ~learned]]))
            text = "".join(symbols[tokens[learned]]).rstrip(solutions.END)
            assert problem.split == "train" and solutions.is_flawless(problem, text)


def test_the_generator_is_the_one_that_the_shipped_model_learned():
    """If this fails, the shipped model and every figure that rests on it must be made again."""
    rng = random.Random(0)
    texts = [of.question + "".join(solutions.write(of, rng)) for of in first("test", 50)]
    assert storage.digest(*solutions.vocabulary(), *texts) == "16c56a0970fe98a0"


def test_the_fresh_test_problems_follow_the_default_ones():
    def questions(split, protocol):
        found = WORD_PROBLEMS.examples(Source("", split=split), WORD_PROBLEMS.protocol(protocol))
        return [example.fields["question"] for example in itertools.islice(found, 3)]

    later = first("test", WORD_PROBLEMS.default_size + 3)[-3:]
    assert questions("test", "fresh") == [problem.question for problem in later]
    assert questions("validation", "fresh") == questions("validation", "")
