"""Reading projects' repositories."""

from backends.git.projects import ProjectRepository
from fsmount.host.worktrees import find_work_tree
from policy.config.projects import Identity


def repository_at(folder: str) -> ProjectRepository | None:
    top, git_dir, common_dir = find_work_tree(folder) or (folder, None, None)
    return ProjectRepository(top, git_dir, common_dir) if git_dir and common_dir else None


def identity_at(folder: str) -> Identity | None:
    """None unless `folder` is the top of a work tree."""
    repository = repository_at(folder)
    return repository.identity() if repository and repository.folder == folder else None
