"""The expressions that our settings may use: literals, lists, templates, references and `load`."""

import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import replace

from hcl2.utils import process_escape_sequences

from policy.config.readers import Value
from policy.config.syntax import Attribute, Syntax, parse, subtrees, token_text
from policy.errors import ConfigError

Loader = Callable[[str, str], str]
"""From the declaring file and the argument of `load` to the text. Raises ValueError with the cause."""

# The parser leaves a heredoc in one piece. A `~` strips the white space beside it.
_IN_HEREDOC = re.compile(
    r"""(?P<escaped>\$\$\{|%%\{)
    | (?:(?<!\s)\s*\$\{~|\$\{) (?P<expression>(?:[^{}"~]|"(?:[^"\\\n]|\\.)*")*) (?:~\}\s*|\})""",
    re.X,
)
_LITERALS: dict[str, Value] = {"true": True, "false": False, "null": None}


class Evaluator:
    def __init__(self, defaults: Mapping[str, Attribute], load: Loader) -> None:
        """`defaults` has the `default` attribute of each `variable` block that has one."""
        self._defaults = dict(defaults)
        self._load = load
        self._variables: dict[str, Value] = {}

    def value(self, attribute: Attribute) -> Value:
        try:
            return self._evaluate(attribute, attribute.expression)
        except RecursionError:
            raise ConfigError(
                attribute.where, "this value is nested too deeply", "Write it plainly"
            ) from None

    def _evaluate(self, attribute: Attribute, node: Syntax) -> Value:
        parts = subtrees(node)
        match node.data:
            case "expr_term":
                return self._evaluate(attribute, parts[0])
            case "literal_value":
                return _LITERALS[token_text(node)]
            case "int_lit" | "float_lit":
                return float(token_text(node))
            case "tuple":
                return [self._evaluate(attribute, part) for part in parts]
            case "string":
                return "".join(self._string_part(attribute, part) for part in parts)
            case "heredoc_template" | "heredoc_template_trim":
                return self._heredoc(attribute, node)
            case "get_attr_expr_term" | "index_expr_term":
                return self._reference(attribute, node)
            case "function_call" if token_text(parts[0]) == "load" and parts[-1].data == "arguments":
                return self._loaded(attribute, parts[-1])
        raise _Unsupported(attribute, node)

    def _string_part(self, attribute: Attribute, part: Syntax) -> str:
        if not subtrees(part):
            text = token_text(part)
            return text[1:] if text.startswith(("$${", "%%{")) else process_escape_sequences(text)
        inner = subtrees(part)[0]
        if inner.data == "interpolation":
            try:
                return _as_text(self._evaluate(attribute, subtrees(inner)[0]))
            except _Unsupported:
                pass  # Squadron may know more of the language; the text stays as written.
        return attribute.as_written(part)

    def _heredoc(self, attribute: Attribute, node: Syntax) -> str:
        body = "".join(line + "\n" for line in token_text(node).split("\n")[1:-2])
        if node.data == "heredoc_template_trim":
            body = textwrap.dedent(body)
        return _IN_HEREDOC.sub(lambda match: self._heredoc_part(attribute, match), body)

    def _heredoc_part(self, attribute: Attribute, match: re.Match[str]) -> str:
        if match["escaped"]:
            return match[0][1:]
        try:
            inner = parse("", f"value = ({match['expression']})").attributes()["value"]
        except ConfigError:
            return match[0]
        try:
            return _as_text(self.value(replace(inner, name=attribute.name, where=attribute.where)))
        except _Unsupported:
            return match[0]

    def _reference(self, attribute: Attribute, node: Syntax) -> Value:
        base, selector = subtrees(node)
        scope = attribute.as_written(base)
        if scope not in ("memories", "packets", "vars") or not subtrees(selector):
            raise _Unsupported(attribute, node)
        key = subtrees(selector)[0]
        name = token_text(key) if selector.data == "get_attr" else _as_text(self._evaluate(attribute, key))
        return self._variable(name) if scope == "vars" else name

    def _variable(self, name: str) -> Value:
        # Taken out while it is evaluated, so that one that refers to itself stays as written.
        if default := self._defaults.pop(name, None):
            value = self.value(default)
            if len(str(value)) > 1 << 20:
                raise ConfigError(default.where, "this value is larger than 1 MiB", "Shorten it")
            if value is not None:
                self._variables[name] = value
        return self._variables.get(name, f"${{vars.{name}}}")

    def _loaded(self, attribute: Attribute, arguments: Syntax) -> str:
        name = _as_text(self._evaluate(attribute, subtrees(arguments)[0]))
        try:
            return self._load(attribute.where.rpartition(":")[0], name)
        except ValueError as error:
            remedy = "Name a .md or .txt file inside the config folder"
            raise ConfigError(attribute.where, f'cannot load "{name}": {error}', remedy) from None


class _Unsupported(ConfigError):
    def __init__(self, attribute: Attribute, node: Syntax) -> None:
        super().__init__(
            attribute.where,
            f"slotfs cannot work out `{attribute.as_written(node)[:60]}` in `{attribute.name}`",
            'Write text in quotes, a number, true or false, a list, vars.NAME, memories.NAME or load("FILE")',
        )


def _as_text(value: Value) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
