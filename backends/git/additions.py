"""Finding the commits that have added a secret. It stays off git's command line, which others can read."""

import re

from policy.redacting import Secret

LOG_OF_ADDITIONS = (
    *("log", "--format=commit %h", "--patch", "--unified=0"),
    # Every added line, also a merge's or a stash's, whatever git's config says.
    *("--cc", "--root", "--text", "--no-color", "--no-ext-diff", "--no-textconv"),
)


def commits_adding(secret: Secret, log: bytes) -> list[str]:
    """Their short ids. The name of a file counts as one of its lines."""
    commits = []
    for entry in (b"\n" + log).split(b"\ncommit ")[1:]:
        commit, _, patch = entry.partition(b"\n")
        added = b"\n".join(re.findall(rb"(?m)^\+(.*)", patch))
        if secret.longest_line in added or secret.is_in(added):
            commits.append(commit.decode())
    return commits
