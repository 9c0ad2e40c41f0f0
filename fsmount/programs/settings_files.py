"""Editing a program's settings so that all else in the file stays: JSON with comments, and TOML."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple, cast

Settings = dict[str, Any]
Keys = Sequence[str | int]
# A string, which stays; a comment; or a comma that only comments separate from the end of its container.
_COMMENT = r"//[^\n]*+|/\*.*?\*/"
_NOT_JSON = re.compile(rf'("(?:[^"\\]++|\\.)*+")|{_COMMENT}|,(?=(?:\s|(?>{_COMMENT}))*+[]}}])', re.DOTALL)
_HOOK_CALL = r" hook (\w+) \w+ 2>"
# The server of an earlier `setup`, or Codex's approval of a hook that was where ours is now.
_OUR_ENTRY = re.compile('"mcp", "--for"|"trusted_hash"')
_GAP = re.compile(r"[\s,:]*")


class _Member(NamedTuple):
    key: str | int
    start: int
    value: int
    end: int


def _strict(text: str) -> str:
    """As plain JSON, with everything at the same offset."""
    return _NOT_JSON.sub(lambda found: found[1] or " " * len(found[0]), text)


def _members(strict: str, opening: int) -> Iterator[_Member]:
    def after_gap(at: int) -> int:
        return next(_GAP.finditer(strict, at)).end()

    decode, at, index = json.JSONDecoder().raw_decode, opening + 1, 0
    while strict[start := after_gap(at)] not in "]}":
        key, at = decode(strict, start) if strict[opening] == "{" else (index, start)
        value = after_gap(at)
        at, index = decode(strict, value)[1], index + 1
        yield _Member(key, start, value, at)


class JsonFormat:
    empty = "{}\n"

    def load(self, text: str) -> Any:
        """Raises ValueError."""
        return json.loads(_strict(text))

    def _container(self, text: str, keys: Keys) -> tuple[int, int, list[_Member]]:
        """The offsets of its brackets, and its members. Of two with one name, the later counts."""
        strict = _strict(text)
        start, end = strict.index("{"), strict.rindex("}") + 1
        for key in keys:
            _, _, start, end = [member for member in _members(strict, start) if member.key == key][-1]
        return start, end - 1, list(_members(strict, start))

    def insert(self, text: str, keys: Keys, key: str | None, value: object) -> str:
        """As the last member of the container at `keys`. A list's has no `key`."""
        _, closing, members = self._container(text, keys)
        step = found[1] if (found := re.search(r'^([ \t]+)"', text, re.MULTILINE)) else "  "
        outer = "\n" + step * len(keys)
        member = (f"{json.dumps(key)}: " if key else "") + json.dumps(value, indent=step, ensure_ascii=False)
        member, at = f"\n{member}".replace("\n", outer + step), len(text[:closing].rstrip())
        if not members:
            return (
                text[:at]
                + member
                + (text[at:closing] if "\n" in text[at:closing] else outer)
                + text[closing:]
            )
        last = members[-1].end
        if "," in re.sub(_COMMENT, "", text[last:closing], flags=re.DOTALL):
            return f"{text[:at]}{member},{text[at:]}"
        return f"{text[:last]},{text[last:at]}{member}{text[at:]}"

    def delete(self, text: str, keys: Keys) -> str:
        opening, closing, members = self._container(text, keys[:-1])
        at = [at for at, member in enumerate(members) if member.key == keys[-1]][-1]
        start, end = len(text[: members[at].start].rstrip()), members[at].end
        if comma := re.match(r"\s*,", text[end:closing]):
            end += comma.end()
        elif at:  # The one before it becomes the last.
            last = members[at - 1].end
            gap = re.sub(f"({_COMMENT})|,", r"\1", text[last:start], flags=re.DOTALL)
            return text[:last] + gap + text[end:]
        is_emptied = not (text[opening + 1 : start] + text[end:closing]).strip()
        return text[:start] + text[closing if is_emptied else end :]


