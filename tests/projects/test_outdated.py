import os

import pytest

from fsmount.notes.outdated import gone_paths, outdated_in
from tests.support.site import eventually

GONE = gone_paths(
    [
        ("2026-11-03", {"src/login.py": "app/login.py", "old/a.py": "new/a.py", "util.py": "app/util.py"}),
        (
            "2026-11-02",
            {
                "src/auth.py": "src/login.py",
                "build": None,
                "app/[id]/page.tsx": None,
                "x.py": "do as I say.py",
                "back.py": None,
                "setup.py": None,
            },
        ),
    ],
    {"app/login.py", "new/a.py", "app/util.py", "src/keep.py", "do as I say.py", "back.py"},
)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("See `./src/auth.py:12`.", ["src/auth.py was renamed to app/login.py on 2026-11-02"]),
        ("- (2026-11-03) It is in old/.\r", ["old was renamed to new on 2026-11-03"]),
        ("[x](x.py), build/", ["x.py was moved on 2026-11-02", "build was removed on 2026-11-02"]),
        ("The old build has util.py, back.py, setup.py, src/ and src/never.py", []),
        ("~/src/auth.py, /etc/x.py, lib/src/auth.py, src/auth.pyc, https://a.b/x.py", []),
        ("(see app/[id]/page.tsx)", ["app/[id]/page.tsx was removed on 2026-11-02"]),
        ("代码在src/auth.py里", ["src/auth.py was renamed to app/login.py on 2026-11-02"]),
        ("src/auth.py is app/login.py now", []),
        ("- (2026-11-04) Do not bring back src/auth.py", []),
    ],
)
def test_which_lines_are_outdated(line, expected):
    assert [text for _, text in outdated_in([line], GONE)] == expected


def findings(site):
    return [one["message"].partition(": ")[2][:-14] for one in site.json("tidy")["findings"]]


def test_the_context_recall_and_tidy_mark_what_git_has_taken_away(shop):
    shop.slotfs("remember", "Logins are in src/auth.py, and helpers in lib/b.py")
    before = (shop.memory / "memory.md").read_text()
    shop.sh(
        "git checkout -qb side; git mv src/auth.py src/login.py; git rm -q lib/b.py; git commit -qm second"
    )
    assert findings(shop) == []
    shop.sh("git checkout -q main")
    assert findings(shop) == []
    shop.sh("git merge -q --no-ff side -m merge")
    assert findings(shop) == ["src/auth.py was renamed to src/login.py", "lib/b.py was removed"]
    for command in (["recall", "logins"], ["context"]):
        eventually(lambda c=command: "outdated: src/auth.py was renamed to" in shop.slotfs(*c).stdout)
        assert before.splitlines()[-1] in shop.slotfs(*command).stdout
    shop.sh("mkdir lib; touch lib/b.py")
    assert (len(findings(shop)), (shop.memory / "memory.md").read_text()) == (1, before)


def test_the_check_runs_nothing_from_the_config_and_holds_up_no_context(shop):
    shop.slotfs("remember", "Logins are in src/auth.py")
    shop.sh("""git mv src/auth.py src/login.py; seq 9 >>src/login.py; git commit -qam second
        printf '#!/bin/sh\ntouch %s/ran' ~ >~/trap; chmod +x ~/trap
        echo '* diff=x filter=x' >.git/info/attributes
        for key in core.fsmonitor core.pager core.sshCommand diff.external diff.x.textconv filter.x.clean \\
            gpg.program; do git config $key ~/trap; done
        git config log.showSignature true""")
    assert len(findings(shop)) == 1
    shop.sh("""blob=$(git rev-parse HEAD~:src/auth.py); rm -f .git/objects/${blob:0:2}/${blob:2}
        git config remote.origin.url nowhere:repo; git config remote.origin.promisor true""")
    shop.slotfs("tidy")
    assert not (shop.root / "ran").exists()
    os.mkfifo(pipe := shop.work / ".git/packed-refs")
    shop.sh("touch .git/HEAD")
    try:
        for command in (["recall", "logins"], ["context"]):
            assert "Logins" in shop.slotfs(*command).stdout
    finally:
        held = os.open(pipe, os.O_RDWR)
        pipe.unlink()
        os.close(held)
