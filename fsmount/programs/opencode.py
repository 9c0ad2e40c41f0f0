"""opencode. Our plugin calls the hook. For a run, it takes our settings as a layer of config.

Its conversations are rows of a database, or in older versions a JSON file for each row.
"""

import contextlib
import json
import os
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from glob import escape, glob
from itertools import islice
from pathlib import Path
from typing import Any

from fsmount.programs import entries
from fsmount.programs.arguments import CommandLine
from fsmount.programs.entries import AGENT, USER, Event, Facts, Record, Result, called, said, seconds
from fsmount.programs.hooks import Hooks
from fsmount.programs.layout import Layout, StateFile
from fsmount.programs.opencode_rows import copy_logins, copy_session, delete_session
from fsmount.programs.program import SERVER, AgentProgram, Handover, SettingsFiles, Wiring
from fsmount.programs.settings_files import JsonFormat, extended, merged
from fsmount.programs.transcripts import (
    LARGEST_RECORD,
    Place,
    Position,
    Search,
    Transcript,
    Transcripts,
    connect,
    decoded,
    open_regular,
    read_regular,
    without_pictures,
)
from policy.errors import UsageError

_FOLDER = Place("XDG_CONFIG_HOME", "~/.config", "opencode")
_DATA = Place("XDG_DATA_HOME", "~/.local/share", "opencode")
_STATE = Place("XDG_STATE_HOME", "~/.local/state", "opencode")
_CACHE = Place("XDG_CACHE_HOME", "~/.cache", "opencode")
_PLUGIN_FILE, _LAYER = f"plugins/{SERVER}.js", "OPENCODE_CONFIG_CONTENT"

_LARGEST_ROW = 5 * LARGEST_RECORD
# The tables of sessions and of their messages, in opencode 1 and 2.
_LAYOUTS = (("session", "message"), ("session_v2", "session_message"))
_HOUSEKEEPING = ("step-start", "step-finish", "reasoning", "patch", "snapshot", "file", "compaction", "agent")
_REFUSAL = re.compile(
    r"(?:Error: )?The user (?:rejected permission|dismissed|has specified a rule)(?:.*?feedback: (.*))?",
    re.DOTALL,
)


def _settings(wiring: Wiring) -> SettingsFiles:
    lines = {"command": wiring.hook_line('"$0"'), "quickCommand": wiring.hook_line('"$0"', is_quick=True)}
    given = json.dumps(lines | {"folders": wiring.folders})
    yield _PLUGIN_FILE, Path(__file__).with_name("opencode_plugin.js").read_text().replace("SETTINGS", given)
    server = wiring.mcp_server
    command = [server["command"], *server["args"]]
    local = {"type": "local", "command": command, "environment": server.get("env", {})}
    yield _config_file(), {"mcp": {SERVER: local}}


def _config_file() -> str:
    return "opencode.jsonc" if os.path.exists(f"{_FOLDER.path()}/opencode.jsonc") else "opencode.json"


def _launch(handover: Handover, arguments: list[str]) -> list[str]:
    ours = handover.settings[_config_file()]
    if handover.wiring.moments:
        ours = ours | {"plugin": ["file://" + handover.write("slotfs.js", handover.settings[_PLUGIN_FILE])]}
    try:
        layer = extended(JsonFormat().load(os.environ.get(_LAYER) or "{}"), ours)
    except (ValueError, TypeError, AttributeError):
        raise UsageError(f"${_LAYER} is not a JSON object of settings. Mend it.") from None
    # The plugin may be the one from `setup`, which allows other folders.
    allowed = {f"{folder}/*": "allow" for folder in handover.wiring.folders}
    handover.variables[_LAYER] = json.dumps(merged(layer, {"permission": {"external_directory": allowed}}))
    if handover.sandboxed and os.path.isfile(database := os.path.realpath(f"{_DATA.path()}/opencode.db")):
        with (
            contextlib.suppress(OSError, sqlite3.Error),
            contextlib.closing(connect(database, "mode=ro")) as db,
        ):
            copy_logins(db, _DATA.path({"HOME": handover.home}) + "/opencode.db")
    return arguments


