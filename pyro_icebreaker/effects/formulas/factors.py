"""The factors of a formula's text: names, and whole calls such as ``log(a / b)``."""

import re
from dataclasses import dataclass

_QUOTED = r"""`[^`]*`|"[^"]*"|'[^']*'|“[^”]*”|‘[^’]*’"""
_NAME = r"[^\W\d][\w.]*"
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_TOKEN = re.compile(rf"{_QUOTED}|%in%|{_NAME}|{_NUMBER}|\*\*|[=!<>]=|<>|\S")
_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")
_WORDS = ("and", "or", "not", "in")


@dataclass(frozen=True)
class Factor:
    """A column's name, or a call.

    Attributes:
        name: As results show it: spaced as Python would print it, however it was typed.
        text: The same as an expression.
        function: What is called, if anything.
        arguments: The call's arguments, each as an expression.
    """

    name: str
    text: str
    function: str | None = None
    arguments: tuple[str, ...] = ()


def with_placeholders(text: str) -> tuple[str, dict[str, Factor]]:
    """The text with a plain word for each factor, and the factors by those words.

    formulaic rewrites what stands inside a call, so it is never shown one.
    """
    tokens, words, factors = _TOKEN.findall(text), [], dict[Factor, str]()
    while tokens:
        length = _factor_length(tokens)
        if length:
            words.append(factors.setdefault(_factor(tokens[:length]), f"factor_{len(factors)}"))
        else:
            words.append(tokens[0])
        tokens = tokens[length or 1 :]
    return " ".join(words), {word: factor for factor, word in factors.items()}


def _factor_length(tokens: list[str]) -> int:
    """How many of the first tokens make a factor; 0 for an operator or a number."""
    is_name = bool(re.fullmatch(_NAME, tokens[0]))
    if tokens[0] != "{" and not (is_name and tokens[1:2] == ["("]):
        return int(is_name or (tokens[0][0] == "`" and len(tokens[0]) > 2))
    depth = 0
    for length, token in enumerate(tokens, start=1):
        depth += (token in _OPENING) - (token in _CLOSING)
        if token in _CLOSING and depth == 0:
            return length
    raise ValueError("a bracket is not closed")


def _factor(tokens: list[str]) -> Factor:
    if len(tokens) == 1:
        name = tokens[0].strip("`")
        return Factor(name, f"`{name}`")
    if tokens[0] == "{":
        return Factor(_spaced(tokens[1:-1]), _spaced(tokens[1:-1]))
    arguments: list[list[str]] = [[]]
    depth = 0
    for token in tokens[2:-1]:
        depth += (token in _OPENING) - (token in _CLOSING)
        if token == "," and depth == 0:
            arguments.append([])
        else:
            arguments[-1].append(token)
    return Factor(_spaced(tokens), _spaced(tokens), tokens[0], tuple(map(_spaced, arguments)))


def _spaced(tokens: list[str]) -> str:
    text, is_glued, follows_value = "", True, False
    for token in tokens:
        is_call = token == "(" and follows_value
        gap = "" if is_glued or is_call or token in (*_CLOSING, ",", "=") else " "
        text += gap + _respelled(token)
        is_sign = token in ("+", "-") and not follows_value
        is_glued = is_sign or token in (*_OPENING, "=")
        is_value = re.fullmatch(f"{_QUOTED}|{_NAME}|{_NUMBER}", token) and token not in _WORDS
        follows_value = bool(is_value) or token in _CLOSING
    return text


def _respelled(token: str) -> str:
    if len(token) > 1 and token[0] == '"' and "'" not in token:
        return f"'{token[1:-1]}'"
    return "**" if token == "^" else token
