"""What a tool call has touched, and what it has complained of. This goes by fields, not by program."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_FILE_FIELDS = ("file_path", "filePath", "absolute_path", "notebook_path", "path")
_OUTPUT_FIELDS = ("stdout", "stderr", "llmContent", "textResultForLlm")
_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)", re.MULTILINE)
_FILE_COMMANDS = re.compile(r"cat|bat|nl|head|tail|less|more|sed|g?awk|[ef]?grep|rg|jq|diff|tee|perl")
_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([;&|\n(]|>+|[^\s'";&|()<>]+)""")
_LIKE_A_FILE = re.compile(r"(?!-)[^*\n]*(?:\.\w+|file|/[\w-]+)")
_EXIT_STATUS = re.compile(r"(?i)exit code:? [1-9]")
_COMPLAINT = re.compile(
    r"(?i:err(?:or|no|!)|fail|fatal|exception|panic|abort|denied|refus|reject|forbidden|unauthori|invalid"
    r"|can(?:not|'t)|could(?: not|n't)|unable|not (?:found|be)|no such|timed? ?out|missing|un(?:known|defined"
    r"|expected|supported|resolved)|expired|exceed|violat|mismatch|already)|\bE[A-Z]{4,}\b"
)
_NO_COMPLAINT = re.compile(r"""\s*(?:at |File "|raise |</?\w+|Process Group|(?i:exit code))""")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_KEPT_END = 8000
_LONGEST_COMMAND, _LONGEST_LINE, _MOST_FILES, _LINES_AT_EACH_END = 4000, 400, 12, 4


class ToolCall(NamedTuple):
    files: list[str]
    """Those that it has read or edited, as absolute paths."""
    complaints: list[str]
    """The lines in which a command says why it has failed."""


def call_in(given: Mapping[str, Any], folder: str, has_failed: bool | None) -> ToolCall:
    """From a hook's input. `has_failed` is None if the program does not say."""
    arguments = given.get("tool_input") or given.get("toolArgs")
    with contextlib.suppress(ValueError, RecursionError):
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    fields = arguments if isinstance(arguments, dict) else {"input": arguments}
    texts = {name: text for name, text in fields.items() if isinstance(text, str)}
    files = [texts[name] for name in _FILE_FIELDS if name in texts]
    if not files:
        files = [path for text in texts.values() if "*** Begin" in text for path in _PATCHED.findall(text)]
    command, complaints = "" if files else texts.get("command", "")[:_LONGEST_COMMAND], []
    if command:
        steps = _steps_of(command)
        files = list(_files_of(steps))
        output = _output_in(given)
        if has_failed or _EXIT_STATUS.search(output[-200:]):
            complaints = _complaints_in(output, is_sure=True)
        elif has_failed is None or len(steps) > 1:  # As in `make | tail`, whose status is that of `tail`.
            only_shows = all(_FILE_COMMANDS.fullmatch(one[0]) or one[0] in ("cd", "git") for one in steps)
            complaints = [] if only_shows else _complaints_in(output, is_sure=False)
    paths = dict.fromkeys(os.path.normpath(os.path.join(folder, file.strip())) for file in files)
    return ToolCall([*paths][:_MOST_FILES], complaints)


def _steps_of(command: str) -> list[list[str]]:
    """The words of each simple command, roughly."""
    steps: list[list[str]] = [[]]
    for single, double, bare in _WORD.findall(command.replace(">&", ">")):
        if bare in tuple(";&|\n("):
            steps.append([])
        else:
            steps[-1].append(single or double or bare)
    return list(filter(None, steps))


def _files_of(steps: list[list[str]]) -> Iterator[str]:
    folder = ""
    for program, *words in steps:
        folder = os.path.join(folder, *words[:1]) if program == "cd" else folder
        for before, word in zip([program, *words], words, strict=False):
            is_opened = _FILE_COMMANDS.fullmatch(program) or before.startswith(">")
            if is_opened and _LIKE_A_FILE.fullmatch(word) and not word.startswith("/dev/"):
                yield os.path.join(folder, word)


def _output_in(given: Mapping[str, Any]) -> str:
    """Of a long one, the two ends."""
    result = given.get("error") or given.get("tool_response") or given.get("toolResult")
    parts = [result.get(name) for name in _OUTPUT_FIELDS] if isinstance(result, dict) else [result]
    text = "\n".join(part for part in parts if part and isinstance(part, str))
    return text if len(text) < 2 * _KEPT_END else f"{text[:_KEPT_END]}\n{text[-_KEPT_END:]}"


def _complaints_in(output: str, *, is_sure: bool) -> list[str]:
    """If it `is_sure` that the command has failed, its last words count whatever they are."""
    lines = (line[:_LONGEST_LINE] for line in _COLOUR.sub("", output).splitlines() if line.strip())
    said = [line for line in dict.fromkeys(lines) if not _NO_COMPLAINT.match(line)]
    found = [line for line in said if _COMPLAINT.search(line)]
    ends = [*found[:_LINES_AT_EACH_END], *found[-_LINES_AT_EACH_END:], *(said[-2:] if is_sure else ())]
    return list(dict.fromkeys(ends))
