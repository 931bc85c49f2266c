"""Which of a yes/no outcome's two values is the event. Their order in the alphabet never says."""

import re
from typing import Any, NoReturn

from pyro_icebreaker.effects.formulas.formula import Variable
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import fold, listed, shown

_EVENTS = re.compile(
    r"1|yes|y|true|t|\+|pos(itive)?|present|detected|cases?|event|dead|died|death|deceased|expired"
    r"|ill|sick|diseased?|affected|infected|malignant|abnormal|relapsed?|recurred|recurrence"
    r"|progressed|progression"
)
_ABSENCES = re.compile(
    r"0|-1|no|n|false|f|-|neg(ative)?|absent|alive|living|survived|survivor|healthy|well|benign"
    r"|normal|censored|controls?|none|no event"
)
_NEVER_THE_EVENT = re.compile(r"censored|controls?|none|no event")
# In some files a 1 in such a column means censored, and in others the event.
_CENSORING = re.compile(r"cnsr|censor|alive|living|survived|(?<![a-z])cens(?![a-z])")


def event_among(labels: list[Any], outcome: Variable, family: str, else_the_higher: bool) -> Any:
    """The one of an outcome's `labels`, lowest first, that is the event.

    None if the only label is known to be no event.
    """
    if len(labels) > 2:
        needed = "two" if family in ("logistic", "cox") else "numbers"
        _refuse(
            f"has the values {listed(labels)}, but a {family} model needs {needed}", labels, outcome
        )
    words = [_word(label) for label in labels]
    is_censoring = (
        family == "cox" and outcome.expression.is_column and _CENSORING.search(_word(outcome.name))
    )
    if is_censoring and not {"censored", "alive", "living"} & set(words):
        _refuse("is named for censoring, so either value may mean the event", labels, outcome)
    if len(labels) == 1:
        return None if _ABSENCES.fullmatch(words[0]) else labels[0]
    for label, word, other in zip(labels, words, words[::-1], strict=True):
        if _is_event(word, other):
            return label
    if else_the_higher:
        return labels[1]
    _refuse(f"has the values {listed(labels)}, and either could be the event", labels, outcome)


def _word(label: Any) -> str:
    """Without a code in front, as in "1:DECEASED"."""
    word = re.sub(r"^\d+ ?[:=.)-] ?(?=[a-z])", "", fold(label))
    return re.sub(r"(?<=\w)[ _-]+(?=\w)", " ", word)


def _is_event(word: str, other: str) -> bool:
    if _ABSENCES.fullmatch(word):
        return False
    if _NEVER_THE_EVENT.fullmatch(other) or _negates(other, word):
        return True
    return bool(_ABSENCES.fullmatch(other) and (_EVENTS.fullmatch(word) or _negates(word, other)))


def _negates(negation: str, word: str) -> bool:
    word = re.escape(word)
    return bool(re.fullmatch(f"(no|not|non|un) ?{word}|{word} free", negation))


def _refuse(cause: str, labels: list[Any], outcome: Variable) -> NoReturn:
    text = outcome.name if outcome.name.isidentifier() else outcome.expression.text
    text = text if outcome.expression.is_column else f"({text})"
    spellings = " or ".join(f"I({text} == {shown(label)})" for label in labels[-2:])
    raise IcebreakerError(
        f"{outcome.name} {cause}. Say which is the event: write {spellings} in its place."
    )
