"""What the context adds to the daemon."""

from functools import partial

from fsmount.context import composing, hooks  # noqa: F401  (their handlers)
from fsmount.context.gathering import context_page
from fsmount.context.latest_pages import LatestPages
from fsmount.context.reminders import Mentions
from fsmount.daemon.core import Core
from fsmount.vfs.synthetic.base import Text


def register(core: Core) -> None:
    core.observers.of_features.append(lambda root: [Mentions(root.slot)] if root.slot.traits.history else [])
    core.observers.of_features.append(
        lambda root: [LatestPages(root.slot)] if root.slot.traits.imported else []
    )
    core.tree.top["context"] = partial(
        core.tree.pages, lambda mission: Text(partial(context_page, core, mission))
    )
