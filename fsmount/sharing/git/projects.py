"""Which branch has which project's memory, and giving every project one for `--all`."""

from collections.abc import Mapping

from backends.git.mirror import Mirror
from fsmount.daemon.core import Core
from fsmount.projects import declaring
from fsmount.projects.finding import Projects
from fsmount.sharing.git.links import Link, project_in
from policy.addresses import MISSIONS, Address
from policy.branches import PROJECT_FILE, address_on, is_same_project
from policy.config.projects import declaration, hcl_string, mission_name, project_block
from policy.names import DEFAULT_MISSION
from policy.project_identity import Identity, Occupant

_ELSEWHERE = "another machine"


def project_of(core: Core, address: Address) -> Identity | None:
    """What of its project's identity holds on any machine. None for a memory that is no project's."""
    if address.area != MISSIONS or address.names[0] == DEFAULT_MISSION:
        return None
    own = [one for one in core[Projects].occupants.all() if one.mission == address.names[0]]
    own.sort(key=lambda one: one.folder not in core.config.current.projects)
    return own[0].identity._replace(birth=None, top_birth=None) if own else None


def are_apart(one: Identity | None, other: Identity | None) -> bool:
    """Whether enough is known of both to say that they are different projects."""
    if not (one and other and all(side.first_commit or side.remote for side in (one, other))):
        return False
    return not is_same_project(one, other, or_fork=True)


def is_surely_the_same(link: Link) -> bool:
    """Whether its memory is that of the branch's project. Of a plain folder, nobody can tell."""
    theirs, ours = link.record.project, project_of(link.core, link.address)
    return not theirs or bool(ours and is_same_project(theirs, ours, or_fork=True))


def known_better(link: Link) -> Identity | None:
    """What the branch is to say of its project, which may have got its first commit or remote since."""
    theirs, ours = link.record.project, project_of(link.core, link.address)
    if not (theirs and ours):
        return ours if link.record.founds else theirs
    return theirs._replace(
        first_commit=theirs.first_commit or ours.first_commit, remote=theirs.remote or ours.remote
    )


async def projects_on(mirror: Mirror, tips: Mapping[str, str], prefix: str) -> dict[str, Identity | None]:
    """Fetch the memories' branches that start with `prefix`. Returns each one's project, in order of name."""
    ours = {name: tips[name] for name in sorted(tips) if name.startswith(prefix) and address_on(name)}
    await mirror.fetch(ours)
    projects = {}
    for branch, commit in ours.items():
        entry = next((entry for _, entry in await mirror.changes(None, commit, PROJECT_FILE)), None)
        projects[branch] = entry and project_in(await mirror.data_of(entry))
    return projects


def counterpart(core: Core, theirs: Address, project: Identity | None) -> Address | None:
    """The memory that another machine's is on this one. A project's name says nothing."""
    for address in core.slots.config.memories:
        own = project_of(core, address)
        if is_same_project(own, project) if own and project else own == project and address == theirs:
            return address
    return None


async def declare(core: Core, theirs: Address, project: Identity | None) -> Address:
    """Make a memory here for another machine's."""
    declaring.refuse_fixed_config(core, "`memory` block")
    name = theirs.names[0]
    if theirs.area == MISSIONS:
        name = mission_name(name, lambda name: declaring.is_taken(core, name))
        text = declaration(core.config.current, name, name) + project_block(name, None)
        expect(core, name, project)
    else:
        text = f'memory {hcl_string(name)} {{\n  description = "What is shared through git"\n}}\n'
    await declaring.adopt_file(core, core.config.files.write_new(f"git-{name}", text), "Nothing was joined")
    return Address.of(theirs.area, name)


def expect(core: Core, mission: str, project: Identity | None) -> None:
    """Record the project as one that has moved away, so that its clone is recognised once it appears."""
    known = [one for one in core[Projects].occupants.all() if one.mission == mission]
    if project and all(one.folder.startswith(_ELSEWHERE) for one in known):
        # The original is still there, so a repository that only starts like it is a fork.
        project = project._replace(first_commit=None) if project.remote else project
        if project not in (one.identity for one in known):
            left = len(known) + 1.0  # Long ago, and later than what was known before.
            core[Projects].occupants.record(Occupant(_ELSEWHERE + project.prefix, mission, project, left))
