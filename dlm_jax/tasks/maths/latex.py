"""Whether two answers in LaTeX are the same: by value, or by spelling as the papers test it."""

import functools
import logging
import re
import threading
from typing import Any

from dlm_jax.tasks import numerals

_SECONDS = 5
_LONGEST = 1000

_COSMETIC = r"\n|\\!|\\left|\\right|\^\{\\circ\}|\^\\circ|\\\$|\\%"
_RESPELLINGS = (
    (r"\u221a ?(\d+|\w|\([^()]*\))", r"\\sqrt{\1}"),
    (r"\u03c0|(?<![\\a-z])pi(?![a-z])", r"\\pi "),
    (r"[\u00d7\u00b7]", r"\\cdot "),
    (r"\u00b0|(?<=\d)\^?\{?(?:\\[a-z]+\{ ?)?(?:st|nd|rd|th)\b\}*", ""),  # Degrees and ordinals.
    (r"(?<=\d) (?:[ckm]m|ft)\^\{?[23]\}?$", " units"),
    (r"^(-?(?:1|\d\.\d+|\d(?=e.\d\d)))e([-+]?\d+)$", r"\1\\cdot 10^{\2}"),  # But 2e-1 is a sum.
)
_UNIT_WORDS = (
    r"square|ways|integers|dollars|mph|inches|ft|hours|km|units|points|feet|minutes|digits|cents"
    r"|degrees|cm|gm|pounds|meters|meals|edges|students|multiples"
)
_UNITS = (
    *("mm|millimet(?:er|re)s?", "cm|centimet(?:er|re)s?", "m|met(?:er|re)s?"),
    *("km|kilomet(?:er|re)s?", "in|inch(?:es)?", "ft|foot|feet", "yd|yards?", "mi|miles?"),
    *("mg|milligrams?", "g|gm|grams?", "kg|kilograms?", "lbs?|pounds?", "oz|ounces?"),
    *("m[lL]|millilit(?:er|re)s?", "L|lit(?:er|re)s?", "s|secs?|seconds?", "mins?|minutes?"),
    *("h|hrs?|hours?", "days?", "weeks?", "months?", "years?", "cents?", "dollars?"),
)


def same_value(gold: str, answer: str) -> bool:
    """Compare by math-verify, guarding against what it misreads: bases, times and tiny numbers."""
    if len({_unit(gold), _unit(answer)} - {""}) > 1:
        return False
    gold, answer = _as_latex(gold), _as_latex(answer)
    if _bare(gold) == _bare(answer):
        return True
    if re.search(r"(?<!\d)\d\d?:[0-5]\d(?!\d)|:.*:", gold):  # It would divide 10 by 30 in 10:30.
        return _same_time(gold, answer)
    bases = [re.findall(r"\d\}?_\{?(?:\\text\{)?(\w+)", of) for of in (gold, answer)]
    if len(answer) > _LONGEST or (all(bases) and bases[0] != bases[1]):
        return False
    decimals = max(map(len, re.findall(r"\.(\d+)", f"{gold} {answer}")), default=0)
    options = {"float_rounding": max(6, decimals), "numeric_precision": 15 if decimals else 100}
    parsed = _parse(gold), _parse(answer)
    if not _verify(*parsed, allow_set_relation_comp=True, **options):
        return False
    numbers = [of[0] for of in parsed if getattr(of[0], "is_number", False)]
    if len(numbers) < 2 or numbers[0] == numbers[1] or re.search("%|percent", gold + answer):
        return True
    first, second = (number.doit().evalf() for number in numbers)  # Its tolerance is absolute.
    return bool(first == second or abs(first - second) <= abs(first) / 10**4)


def same_by_math_verify(gold: str, answer: str) -> bool:
    """Compare with that library's defaults, which stand in for lm-eval's use of SymPy."""
    is_short = len(answer) <= _LONGEST
    return _bare(gold) == _bare(answer) or (is_short and _verify(_parse(gold), _parse(answer)))


def same_spelling(gold: str, answer: str) -> bool:
    """Compare as Hendrycks et al. do, and d1 and OpenCompass after them."""
    return _respelt(gold) == _respelt(answer)


def without_words(answer: str) -> str:
    """As Minerva does, keep what follows any equals sign, without units, articles or wrappers."""
    answer = re.sub(r"\ban? |\\\$|\\ |\s", "", answer.rpartition("=")[2]).replace(".$", "$")
    answer = re.sub(_UNIT_WORDS + r"|\\l?dots|\^\{?\\circ\}?|\\;|,\\!|\{,\}", "", answer)
    if between_dollars := re.search(r"\$(.*?)\$", answer):
        answer = between_dollars[1]
    answer = re.sub(r"\\(?:text|textbf|mbox|overline)\{(.*?)\}", r"\1", answer)
    answer = re.sub(r"\\boxed\{(.*)\}", r"\1", answer).replace("$", "")
    return answer.replace(",", "") if answer.replace(",", "").isdigit() else answer