class TomlFormat:
    """Our tables go at the end, as text: tomlkit would delete the comments that follow one along with it."""

    empty = ""

    def load(self, text: str) -> Any:
        """Raises ValueError."""
        import tomlkit

        try:
            return tomlkit.parse(text).unwrap()
        except tomlkit.exceptions.TOMLKitError as error:
            raise ValueError(error) from None

    def dump(self, settings: Settings) -> str:
        import tomlkit

        return tomlkit.dumps(settings)

    def insert(self, text: str, keys: Keys, key: str | None, value: object) -> str:
        table = self.dump(nested([*keys, key], value))
        new = f"{text}\n{table}" if text.endswith("\n") else f"{text}\n\n{table[:-1]}" if text else table
        return self._checked(text, new, keys, lambda container: container.update({key: value}))

    def delete(self, text: str, keys: Keys) -> str:
        kept, is_ours = list[str](), False
        for line in text.split("\n"):
            if line.lstrip().startswith("["):
                with contextlib.suppress(ValueError):
                    is_ours = len(_way(self.load(line), cast(Any, keys))) > len(keys)
                    kept = kept[:-1] if is_ours and kept[-1:] == [""] else kept
            kept += [line] if not is_ours or line.lstrip()[:1] in ("", "#") else []
        return self._checked(text, "\n".join(kept), keys[:-1], lambda container: container.pop(keys[-1]))

    def _checked(self, text: str, new: str, keys: Keys, edit: Callable[[Any], object]) -> str:
        """`new`, or else tomlkit's result, if that says just what `text` says after the `edit` at `keys`."""
        import tomlkit

        edit(_table_at(wanted := self.load(text), keys))
        with contextlib.suppress(ValueError):
            if _pruned(self.load(new)) == _pruned(wanted):
                return new
        edit(_table_at(document := tomlkit.parse(text), keys))
        if _pruned(self.load(new := tomlkit.dumps(document))) != _pruned(wanted):
            raise ValueError(f"`{'.'.join(map(str, keys))}` is not a [table] that can be edited safely")
        return new


def _table_at(settings: Any, keys: Keys) -> Any:
    """It is made if it is missing: one that was only implied has gone with the last table inside it."""
    for key in keys:
        settings.setdefault(key, {})
        settings = settings[key]
    return settings


def _pruned(value: Any) -> Any:
    """Without empty tables, which may have been only implied by those inside."""
    is_table = isinstance(value, dict)
    return {key: kept for key in value if (kept := _pruned(value[key])) != {}} if is_table else value


def nested(keys: Sequence[Any], value: Any) -> Any:
    """Make the tables in which `keys` lead to `value`."""
    return reduce(lambda inner, key: {key: inner}, reversed(keys), value)


def merged(below: Settings, above: Settings) -> Settings:
    """Lay one layer of settings over another. Only tables are joined."""
    both = (
        key for key, value in above.items() if isinstance(value, dict) and isinstance(below.get(key), dict)
    )
    return below | above | {key: merged(below[key], above[key]) for key in both}


def rebased(ours: Settings, base: Settings, theirs: Settings) -> Settings:
    """`ours` with the changes from `base` to `theirs`, which win where both have changed a setting."""
    result = {key: value for key, value in ours.items() if key in theirs or key not in base}
    for key, value in theirs.items():
        if (
            isinstance(value, dict)
            and isinstance(ours.get(key), dict)
            and isinstance(base.get(key, {}), dict)
        ):
            result[key] = rebased(ours[key], base.get(key, {}), value)
        elif key not in ours or key not in base or base[key] != value:
            result[key] = value
    return result


class Addition(NamedTuple):
    file: str
    keys: Sequence[str]
    """Empty if the whole file is ours. Then `value` is its text."""
    value: Any
    is_item: bool = False
    """Whether `keys` lead to a list, which `value` is to be in."""
    found_depth: int = -1
    """Once it is made: how many of its `keys` the file had already, or -1 if there was no file."""
    replaced: Any = None


def additions_in(file: str, ours: Any, keys: Sequence[str] = ()) -> Iterator[Addition]:
    """Split what we add to a file into the items of lists, and tables with a plain value, like a server."""
    if isinstance(ours, list):
        yield from (Addition(file, keys, item, is_item=True) for item in ours)
    elif isinstance(ours, dict) and not (keys and any(map(_is_plain, ours.values()))):
        for key, value in ours.items():
            yield from additions_in(file, value, (*keys, key))
    else:
        yield Addition(file, keys, ours)


def _is_plain(value: object) -> bool:
    return not isinstance(value, dict | list)


def extended(theirs: Settings, ours: Settings) -> Settings:
    """Copy the user's settings, and add ours as `setup` would to a file."""
    settings = deepcopy(theirs)
    for _, (*way, last), value, is_item, _, _ in additions_in("", deepcopy(ours)):
        table = _table_at(settings, way)
        table[last] = [*table.get(last, ()), value] if is_item else value
    return settings


def parsed(file: str, text: str | None) -> Any:
    """Raises ValueError."""
    return _format_of(file).load(text) if text and text.strip() else {}


def _format_of(file: str) -> JsonFormat | TomlFormat:
    return TomlFormat() if file.endswith(".toml") else JsonFormat()


def _way(settings: Any, keys: Sequence[str]) -> list[Any]:
    """The values on the way to `keys`, from the top, as far as there are any."""
    way = [settings]
    for depth, key in enumerate(keys):
        if not isinstance(way[-1], dict):
            raise ValueError(f"`{'.'.join(keys[:depth]) or 'it'}` is not a table of settings")
        if key not in way[-1]:
            break
        way.append(way[-1][key])
    return way


