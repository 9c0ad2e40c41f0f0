import contextlib
import inspect

from hypothesis import given, settings
from hypothesis import strategies as st

from fsmount.client.connection import connect
from fsmount.daemon.control import REQUEST_GROUPS
from policy.errors import SlotfsError

TEXTS = st.text() | st.sampled_from(
    ["", "..", "r1", "default", "shared/notes", "a/b/c", "\udcff", "\ud800", "x" * 300]
)
ANYTHING = TEXTS | st.none() | st.booleans() | st.integers() | st.floats() | st.lists(TEXTS, max_size=2)
LIKELY = {str: TEXTS, bool: st.booleans(), int: st.integers(0, 9), list[str]: st.lists(TEXTS, max_size=2)}
LIKELY |= {kind | None: values | st.none() for kind, values in LIKELY.items()}
REQUESTS = {
    name: list(inspect.signature(method).parameters.values())[1:]
    for group in REQUEST_GROUPS
    for name, method in vars(group).items()
    if name[0] != "_" and name != "unmount"
}


def test_any_request_gives_a_result_or_a_clear_error(site):
    site.run("echo x > /slots/notes/a", "--id", "r1")

    @settings(max_examples=600)
    @given(st.sampled_from(sorted(REQUESTS)), st.booleans(), st.data())
    def ask(name, is_wild, data):
        arguments = {
            one.name: data.draw(ANYTHING if is_wild else LIKELY[one.annotation]) for one in REQUESTS[name]
        }
        try:
            daemon.ask(name, **arguments)
        except SlotfsError as error:
            complaints.add(str(error))

    complaints = set()
    with contextlib.closing(connect(str(site.store))) as daemon:
        ask()
    assert [text for text in complaints if "met a bug" in text or "has stopped" in text] == []
