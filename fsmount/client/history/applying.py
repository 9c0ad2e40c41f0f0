"""Carrying out the plan of an undo or a restore, through the mount."""

import contextlib
import os
import stat
from collections.abc import Sequence
from typing import NamedTuple

from backends.anchor import closing, open_file, path_of, rename
from fsmount import protocol
from fsmount.client.files import SlotFiles, staging_name
from fsmount.client.history.merging import merge
from fsmount.client.history.queries import HistoryClient
from fsmount.client.rpc import Attempt
from policy.addresses import SlotPath
from policy.errors import SlotfsError
from policy.history import undoing
from policy.history.plans import Change, Plan, State, by_depth_first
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
    modes = _unlock(history.files, [change.place for change in plan.changes])
    for change in plan.changes:
        attempt = Attempt(history.files.folder_of(change.place.slot))
        try:
            _apply(history, change, is_unlocked=change.place in modes)
            done.changes.append(change)
            modes.pop(change.place, None)
            if change.new and change.new.kind is Kind.FOLDER and ~change.new.mode & stat.S_IRWXU:
                modes[change.place] = change.new.mode
        except NotADirectoryError:
            done.refused[change.place] = "a file or a symlink stands where its folder was"
        except OSError as error:
            done.refused[change.place] = attempt.explain(error).rstrip(".")
        except SlotfsError as reason:
            done.refused[change.place] = str(reason)
    for place in sorted(modes, key=by_depth_first, reverse=True):
        with contextlib.suppress(OSError):
            _set_mode(*history.files.parent_of(place), modes[place])
    return Outcome(run, done)


def _unlock(files: SlotFiles, places: Sequence[SlotPath]) -> dict[SlotPath, int]:
    """Let the owner at these paths, whatever modes an agent has left. Returns the modes that it changed."""
    ways: set[SlotPath] = set()
    for place in places if os.geteuid() else ():
        while place.path and place not in ways:
            ways.add(place)
            place = place._replace(path=place.path.rpartition("/")[0])
    modes = {}
    for place in sorted(ways, key=by_depth_first):
        with contextlib.suppress(OSError):
            st = files.stat(place)
            if st and ~st.st_mode & (needed := stat.S_IRWXU if stat.S_ISDIR(st.st_mode) else stat.S_IRUSR):
                _set_mode(*files.parent_of(place), stat.S_IMODE(st.st_mode) | needed)
                modes[place] = stat.S_IMODE(st.st_mode)
    return modes


def _apply(history: HistoryClient, change: Change, *, is_unlocked: bool) -> None:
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
        if now and old and is_unlocked:
            now = now._replace(mode=old.mode)
        if now != old and not (will_be_folder and is_folder):
            raise SlotfsError("it has just been changed; try again")
        if now is not None and (new is None or is_folder != will_be_folder):
            (os.rmdir if was_folder else os.unlink)(name, dir_fd=folder)
        if new is not None and will_be_folder:
            if not is_folder:
                os.mkdir(name, dir_fd=folder)
            _set_mode(folder, name, new.mode | stat.S_IRWXU)  # Its files may be about to follow.
        elif new is not None:
            rename(folder, staging, folder, name)


def _set_mode(parent: int, name: str, mode: int) -> None:
    with closing(open_file(parent, name, os.O_PATH)) as held:  # Of a link, this changes nothing.
        os.chmod(path_of(held), mode)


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