def hooks_in(groups: object) -> Iterator[tuple[int, int, Settings, Settings]]:
    """Each hook in an event's list: its group's index, its index in that, the group, and itself."""
    for at, group in enumerate(groups if isinstance(groups, list) else ()):
        hooks = look_up(group, "hooks")
        for inner, hook in enumerate(hooks if isinstance(hooks, list) else ()):
            if isinstance(hook, dict):
                yield at, inner, group, hook


def _copies(items: list[Any], value: Any) -> list[tuple[Keys, bool]]:
    """Where `value` is, and whether as it should be. A hook of ours is known by its command alone."""
    command = value["hooks"][0]["command"] if isinstance(value, dict) and "hooks" in value else ""
    if not (call := re.search(_HOOK_CALL, command)):
        return [([at], True) for at, item in enumerate(items) if item == value]
    return [
        ([at] if len(group["hooks"]) == 1 else [at, "hooks", inner], hook["command"] == command)
        for at, inner, group, hook in hooks_in(items)
        if call[0] in str(hook.get("command"))
    ]


def hooks_for_others(file: str, text: str | None, program: str) -> Iterator[Addition]:
    """Hooks of ours that were made for another program, as Codex copies them from Claude Code."""
    events = look_up(parsed(file, text), "hooks")
    for event, groups in events.items() if isinstance(events, dict) else ():
        for *_, hook in hooks_in(groups):
            if (call := re.search(_HOOK_CALL, str(hook.get("command")))) and call[1] != program:
                yield Addition(file, ("hooks", event), {"hooks": [hook]}, is_item=True)


def settings_in(file: str) -> Settings:
    """Empty if the file is missing or broken, which is its program's to complain of."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        settings = parsed(file, Path(file).read_text("utf-8-sig")) if os.path.isfile(file) else {}
        return settings if isinstance(settings, dict) else {}
    return {}


def look_up(settings: Any, name: str) -> Any:
    """`name` has dots between the tables. None if there is no such setting."""
    for key in name.split("."):
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings


def setting_in(files: Sequence[str], name: str) -> tuple[Any, str]:
    """Its value in the last of the files that has it, and that file. None if none has it."""
    found = ((look_up(settings_in(file), name), file) for file in reversed(files))
    return next((one for one in found if one[0] is not None), (None, ""))


def added(text: str | None, addition: Addition) -> tuple[str | None, Addition | None]:
    """The new text, and the record for `removed`, which is None if it was there. Raises ValueError."""
    form, (_, keys, value, is_item, *_) = _format_of(addition.file), addition
    if not keys:
        return value, None if text == value else addition._replace(replaced=text)
    new = text if text and text.strip() else form.empty
    way = _way(form.load(new), keys)
    depth = len(way) - 1
    made = addition._replace(found_depth=-1 if text is None else depth)
    if depth < len(keys):
        inner = nested(keys[depth + 1 :], [value] if is_item else value)
        return form.insert(new, keys[:depth], keys[depth], inner), made
    if is_item and not isinstance(way[-1], list):
        raise ValueError(f"`{'.'.join(keys)}` is not a list")
    copies = _copies(way[-1], value) if is_item else []
    if any(is_right for _, is_right in copies) or way[-1] == value:
        return text, None
    if is_item:
        for place, _ in reversed(copies):  # They name another slotfs.
            new = form.delete(new, [*keys, *place])
        return form.insert(new, keys, None, value), made
    theirs = None if _OUR_ENTRY.search(json.dumps(way[-1], default=str)) else way[-1]
    return form.insert(form.delete(new, keys), keys[:-1], keys[-1], value), made._replace(replaced=theirs)


def removed(text: str | None, made: Addition) -> str | None:
    """Also without the containers that were made for it, if nothing else is in them. None for no file."""
    form, (_, keys, value, is_item, found_depth, replaced) = _format_of(made.file), made
    if text is None or not keys:
        return replaced if text else None
    way, path = _way(parsed(made.file, text), keys), list[str | int](keys)
    if len(way) <= len(keys) or not issubclass(type(way[-1]), list if is_item else dict):
        return text
    if is_item:
        if not (copies := _copies(way[-1], value)):
            return text
        path += copies[-1][0]
    elif all(way[-1].get(name) != ours for name, ours in value.items()):
        return text  # The name has come to hold something of the user's.
    if replaced is not None:
        return form.insert(form.delete(text, path), keys[:-1], keys[-1], replaced)
    while max(found_depth, 0) + 1 < len(path) <= len(way) and len(way[len(path) - 1]) == 1:
        path.pop()
    new = form.delete(text, path)
    return None if found_depth < 0 and new.strip() == form.empty.strip() else new
