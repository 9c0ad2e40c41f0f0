"""What git runs to merge a note of a `git` backend. It gives the three versions' files and the path."""

import sys
from pathlib import Path

from policy.notes.merging import merge
from policy.text import printable

if __name__ == "__main__":
    base, ours, theirs = map(Path, sys.argv[1:4])
    text, conflicts = merge(base.read_bytes(), ours.read_bytes(), theirs.read_bytes())
    ours.write_bytes(text)
    if conflicts:
        warning = f"{printable(sys.argv[4])} now has two wordings of a line that both sides changed"
        print(f"slotfs: {warning}. Take out the one that is wrong.", file=sys.stderr)
