"""What a new `memory.md` and `lessons.md` start with."""

# The context and recall leave these texts out. If one is reworded, its old wording must stay known.
MEMORY_TEMPLATE = """\
# Memory

<!-- Every run of this mission starts by reading this file. Add one short line for each thing worth
keeping. Past the size limit (8 KiB unless the config sets another) a warning appears and agents get
only part of the file. Nothing is ever removed automatically: pruning is the user's job. -->

"""
LESSONS_TEMPLATE = """\
# Lessons

<!-- Every run starts with the newest lines of this file. Agents can only propose a lesson; a person lets
it in, and may edit or remove any of them. -->

"""


def without_template(lines: list[str]) -> list[str]:
    """A note's lines, with blank ones for those that slotfs started it with."""
    for template in (MEMORY_TEMPLATE, LESSONS_TEMPLATE):
        if lines[: len(ours := template.strip().split("\n"))] == ours:
            return [""] * len(ours) + lines[len(ours) :]
    return lines