def _is_token(login: object) -> bool:
    """Another type of login names a server from which opencode takes settings."""
    return isinstance(login, dict) and login.get("type") == "oauth"


def _find_transcripts(search: Search) -> Iterator[Transcript]:
    home = search.place(_DATA)
    for path, _ in search.files(home, 0, r"opencode.*\.db"):
        with search.noting(path):
            yield from _sessions_in(path, search)
    for path, _ in search.files(f"{home}/storage/session", 1, r"ses.*\.json"):
        with search.noting(path):
            yield _StoredSession(f"{home}/storage", path)


class _Session(Transcript):
    """A conversation in the database. Its `path` is the database's, then a slash and its id."""

    def __init__(
        self, db: sqlite3.Connection, path: str, st: os.stat_result, row: Record, table: str
    ) -> None:
        super().__init__(PROGRAM.name, f"{path}/{row['id']}", st)
        self._db, self._row, self._table = db, row, table
        self.size, self.modified = 1, max(seconds(row["time_updated"]), seconds(row["latest"]))
        self.stamp = f"{row['time_updated']} {row['latest']}"
        self.edition = self.stamp

    def is_continued_at(self, position: Position) -> bool:
        return True

    def records(self, position: Position) -> Iterator[Any]:
        """The position is the time of the last message. One that is still being written is left for later."""
        yield {"session": self._row}
        role = "type" if self._table == "session_message" else "null"
        rows = self._db.execute(
            f"select id, time_created, {role} from {self._table} where session_id = ? and time_created >= ?"
            " order by time_created, id",
            (self._row["id"], position.offset),
        ).fetchall()
        for number, (message_id, created, role) in enumerate(rows):
            try:
                message = self._message(message_id)
                # Prompts that are typed meanwhile come after it.
                later = (kind or _role(self._message(key)) for key, _, kind in islice(rows, number + 1, None))
                if _is_unfinished(message, role) and "assistant" not in later:
                    return
                if role is None:
                    yield from _records_of(message, self._values("part", "message_id", message_id))
                elif role in ("user", "assistant") and isinstance(message, dict):
                    inner = message.get("content") or [{"type": "text", "text": message.get("text") or ""}]
                    yield from _records_of(message | {"role": role}, inner)
            except sqlite3.DataError:
                position.too_large += 1
            position.offset = int(min(max(created, 0), 2**53))

    def _message(self, message_id: str) -> Any:
        return next(self._values(self._table, "id", message_id), None)

    def _data(self, table: str, column: str, value: str) -> Iterator[bytes]:
        query = f"select cast(data as blob) from {table} where {column} = ? order by id"
        return (row[0] or b"" for row in self._db.execute(query, (value,)))

    def _values(self, table: str, column: str, value: str) -> Iterator[Any]:
        return map(_value, self._data(table, column, value))

    def version(self) -> str:
        return str(self._row.get(self.version_key) or "")

    def chunks(self) -> Iterator[bytes]:
        yield str(self._row.get("title")).encode()
        for table in ("message", "part") if self._table == "message" else (self._table,):
            yield from self._data(table, "session_id", self._row["id"])

    def twin(self, folder: str, search: Search) -> str:
        database, session = self.path.split("/")[-2:]
        return f"{search.place(_DATA)}/{database}/{session}"

    def copy_to(self, path: str, may_leave: Callable[[str], bool] | None) -> None:
        copy_session(self._db, *os.path.split(path), may_leave)

    def delete_as_copy_of(self, original: str) -> bool:
        with contextlib.closing(connect(os.path.dirname(original), "mode=ro")) as db:
            table = next(sessions for sessions, messages in _LAYOUTS if messages == self._table)
            if db.execute(f"select 1 from {table} where id = ?", (self._row["id"],)).fetchone():
                return False
        delete_session(*os.path.split(self.path))
        return True


