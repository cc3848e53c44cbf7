"""Fills an ApplicationSet's template with a generator's parameters.

Go templates that do more than look up a name are run by Helm, which has the same functions.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from marram.gitops.data import at, leaves, strings
from marram.gitops.errors import RenderError, Unavailable
from marram.gitops.helm import Release
from marram.gitops.rendering import Renderer
from marram.kube.objects import Object

_TAG = re.compile(r"\{\{([^{}]*)\}\}")
_LOOKUP = re.compile(r" *(\.[A-Za-z_]\w*)+ *")
_ACTION = re.compile(r"\{\{.*?\}\}", re.DOTALL)
_NORMALIZE = re.compile(r'("(?:[^"\\]|\\.)*")|(?<![\w.$])normalize\b')
_CHART = {
    "Chart.yaml": b"{apiVersion: v2, name: template, version: 1.0.0}",
    "templates/filled.yaml": b"""
{{- define "normalize" -}}
{{ regexReplaceAll "[^a-z0-9.-]" (lower .) "-" | trunc 253 | trimAll "-." }}
{{- end }}
{{- $filled := list }}
{{- range .Values.work }}{{ $filled = append $filled (tpl .text .parameters) }}{{ end }}
{apiVersion: v1, kind: Filled, metadata: {name: filled}, texts: {{ toJson $filled }}}
""",
}


def normalize(name: str) -> str:
    """Makes it fit to name an object."""
    return re.sub(r"[^a-z0-9.-]", "-", name.lower())[:253].strip("-.")


class Templates:
    def __init__(self, renderer: Renderer, is_go: bool, options: Sequence[str]) -> None:
        self.is_go = is_go
        self._renderer = renderer
        self._is_strict = "missingkey=error" in options

    def fill(self, template: Any, sets: Sequence[Object]) -> list[Any]:
        """One copy for each set of parameters, with its keys and its strings filled in."""
        keys = (key for path, _ in leaves(template) for key in path if isinstance(key, str))
        texts = sorted({text for text in (*strings(template), *keys) if "{{" in text})
        hard = [text for text in texts if self.is_go and not _only_looks_up(text)]
        by_helm = iter(self._by_helm([(text, each) for each in sets for text in hard]))
        copies = []
        for parameters in sets:
            filled = {
                text: next(by_helm) if text in hard else self._looked_up(text, parameters)
                for text in texts
            }
            copies.append(_mapped(template, filled.get))
        return copies

    def _looked_up(self, text: str, parameters: Object) -> str:
        def value_of(tag: re.Match[str]) -> str:
            name = tag[1].strip()
            value = at(parameters, *name.split(".")[1:]) if self.is_go else parameters.get(name)
            if value is not None:
                return as_text(value)
            if self.is_go and self._is_strict:
                raise RenderError(f"The template has {tag[0]}, and no generator gives {name}.")
            return "<no value>" if self.is_go else tag[0]

        return _TAG.sub(value_of, text)

    def _by_helm(self, work: list[tuple[str, Object]]) -> list[str]:
        if not work:
            return []
        listed = [{"text": _for_helm(text), "parameters": each} for text, each in work]
        values = (("parameters", json.dumps({"work": listed}).encode()),)
        try:
            (filled,) = self._renderer.render_release(Release(".", _CHART, (), values)).manifests
        except RenderError as error:
            cause = str(error).rpartition("error calling tpl: ")[2]
            failure = Unavailable if '"slugify" not defined' in cause else RenderError
            raise failure(f"The template cannot be filled in: {cause}") from None
        return list(filled.object["texts"])


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _only_looks_up(text: str) -> bool:
    tags = _TAG.findall(text)
    return len(tags) == text.count("{{") and all(map(_LOOKUP.fullmatch, tags))


def _for_helm(text: str) -> str:
    def with_include(action: re.Match[str]) -> str:
        return _NORMALIZE.sub(lambda found: found[1] or 'include "normalize"', action[0])

    return _ACTION.sub(with_include, text)


def _mapped(value: Any, filled: Callable[[str, str], str]) -> Any:
    if isinstance(value, dict):
        return {filled(key, key): _mapped(each, filled) for key, each in value.items()}
    if isinstance(value, list):
        return [_mapped(each, filled) for each in value]
    return filled(value, value) if isinstance(value, str) else value
