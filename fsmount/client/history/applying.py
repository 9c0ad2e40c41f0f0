"""Carrying out the plan of an undo or a restore, through the mount."""

import contextlib
import os
import stat
from typing import NamedTuple

from backends.anchor import closing, open_file, path_of, rename
from fsmount import protocol
from fsmount.client.files import staging_name
from fsmount.client.history.merging import merge
from fsmount.client.history.queries import HistoryClient
from fsmount.client.rpc import Attempt
from policy.errors import SlotfsError
from policy.history import undoing
from policy.history.plans import Change, Plan, State
from policy.history.versions import Kind


class Outcome(NamedTuple):
    run: str | None
    """The id by which it can be undone."""
    done: Plan


def plan_undo(history: HistoryClient, run: str, shown: Plan | None = None) -> Plan:
    """With a plan that the user was `shown`, the new one touches no other path."""
    plan = undoing.plan_undo(history.trail(run), history, merge)
    agreed = {change.place for change in (shown or plan).changes}
    unshown = {
        c.place: "it was not in the preview; undo again" for c in plan.changes if c.place not in agreed
    }
    return Plan([c for c in plan.changes if c.place in agreed], plan.refused | unshown, plan.notices)


def carry_out(history: HistoryClient, plan: Plan, id_prefix: str) -> Outcome:
    """Does all that it can. What fails is refused, with the reason."""
    run = history.daemon.ask(protocol.ActAs(id_prefix)) if plan.changes else None
    done = Plan([], dict(plan.refused), plan.notices)
    for change in plan.changes:
        attempt = Attempt(history.files.folder_of(change.place.slot))
        try:
            _apply(history, change)
            done.changes.append(change)
        except NotADirectoryError:
            done.refused[change.place] = "a file or a symlink stands where its folder was"
        except OSError as error:
            done.refused[change.place] = attempt.explain(error).rstrip(".")
        except SlotfsError as reason:
            done.refused[change.place] = str(reason)
    for place, _, new in reversed(done.changes):
        if new and new.kind is Kind.FOLDER and ~new.mode & stat.S_IRWXU:
            with contextlib.suppress(OSError):
                _set_folder_mode(*history.files.parent_of(place), new.mode)
    return Outcome(run, done)


def _apply(history: HistoryClient, change: Change) -> None:
    """If it raises, the path is as it was."""
    place, old, new = change
    was_folder, will_be_folder = (state is not None and state.kind is Kind.FOLDER for state in (old, new))
    with contextlib.ExitStack() as stack:
        folder, name = history.files.parent_of(place, create=new is not None)
        folder, staging = stack.enter_context(closing(os.dup(folder))), staging_name()
        if new is not None and not will_be_folder:
            stack.callback(_discard, folder, staging)
            _stage(stack, folder, staging, new)
        now = history.present(place)
        is_folder = now is not None and now.kind is Kind.FOLDER
        if now != old and not (will_be_folder and is_folder):
            raise SlotfsError("it has just been changed; try again")
        if now is not None and (new is None or is_folder != will_be_folder):
            (os.rmdir if was_folder else os.unlink)(name, dir_fd=folder)
        if new is not None and will_be_folder:
            if not is_folder:
                os.mkdir(name, dir_fd=folder)
            _set_folder_mode(folder, name, new.mode | stat.S_IRWXU)  # Its files may be about to follow.
        elif new is not None:
            rename(folder, staging, folder, name)


def _set_folder_mode(parent: int, name: str, mode: int) -> None:
    with closing(open_file(parent, name, os.O_PATH | os.O_DIRECTORY)) as folder:
        os.chmod(path_of(folder), mode)


def _stage(stack: contextlib.ExitStack, folder: int, name: str, state: State) -> None:
    assert state.data is not None
    if state.kind is Kind.LINK:
        os.symlink(state.data, name, dir_fd=folder)
        return
    with open(open_file(folder, name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        stack.callback(os.close, open_file(folder, name, os.O_RDONLY))
        os.chmod(file.fileno(), state.mode)
        file.write(state.data)
        file.flush()
        os.fsync(file)


def _discard(folder: int, name: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(name, dir_fd=folder)