class _StoredSession(Transcript):
    """A conversation of an older opencode, which has a JSON file for each message and each part."""

    def __init__(self, storage: str, path: str) -> None:
        self._storage, self._messages = storage, f"{storage}/message/{os.path.basename(path)[:-5]}"
        stats = [os.lstat(one) for one in (path, *_files(self._messages)[-1:])]
        super().__init__(PROGRAM.name, path, max(stats, key=lambda st: st.st_ctime))

    def _parts(self, message: str) -> list[str]:
        return _files(f"{self._storage}/part/{os.path.basename(message)[:-5]}")

    def records(self, position: Position) -> Iterator[Any]:
        yield {"session": _value(_content(self.path))}
        for file in (files := _files(self._messages)):
            message = _value(_content(file))
            if file != files[-1] or not _is_unfinished(message, None):
                yield from _records_of(message, (_value(_content(part)) for part in self._parts(file)))

    def chunks(self) -> Iterator[bytes]:
        parts = [part for file in _files(self._messages) for part in self._parts(file)]
        return map(_content, [self.path, *parts])


def _sessions_in(path: str, closing: contextlib.ExitStack) -> Iterator[Transcript]:
    """Raises sqlite3.Error if the database is not as opencode makes it."""
    open_regular(path).close()
    # Without a write-ahead log there is no writer, and a reader in `mode=ro` would create that log.
    st, mode = _latest(path), "mode=ro" if os.path.isfile(f"{path}-wal") else "immutable=1"
    db = connect(path, mode)
    closing.callback(db.close)
    db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LARGEST_ROW)
    db.row_factory = sqlite3.Row
    kinds = dict(db.execute("select name, type from sqlite_master").fetchall())
    layouts = [layout for layout in _LAYOUTS if all(kinds.get(table) == "table" for table in layout)]
    if not layouts or kinds.get("part") == "view":  # A view could run for ever.
        raise sqlite3.DatabaseError("It has none of the tables that slotfs knows")
    found = {}
    for sessions, messages in layouts:
        latest = f"select time_updated from {messages} where session_id = s.id order by time_created desc"
        for row in db.execute(f"select *, ({latest}) latest from {sessions} s where latest"):
            if "/" not in row["id"]:
                found[row["id"]] = _Session(db, path, st, dict(row), messages)
    yield from found.values()


def _latest(database: str) -> os.stat_result:
    """The status of the database or of its write-ahead log, whichever changed last."""
    files = filter(os.path.exists, (database, f"{database}-wal"))
    return max(map(os.stat, files), key=lambda st: st.st_ctime)


def _records_of(message: Any, parts: Iterable[Any]) -> Iterator[Record]:
    yield from ({"message": message, "part": part} for part in parts)
    if isinstance(message, dict) and message.get("error"):
        yield {"message": message, "part": {"type": "error"}}


def _role(message: Any) -> object:
    return message.get("role") if isinstance(message, dict) else None


def _is_unfinished(message: Any, role: str | None) -> bool:
    with contextlib.suppress(AttributeError, LookupError, TypeError):
        return (role or message["role"]) == "assistant" and not message["time"].get("completed")
    return False


def _value(data: bytes) -> Any:
    return decoded(without_pictures(data) if len(data) > LARGEST_RECORD else data)


def _files(folder: str) -> list[str]:
    return sorted(glob(f"{escape(folder)}/*.json"))


def _content(path: str) -> bytes:
    return read_regular(path, _LARGEST_ROW)


