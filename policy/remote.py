"""The limits of a remote memory, and what is said when it cannot be had."""

import errno
from typing import Self

from policy.access.patterns import compiled
from policy.errors import Refusal
from policy.names import CORE_FILE, SKILLS_FOLDER
from policy.slots import Rules
from policy.units import MIB, show_time

LARGEST_FILE = 16 * MIB
# With the start of the command that asks, this stays within five seconds.
FIRST_ANSWER_SECONDS = 4.5
WAITING = "The database cannot be reached, so it waits on this machine, and is sent as soon as it can be."
INSTALL_REMOTE = (
    "Install slotfs[remote]: in slotfs's source folder, run `uv tool install --force '.[remote]'`"
)


def is_fetched_ahead(rules: Rules, path: str) -> bool:
    """Whether an agent starts with this file, which is then fetched before anyone asks."""
    top, _, rest = path.partition("/")
    is_skill = top == SKILLS_FOLDER and (rest.endswith("/SKILL.md") or "/" not in rest)
    return path == CORE_FILE or is_skill or compiled(rules.inject).matches(path)


class RemoteError(Refusal):
    """Why a remote memory cannot do its job. `detail` may name hosts, users and files: it is the owner's."""

    def __init__(self, code: int, reason: str, remedy: str, detail: str = "", path: str = "") -> None:
        super().__init__(code, path, reason, remedy)
        self.code, self.reason, self.remedy, self.detail = code, reason, remedy, detail

    def at(self, path: str) -> Self:
        return type(self)(self.code, self.reason, self.remedy, self.detail, path)

    def for_owner(self) -> str:
        return f"{self.reason}{f' ({self.detail})' if self.detail else ''}. {self.remedy}."


class Outage(RemoteError):
    """It may pass with nobody mending anything on this machine."""


class MemoryAbsent(Outage):
    pass


class Unreachable(Outage):
    pass


class Asleep(Unreachable):
    pass


class DatabaseRestored(Outage):
    pass


def unreachable(detail: str) -> RemoteError:
    return Unreachable(
        errno.EHOSTDOWN, "The database cannot be reached", "Try again later; slotfs keeps trying", detail
    )


def login_refused(detail: str) -> RemoteError:
    remedy = "The owner has to mend the user or the password, and run `slotfs mount`"
    return RemoteError(errno.EHOSTDOWN, "The database refuses the user or the password", remedy, detail)


def not_allowed(detail: str) -> RemoteError:
    remedy = "The owner has to grant the role their use, with their schema in its `search_path`"
    return RemoteError(errno.EHOSTDOWN, "The database does not let slotfs use its tables", remedy, detail)


def read_only() -> RemoteError:
    remedy = "To change this memory, the owner has to use a member's role"
    return RemoteError(errno.EROFS, "This machine's role in the database may only read", remedy)


def absent() -> RemoteError:
    remedy = (
        "If it is being restored, wait. Else the owner has to mend the URL or the slot's address,"
        " or have a new one made with `create = true`"
    )
    return MemoryAbsent(errno.EHOSTDOWN, "The database has no memory of this address", remedy)


def restored() -> RemoteError:
    remedy = "Read again, and redo what is missing"
    return DatabaseRestored(errno.ESTALE, "The database has been put back to an earlier state", remedy)


def history_changed() -> RemoteError:
    return RemoteError(
        errno.EAGAIN, "Another machine has changed the memory's history meanwhile", "Try again"
    )


def row_security(detail: str = "") -> RemoteError:
    reason = "Row-level security in the database keeps this role from slotfs's rows"
    remedy = "The owner has to turn it off for the `slotfs_` tables, or give the role a policy for all rows"
    return RemoteError(errno.EHOSTDOWN, reason, remedy, detail)


def statement_refused(detail: str) -> RemoteError:
    remedy = "The owner has to take out the constraint, trigger or row that slotfs did not make"
    return RemoteError(errno.EHOSTDOWN, "The database refuses a change", remedy, detail)


def no_spare_connection(detail: str) -> RemoteError:
    remedy = "Try again, or have the owner raise the connection limit of the server or its pooler"
    return RemoteError(
        errno.EBUSY, "The database gave no second connection, which a rewrite needs", remedy, detail
    )


def no_notices(address: str) -> str:
    return (
        f"{address}: The database's notifications do not arrive, so slotfs asks it for changes at each read,"
        " which is slow. Connect directly, or put the pooler in session mode with room for two connections."
    )


def no_answer_yet() -> RemoteError:
    return Outage(errno.ETIMEDOUT, "The database has not answered yet", "Try again shortly")


def asleep() -> RemoteError:
    return Asleep(errno.EHOSTDOWN, "The memory is not in use, and has no connection", "Its next use connects")


def left() -> RemoteError:
    return RemoteError(errno.EHOSTDOWN, "This machine has left the memory", "`slotfs mount` joins again")


def no_address(detail: str) -> RemoteError:
    remedy = "The owner has to mend the `backend` block or its variable, and run `slotfs mount`"
    return RemoteError(errno.EHOSTDOWN, "The database's address cannot be used", remedy, detail)


def no_key(detail: str) -> RemoteError:
    remedy = "The owner has to put the team's key there, or make a first one with `slotfs keygen`"
    return RemoteError(errno.ENOKEY, "The key file cannot be used", remedy, detail)


def wrong_key() -> RemoteError:
    remedy = "If it has been changed, the owner has to get the new one from the team, and run `slotfs join`"
    return RemoteError(errno.EKEYREJECTED, "The key is not this memory's", remedy)


def other_format(found: int, *, is_newer: bool) -> RemoteError:
    reason = f"The database's tables have format {found}"
    if is_newer:
        return RemoteError(errno.EPROTO, reason, "The owner has to upgrade slotfs")
    return Outage(
        errno.EPROTO, reason, "To upgrade them, mount this release once with the role that owns them"
    )


def damaged() -> RemoteError:
    remedy = "The owner has to restore it from a backup, or keep what is intact with `slotfs salvage`"
    return RemoteError(errno.EIO, "Rows in the database have been tampered with or damaged", remedy)


def overtaken(path: str) -> RemoteError:
    remedy = "Open it anew, read it and redo your edit"
    return RemoteError(errno.ESTALE, "Another machine has changed the file meanwhile", remedy, path=path)


def being_rewritten(path: str) -> RemoteError:
    remedy = "Wait until it has closed the file, then read it again and redo your edit"
    return RemoteError(errno.ESTALE, "Another machine is rewriting the file", remedy, path=path)


def not_committed(cause: Refusal, address: str, path: str) -> Refusal:
    remedy = f"What you wrote is kept in history as a `stray` version: see `slotfs log {address}/{path}`"
    if not isinstance(cause, RemoteError):
        return Refusal(cause.errno or errno.EIO, path, str(cause.strerror).rstrip("."), remedy)
    return RemoteError(cause.code, f"{cause.reason}, so this content was not committed", remedy, path=path)


def refuse_too_large(path: str, size: int) -> None:
    if size > LARGEST_FILE:
        reason = "A file in a remote memory cannot be more than 16 MiB"
        raise Refusal(errno.EFBIG, path, reason, "Split it, or keep it in a local memory")


def restored_warning(address: str, when: float) -> str:
    return (
        f"{address}: Its database was put back to an earlier state, as from a backup. This machine saw"
        f" that at {show_time(when)}, and has started from that state. Later changes are gone."
    )


def availability_warning(address: str, error: RemoteError, *, has_copies: bool) -> str:
    return f"{address} {'may be stale' if has_copies else 'is unavailable'}. {error.reason}."
