
memory "notes"   { description = "Team notes" }
memory "private" { description = "Listed by no mission" }
mission "default" {
  memories   = [memories.notes]
  scratchpad = true
  memory { description = "What the mission knows" }
}
mission "reader" { memories = [memories.notes] }
mission "empty" {}
backend "shared/private" {
 type = "postgres"
 url_env = "TEAM_DB"
 key_file = "team.key"
 
}
mission "team" { memories = [memories.private] }