def _read_record(record: Record, facts: Facts) -> Iterator[Event]:
    """A record is a session, or a message with one of its parts. A fork's copies have new ids."""
    if session := record.get("session"):
        facts.learn(id=session["id"], folder=session.get("directory"), version=session.get("version"))
        facts.learn(commit=session.get("project_id") or session.get("projectID"))  # The first commit.
        facts.is_aside = bool(session.get("parent_id") or session.get("parentID"))
        facts.began = seconds(session.get("time_created") or session["time"]["created"])
        title = session["title"] or ""
        facts.title = "" if title.startswith("New session - ") else title
        return
    message, part = record["message"], record["part"]
    if message.get("summary") is True or part.get("synthetic") or part.get("ignored"):
        return
    time = seconds(message["time"]["created"])
    if part["type"] == "text":
        text, is_user = part["text"], message["role"] == "user"
        if is_user and len(text) > 2 and text[0] == text[-1] == '"' and '"' not in _inside(text):
            text = text[1:-1].replace('\\"', '"')  # `opencode run` quotes its argument.
        yield said(USER if is_user else AGENT, text, time, str(time))
    elif part["type"] == "tool":
        key = f"{time}{part.get('callID') or part['id']}"
        yield called(tool := part.get("tool") or part["name"], part["state"].get("input"), time, key, key)
        yield _result(tool, part["state"], key, time)
    elif part["type"] == "subtask":
        yield said(USER, f"/{part['command']}" if part.get("command") else part["prompt"], time, str(time))
    elif part["type"] == "error":
        error = message["error"]
        why = (
            "interrupted"
            if error.get("name") == "MessageAbortedError"
            else error.get("data", error).get("message")
        )
        yield entries.cut_off(str(why or error.get("name") or ""), time, str(time))
    else:
        facts.has_unknown_records |= part["type"] not in _HOUSEKEEPING


def _result(tool: str, state: Record, key: str, time: float) -> Result:
    result = Result(key, seconds((state.get("time") or {}).get("end")) or time)
    details = state.get("metadata") or state.get("structured") or {}
    output = str(state.get("output") or entries.text_of(state.get("content")))
    if error := state.get("error"):
        text = str(error.get("message") if isinstance(error, dict) else error)
        if found := _REFUSAL.match(text):
            return result.refused(found[1])
        return result.failed(text)
    if details.get("exit") or tool == "invalid" or state.get("status") in ("pending", "running"):
        return result.failed(output)
    if tool == "question":
        return result._replace(
            answers={str(n): ", ".join(one) for n, one in enumerate(details.get("answers", ()))}
        )
    report = entries.inside("task_result", output) or output.partition("<task_metadata>")[0]
    return result._replace(output=report if tool == "task" and 'state="running"' not in output[:200] else "")


def _inside(quoted: str) -> str:
    return quoted[1:-1].replace('\\"', "")


PROGRAM: AgentProgram = AgentProgram(
    name="opencode",
    title="opencode",
    package="opencode-ai",
    folder=_FOLDER,
    hooks=Hooks(
        _PLUGIN_FILE, events={}, form=lambda _, reply: reply._asdict(), variables=["SLOTFS_CONVERSATION"]
    ),
    transcripts=Transcripts(_find_transcripts, _read_record),
    command_line=CommandLine(
        piped=["run"],
        resuming=("-c", "--continue", "-s", "--session"),
        conversation_id=r"ses_\w{20,}",
        takes_context=False,
    ),
    settings=_settings,
    launch=_launch,
    layout=Layout(
        settings=["*"],
        state_files=[
            StateFile(_DATA._replace(below="opencode/auth.json"), may_return=_is_token),
            StateFile(
                _DATA._replace(below="opencode/mcp-auth.json"),
                may_return=lambda entry: isinstance(entry, dict),
            ),
            *(StateFile(_STATE._replace(below=f"opencode/{name}.json")) for name in ("model", "kv")),
        ],
        transcripts=[_DATA._replace(below=f"opencode/{name}") for name in ("opencode.db", "storage")],
        more_folders=[_DATA, _STATE],
        caches=[_CACHE],
        project_settings=(
            *(f"{folder}opencode.{kind}" for folder in ("", ".opencode/") for kind in ("json", "jsonc")),
            *(f".opencode/{name}" for name in ("plugin", "plugins", "tool", "tools")),
        ),
        borrowed_logins={"amazon-bedrock": ".aws", "google-vertex": ".config/gcloud"},
    ),
)
