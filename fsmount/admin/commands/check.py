"""`slotfs check`."""

from fsmount.admin.diagnosis import check_host, check_setup
from fsmount.cli.options import AS_JSON, Command
from fsmount.cli.output import out, out_json
from fsmount.host.places import find_places
from fsmount.programs.setup import check_programs
from policy.errors import SlotfsError, UsageError


@Command("The mount")
def check(as_json: bool = AS_JSON) -> int:
    """Check the config, the store and this machine, and say how to mend each problem.

    Example: slotfs check --config ./squadron-project
    """
    setup = check_setup(find_places())
    findings = [*setup, *check_host(), *check_programs(find_places())]
    failed = [finding for finding in findings if finding.problem and finding.needed]
    if as_json:
        out_json({"ok": not failed, "checks": [finding._asdict() for finding in findings]})
    for finding in () if as_json else findings:
        verdict = "ok" if not finding.problem else "FAIL" if finding.needed else "note"
        out(f"{verdict:4}  {finding.subject}" + (f": {finding.problem}" if finding.problem else ""))
    return (UsageError if failed[0] in setup else SlotfsError).exit_code if failed else 0
