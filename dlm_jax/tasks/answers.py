"""Finding the final answer in a model's text."""

import re
from fractions import Fraction

import regex

from dlm_jax.tasks import numerals

_END_MARKS = re.compile(r"<\|(?:endoftext|eot_id|im_end|end_of_text)\|>|</s>")
_REASONING_BEGINS = re.compile(r"(?i)<(?:think|thinking|reasoning)>")
_REASONING_ENDS = re.compile(r"(?i)</(?:think|thinking|reasoning)>")
_EMPHASIS = re.compile(
    r"(?:(?<![A-Za-z0-9)}\]*_^\\])|(?=\*\*[,./%]|`))(?P<mark>\*\*\*|\*\*|__|[*_`])(?![\s*_{])"
    r"(?P<inside>[^\n]{1,300}?)(?<![\s^])(?P=mark)(?:(?<=\*\*)|(?![A-Za-z0-9{]))"
)
_ENCLOSED = re.compile(
    r"""\(([^()]+)\)|\[([^\[\]]+)\]|<([^<>]+)>|"([^"]+)"|'([^']+)'|\u201c(.+)\u201d|\\text\{([^{}]+)\}"""
)
_ASIDE = re.compile(r"(?<=[\w%$.]) +[(\[][^()\[\]]*[)\]](?![ ]*[-+*/=\u00d7\u00f7])")
_NEXT_QUESTION = re.compile(r"\n\s*(?:Question|Q|Problem|Input|TASK):")
_BOX = regex.compile(  # Unlike `re`, this library can match nested braces.
    r"\\(?:boxed|fbox)\s*+(?:(\{(?P<content>(?:\\.|[^{}]|(?1))*+)\})|(?P<content>[^{$\s][^$\s]*))"
)
_STATEMENT = re.compile(
    r"####(?= *\W{0,2}\d)|^A:|\banswer\W{0,3}(?:is\b:?|:|=)|\bfinal answer\b\W*$",
    re.IGNORECASE | re.MULTILINE,
)
_BETWEEN_ITEMS = re.compile(r"(?:\\[a-z]+|[^\w.]|(?:and|or|maybe|possibly)\b|[a-z]\w* *=)*+")


def before_end(text: str) -> str:
    """Cut at the first end token, which outputs saved by other programs may still hold."""
    return _END_MARKS.split(text, maxsplit=1)[0]


def after_reasoning(text: str) -> str:
    """Keep what follows the model's reasoning. Reasoning that was cut off is followed by nothing.

    A chat template may have opened the reasoning, so a closing tag needs no opening one.
    """
    *reasoning, rest = _REASONING_ENDS.split(before_end(text))
    before, *unclosed = _REASONING_BEGINS.split(rest, maxsplit=1)
    if unclosed:  # An answer's tag ends the reasoning too.
        return "".join(unclosed[0].partition("<answer>")[1:]) or before * bool(reasoning)
    return rest.lstrip("\n") if reasoning else text


def without_markdown(text: str) -> str:
    """Remove the marks of emphasis and of inline code. Powers, products and subscripts stay."""
    for _ in range(3):  # They may be nested.
        text = _EMPHASIS.sub(lambda found: found["inside"], text)
    return text


def unbracketed(text: str) -> str:
    """Remove the brackets or quotes that enclose a whole text."""
    while found := _ENCLOSED.fullmatch(text):
        text = found[found.lastindex or 0].strip()
    return text


def clean_output(text: str) -> str:
    """Normalise the text, and drop any further question that the model went on to make up."""
    text = without_markdown(numerals.normalise(before_end(text)))
    return _NEXT_QUESTION.split(text.strip(), maxsplit=1)[0]


def boxes(text: str) -> list[str]:
    """Return the content of each box that is closed."""
    return [box["content"] for box in _BOX.finditer(text, overlapped=True)]


def final_boxes(text: str) -> list[str]:
    """Return the last box that is not empty, and those that "and", "or" or a comma join to it."""
    found: list[str] = []
    end_of_last = 0
    for box in _BOX.finditer(text, overlapped=True):
        if box["content"].strip(". "):
            between = text[end_of_last : box.start()]
            has_joiner = re.search(r",|;|\b(?:and|or)\b", between)
            is_joined = has_joiner and _BETWEEN_ITEMS.fullmatch(between)
            found, end_of_last = [*(found if is_joined else []), box["content"]], box.end()
    return list(dict.fromkeys(found))


def tagged(text: str) -> str | None:
    """Return what the last <answer> tag holds, whether or not it is closed."""
    _, tag, rest = text.rpartition("<answer>")
    return (rest.partition("</answer>")[0].strip() or None) if tag else None


def boxed_or_tagged(text: str) -> str | None:
    return ", ".join(final_boxes(text)) or tagged(text)


def stated_answers(text: str) -> list[str]:
    """Return the rest of the line after each "The answer is" or the like, the last first."""
    rests = (text[found.end() :].strip(" \n*:") for found in _STATEMENT.finditer(text))
    return [rest.partition("\n")[0] for rest in rests if rest][::-1]


def final_number(text: str) -> Fraction | None:
    """Find a boxed, tagged or stated number, or else the last number of a finished text."""
    text = clean_output(text)
    if len({tuple(numerals.find_numbers(box)) for box in final_boxes(text)}) > 1:
        return None  # Several numbers are offered.
    claims = stated_answers(text)
    if (box := boxed_or_tagged(text)) is not None:
        if not boxes(text) and len(box.split()) > 3:  # The answer tag holds prose.
            text, claims = box, stated_answers(box)
        else:
            claims = [*stated_answers(box), box, *claims]
    for claim in claims:
        # The number is in the first sentence, after any working.
        sentence = re.split(r"(?<=[.!])\s+(?=[A-Z])", claim)[0]
        stated = _ASIDE.sub("", sentence)  # As in "20 (since 2 = 1 + 1)".
        stated = re.sub(r"(?<![\d)])[(\[](-?[\d.,]+)[)\]]", r"\1", stated)  # As in "(3)/(4)".
        for part in (stated.rpartition("=")[2], stated, sentence):
            if found := numerals.find_numbers(part):
                return found[0]
    if re.search(r"[-+/=(\u00d7\u00f7]\s*\$?\s*$|\d\s*[*x]\s*$|<<[^>]*$", text):
        return None  # The text was cut off in the middle of a sum.
    found = numerals.find_numbers(text)
    return found[-1] if found else None
