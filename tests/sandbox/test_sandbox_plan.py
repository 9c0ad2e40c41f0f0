"""What a sandbox would mount, without starting one."""

import subprocess

import pytest

from fsmount.programs.homes import ProjectHome
from fsmount.sandbox.plan import Sandbox, inherited_environment
from policy.errors import UsageError
from policy.runs.sandbox import HiddenPaths, SandboxSettings, Secrets


@pytest.fixture
def plan(tmp_path, monkeypatch):
    for folder in ("work/store", "work/keys", "work/deep/vault", "out"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "work/team.key").touch()
    monkeypatch.chdir(tmp_path / "work")
    secrets = Secrets(folders=[f"{tmp_path}/work/deep/vault"], files=[f"{tmp_path}/work/team.key"])
    hidden = HiddenPaths(f"{tmp_path}/work/store", f"{tmp_path}/config", [], [], secrets)

    def mounts(*, writes_in_workdir=True, **settings):
        """The last option that names each path, by the path from the temporary folder."""
        home = ProjectHome(hidden.home, "shop", "true", [], str, lambda folder, time: None)
        sandbox = Sandbox(
            hidden, SandboxSettings(**settings), hidden.home, home, writes_in_workdir=writes_in_workdir
        )
        found = {}
        for word in sandbox.view.arguments():
            if word.startswith("--"):
                option = word
            elif word.startswith(f"{tmp_path}/"):
                found[word.removeprefix(f"{tmp_path}/")] = option.removeprefix("--")
        return found

    return mounts


def test_secrets_are_covered_and_the_way_to_them_cannot_be_renamed(plan):
    assert plan(write=["../out"], hide=["keys"]) == {
        "out": "bind",
        "work": "bind",
        "work/deep": "bind",
        "work/deep/vault": "remount-ro",
        "work/keys": "remount-ro",
        "work/store": "remount-ro",
        "work/team.key": "ro-bind",
    }


def test_a_retro_writes_only_where_it_is_told(plan):
    mounts = plan(write=["../out"], writes_in_workdir=False)
    assert [path for path, option in mounts.items() if option == "bind"] == ["out"]


def test_a_git_folder_above_is_opened_but_for_what_steers_git(plan, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    assert {path: option for path, option in plan().items() if ".git" in path} == {
        ".git": "bind",
        ".git/config": "ro-bind-try",
        ".git/config.worktree": "ro-bind-try",
        ".git/hooks": "ro-bind-try",
    }


def test_no_run_starts_in_the_store_or_beside_a_link_to_a_secret(plan, tmp_path):
    with pytest.raises(UsageError, match="which a run must not see"):
        plan(write=["store"])
    (tmp_path / "work/link").symlink_to("keys")
    with pytest.raises(UsageError, match="could replace the symlink"):
        plan(hide=["link"])


def test_credentials_leave_the_environment_under_any_name(monkeypatch):
    for name, value in {"TEAM_DB": "url", "COPY": "url", "PGPASSWORD": "p", "PG_OTHER": "kept"}.items():
        monkeypatch.setenv(name, value)
    hidden = HiddenPaths("", "", [], [], Secrets(variables=["TEAM_DB"], variable_patterns=["PG[A-Z]+"]))
    assert {"TEAM_DB", "COPY", "PGPASSWORD", "PG_OTHER"} & set(inherited_environment(hidden)) == {"PG_OTHER"}
