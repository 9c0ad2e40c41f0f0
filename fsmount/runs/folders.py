"""`scratchpads/` in the tree."""

import errno
import stat
from collections.abc import Sequence
from functools import partial

from fsmount.runs.live import Runs
from fsmount.vfs.nodes import Node
from fsmount.vfs.synthetic.base import Folder, MappedFolder
from fsmount.vfs.synthetic.tree import Tree
from policy.access.decision import decide_scratchpad_change
from policy.callers import Caller, Run
from policy.errors import Refusal, SlotfsError
from policy.names import name_fault


def scratchpads_folder(tree: Tree, runs: Runs) -> Node:
    return MappedFolder(
        lambda: {
            mission: partial(ScratchFolder, tree, runs, mission)
            for mission in filter(tree.slots.config.has_scratchpads, tree.slots.config.missions)
        }
    )


class ScratchFolder(Folder):
    """`scratchpads/<mission>/`, the one level above the slots that the owner may change."""

    mode = stat.S_IFDIR | 0o755

    def __init__(self, tree: Tree, runs: Runs, mission: str) -> None:
        super().__init__()
        self._tree, self._runs, self._mission = tree, runs, mission

    async def names(self) -> Sequence[str]:
        return self._runs.scratchpads.ids(self._mission)

    async def has(self, name: str) -> bool:
        return (
            self._tree.slots.config.has_scratchpads(self._mission)
            and not name_fault(name)
            and self._runs.scratchpads.exists(Run(self._mission, name))
        )

    def make(self, name: str) -> Node:
        return self._tree.slots.new_scratchpad(Run(self._mission, name))

    def mkdir(self, caller: Caller, name: str) -> None:
        path, run = f"{self.path}/{name}", Run(self._mission, name)
        decide_scratchpad_change(caller, path)
        if fault := name_fault(name):
            raise Refusal(errno.EINVAL, path, f"This name {fault}", "Choose another")
        self._tree.retire_scratchpad(run)
        try:
            self._runs.start(run.mission, run.id)
        except SlotfsError as error:
            raise Refusal(errno.EEXIST, path, str(error).rstrip("."), "Or choose another name") from None

    def rmdir(self, caller: Caller, name: str) -> None:
        path, run = f"{self.path}/{name}", Run(self._mission, name)
        decide_scratchpad_change(caller, path)
        if self._runs.is_live(run):
            raise Refusal(errno.EBUSY, path, "This scratchpad's run is still going", "Let it end first")
        self._runs.scratchpads.remove_empty(run)
        self._tree.retire_scratchpad(run)
