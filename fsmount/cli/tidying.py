"""What `slotfs tidy` prints."""

import shlex
from collections.abc import Sequence

from fsmount.cli.output import out, out_json
from fsmount.client.connection import Daemon
from fsmount.learning.drafts import examine
from fsmount.learning.proposals import Submission, TextEdit
from fsmount.learning.tidying import report_line
from policy.addresses import Address
from policy.text import count


def print_report(daemon: Daemon, memories: Sequence[Address], *, as_json: bool) -> None:
    findings = [finding for slot in memories for finding in examine(daemon, slot)[1]]
    if as_json:
        out_json({"findings": [one.to_json() | {"message": report_line(one)} for one in findings]})
        return
    for finding in findings:
        out(report_line(finding))
    out(f"{count(len(findings), 'finding')}. Nothing was changed.")
    for slot in dict.fromkeys(finding.slot for finding in findings):
        out(f"To have an agent propose a clean-up: slotfs tidy --slot {shlex.quote(slot)} --agent claude")


def print_cleanup(submission: Submission | None, *, as_json: bool) -> None:
    if as_json:
        out_json({"proposal": submission and submission.to_json()})
    elif submission is None:
        out("The command changed nothing, so nothing was proposed")
    else:
        print_sizes(submission.edits)
        out(f"Proposed {submission}. Review it with `slotfs inbox`.")


def print_sizes(edits: Sequence[TextEdit]) -> None:
    for path, old, new in edits:
        before, after = ("no file" if text is None else f"{len(text)} bytes" for text in (old, new))
        out(f"{path}: {before} before, {after} after")