def _unit(answer: str) -> str:
    """Name the unit of measure after a number, if it is a common one. math-verify drops units."""
    words = re.sub(r"\\(?:text|mbox|mathrm)|\^\{?[23]|[{}~.$]|\\[ ,]", " ", answer).split()
    is_written_out = len(words) > 1 and re.search(r"\d", answer)
    matching = (name for name in _UNITS if is_written_out and re.fullmatch(name, words[-1]))
    return next(matching, "")


def _as_latex(answer: str) -> str:
    """Respell what math-verify cannot read, and drop the words that follow a number."""
    answer = numerals.without_grouping(numerals.normalise(answer)).strip()
    for pattern, replacement in _RESPELLINGS:
        answer = re.sub(pattern, replacement, answer)
    if repeating := re.fullmatch(r"(-?\d{0,9})\.(\d{0,9})\\overline\{(\d{1,99})\}", answer):
        whole, once, again = repeating.groups()
        top = int(whole + once + again) - int(whole + once + "0") // 10
        return rf"\frac{{{top}}}{{{'9' * len(again)}{'0' * len(once)}}}"
    words = re.fullmatch(r"(.*[\d}%])((?: (?!abc)(?=\w*[aeiou])[a-z]{2,})+)", answer)
    is_unit = words and len(words[2]) > len(" ab") and not numerals.CHANGES_VALUE.search(words[2])
    return words[1] if words and is_unit else answer


def _same_time(gold: str, answer: str) -> bool:
    """The numbers must agree one by one, and so must a.m. or p.m. where both answers say it."""
    numbers, halves = [], set()
    for time in (gold, answer):
        first, *rest = map(int, re.findall(r"\d{1,9}", time) or [0])
        half = re.search(r"(?<![a-z])([ap])\.? ?m\b", time.lower())
        numbers.append([first % 12 + 12 * (half[1] == "p") if half else first, *rest])
        halves.add(bool(half))
    as_written = [re.findall(r"0*(\d+)", time) for time in (gold, answer)]
    return numbers[0] == numbers[1] or (len(halves) == 2 and as_written[0] == as_written[1])


def _bare(answer: str) -> str:
    answer = re.sub(r"\\(?:text|textbf|mbox|mathrm)\{([^{}]*)\}", r"\1", answer)
    answer = re.sub(r"\s|\$|\\[ ,;]", "", re.sub(_COSMETIC, "", answer)).removesuffix(".")
    return answer.lower() if re.fullmatch(r"[A-Za-z]{3,}", answer) else answer


def _respelt(answer: str) -> str:
    answer = re.sub(_COSMETIC, "", answer.replace("\\\\", "\\"))
    answer = re.sub(r"[dt]frac", "frac", answer).partition("\\text{ ")[0]
    answer = re.sub(r"(^|[ {])\.", r"\g<1>0.", answer)
    answer = re.sub(r"^[^=]{0,2}=(?=[^=]*$)", "", answer)
    answer = re.sub(r"\\sqrt([^{])", r"\\sqrt{\1}", answer).replace(" ", "")
    answer = re.sub(r"\\frac([^{])([^{])", r"\\frac{\1}{\2}", answer)
    answer = re.sub(r"\\frac([^{])", r"\\frac{\1}", answer)
    return re.sub(r"^(-?\d+)/(\d+)$", r"\\frac{\1}{\2}", "1/2" if answer == "0.5" else answer)


def _verify(gold: Any, answer: Any, **options: int) -> bool:
    return bool(_library().verify(gold, answer, timeout_seconds=_time_limit(), **options))


def _parse(answer: str) -> Any:
    """Only math-verify's LaTeX parser is used, since its other one hands text to `eval`."""
    library = _library()
    return library.parse(
        f"$\\boxed{{{answer.strip().strip('$')}}}$",
        [library.LatexExtractionConfig(boxed_match_priority=0)],
        fallback_mode="no_fallback",
        extraction_mode="first_match",
        parsing_timeout=_time_limit(),
    )


def _time_limit() -> int | None:
    """The limit is an alarm signal, which only the main thread can have."""
    return _SECONDS if threading.current_thread() is threading.main_thread() else None


@functools.cache
def _library() -> Any:
    import math_verify  # With SymPy, slow to import.

    logging.getLogger("math_verify").setLevel(logging.ERROR)  # It logs each answer it cannot read.
    return math_verify
