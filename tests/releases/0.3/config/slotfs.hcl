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
