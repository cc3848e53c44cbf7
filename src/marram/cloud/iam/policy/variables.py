"""Policy variables: `${aws:username}`, `${aws:PrincipalTag/team, 'none'}` and `${*}`."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from marram.cloud.iam.policy.syntax import MalformedPolicy, quote
from marram.cloud.wildcards import Token, tokenize

Context = Mapping[str, Sequence[str]]
"""The values of a request's condition keys."""

ESCAPES = ("*", "?", "$")
VARIABLE = re.compile(r"\$\{([^{},']+)(?:, *'([^']*)' *)?\}")


@dataclass(frozen=True, slots=True)
class Variable:
    key: str
    default: str | None

    def value(self, context: Context) -> str | None:
        if self.key in ESCAPES:
            return self.key
        values = context.get(self.key, ())
        return values[0] if len(values) == 1 else self.default


@dataclass(frozen=True, slots=True)
class Template:
    """Text with variables in it. While one of them has no value, it matches nothing."""

    parts: tuple[str | Variable, ...]

    def text(self, context: Context) -> str | None:
        characters = self._expand(context, iter)
        return None if characters is None else "".join(map(str, characters))

    def pattern(self, context: Context) -> list[Token] | None:
        """Only the policy's own text has wildcards: a `*` in a variable's value is a `*`."""
        return self._expand(context, tokenize)

    @property
    def without_variables(self) -> str | None:
        """Its text, if it has none."""
        first = self.parts[0]
        return first if len(self.parts) == 1 and isinstance(first, str) else None

    def _expand(
        self, context: Context, read: Callable[[str], Iterable[Token]]
    ) -> list[Token] | None:
        tokens: list[Token] = []
        for part in self.parts:
            expansion = read(part) if isinstance(part, str) else part.value(context)
            if expansion is None:
                return None
            tokens += expansion
        return tokens


TemplateReader = Callable[[str], Template]


def without_variables(text: str) -> Template:
    return Template((text,))


def with_variables(text: str) -> Template:
    parts: list[str | Variable] = []
    position = 0
    while (start := text.find("${", position)) >= 0:
        found = VARIABLE.match(text, start)
        if found is None:
            raise MalformedPolicy(
                f"{quote(text)} has a variable that is neither ${{key}} nor ${{key, 'default'}}."
            )
        parts += text[position:start], Variable(found[1].strip().lower(), found[2])
        position = found.end()
    return Template((*parts, text[position:]))
