"""The config that a first start writes."""

STARTER_CONFIG = """\
# slotfs reads every *.hcl file in this folder. Edits apply within two seconds;
# `slotfs check` finds mistakes.

# A shared memory, for every mission that lists it. Agents read the description.
memory "notes" {
  description = "Notes that every mission may use"
}

# A mission is one kind of job. Each project gets one of its own, with the shared memories
# that are listed here. This one is for runs and commands that are given --mission default.
mission "default" {
  memories   = [memories.notes]
  scratchpad = true # one for each run, deleted seven days after the run started

  memory {
    description = "What this mission has learned and wants to keep"
  }
}

# A run can read what you can, except well-known keys and logins. To keep more from all runs:
# sandbox {
#   hide = ["~/private"]
# }

# The defaults for all slots:
# policy {
#   warn_at       = "8KiB"
#   warn          = ["/*.md"]
#   inject        = ["/core.md", "/memory.md", "/MEMORY.md", "/lessons.md", "/auto-memory/*/MEMORY.md"]
#   scratch_quota = "10GiB"
#   sweep_every   = "1h"
# }

# Rules for one slot:
# policy "shared/notes" {
#   protected = ["charter.md"]
#   read_only = false
# }

# A slot in a folder of your own:
# backend "shared/notes" {
#   type = "directory"
#   path = "~/notes"
# }
"""
STARTER_MEMORY = "What this mission has learned and wants to keep"
"""The description by which the starter's mission is known."""
