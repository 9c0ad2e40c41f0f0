"""Text that slotfs writes once, where there is none."""

STARTER_CONFIG = """\
# slotfs reads every *.hcl file in this folder. Edits apply within two seconds;
# `slotfs check` finds mistakes.

# A shared memory, for every mission that lists it. Agents read the description.
memory "notes" {
  description = "Notes that every mission may use"
}

# A mission is one kind of job. `slotfs init` gives a project one of its own;
# elsewhere, runs use "default" unless given --mission.
mission "default" {
  memories   = [memories.notes]
  scratchpad = true # one for each run, deleted seven days after the run started

  memory {
    description = "What this mission has learned and wants to keep"
  }
}

# A run can read what you can. To keep your keys from all runs:
# sandbox {
#   hide = ["~/.ssh"]
# }

# The defaults for all slots:
# policy {
#   warn_at       = "8KiB"
#   warn          = ["/*.md"]
#   inject        = ["/core.md", "/memory.md", "/MEMORY.md", "/lessons.md"]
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

# The context recognises these texts to leave them out. If one is reworded, its old wording must stay known.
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
