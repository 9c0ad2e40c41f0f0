"""Showing a proposal, and asking what is to become of it."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from fsmount.cli.output import err, out, out_json, out_lines
from fsmount.cli.tidying import print_sizes
from fsmount.learning.proposals import Submission, Verdict
from fsmount.learning.review import Review
from fsmount.sandbox.plan import private_folder
from policy.errors import SlotfsError
from policy.text import decode


def print_proposal(review: Review, submission: Submission) -> None:
    out(str(submission))
    if summary := review.to_json(submission)["summary"]:
        out(f"Summary: {summary}")
    print_sizes(submission.edits)
    out_lines(f"{review.diff(submission)}\n")


def accept(review: Review, given: str, wording: str | None, *, as_json: bool) -> None:
    submission, warnings = review.accept(given, wording)
    place, is_new = review.place(submission), submission.verdict in (Verdict.PENDING, Verdict.REJECTED)
    if as_json:
        state = {"state": Verdict.ACCEPTED} if is_new else {}
        out_json(review.to_json(submission) | {"path": str(place)} | state)
    elif is_new:
        out(f"Accepted {submission.id} into {place}")
        if submission.edits:
            out(f"To take this back: slotfs undo --run {submission.author.run}")
    else:
        out(
            f"{submission.id} is {submission.verdict} already"
            + (", as it was worded then" if wording else "")
        )
    if is_new and review.is_for_git(submission):
        err("That is a change in the repository's work tree. Commit it.")
    for warning in warnings:
        err(f"Warning: {warning}")


def edited(submission: Submission) -> str:
    """Its text, as the user leaves it in their editor."""
    text = submission.proposal.lesson or submission.proposal.skill_edit
    if text is None:
        return ""  # A clean-up has none, which `accept` then says.
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with private_folder() as folder:
        file = Path(folder, "proposal.md")
        file.write_text(f"{text}\n", "utf-8")
        if status := subprocess.run(["sh", "-c", f'{editor} "$1"', "sh", file]).returncode:
            raise SlotfsError(
                f"`{editor}` exited with {status}, so nothing was accepted. Set $EDITOR, or use --text."
            )
        return decode(file.read_bytes())


def step_through(review: Review, pending: Sequence[Submission]) -> None:
    for submission in pending:
        print_proposal(review, submission)
        choices = ["accept", *(() if submission.edits else ["edit"]), "reject", "skip", "quit"]
        while (choice := _choose(choices)) not in ("skip", "quit"):
            try:
                if choice == "reject":
                    out(f"Rejected {review.reject(submission.id).id}")
                else:
                    accept(
                        review, submission.id, edited(submission) if choice == "edit" else None, as_json=False
                    )
                break
            except SlotfsError as error:
                for line in (str(error), *error.listing):
                    err(line)
        if choice == "quit":
            return
        out()


def _choose(choices: Sequence[str]) -> str:
    while True:
        try:
            answer = (
                input(", ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices) + "? ").strip().lower()
            )
        except EOFError:
            return "quit"
        for choice in choices:
            if answer in (choice, choice[0]):
                return choice
