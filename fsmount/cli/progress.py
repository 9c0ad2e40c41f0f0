"""Signs of life during long work, on a terminal only."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from policy.errors import SlotfsError


@contextlib.contextmanager
def showing(line: Callable[[], str]) -> Iterator[None]:
    """`line` is called from another thread."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots")

    def render() -> Spinner:
        with contextlib.suppress(SlotfsError):  # The work itself reports that.
            spinner.update(text=Text(line()))
        return spinner

    with Live(get_renderable=render, console=Console(stderr=True), transient=True, refresh_per_second=10):
        yield
