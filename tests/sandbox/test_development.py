"""Everyday tools in a plain run, and the settings of its sandbox."""

import contextlib
import os
import re
import tempfile
import time
import zipfile
from pathlib import Path

import pytest

from backends.kinds import SOURCES
from policy.config.build import build_config
from policy.errors import ConfigError
from tests.support.site import CHECKOUT, CONFIG, SLOTFS, Site, eventually

COMMIT = "date +%N >a; git add a; git commit -qm change; git status --short"


def repositories(site):
    site.sh("""cd; git init -q lib; git -C lib commit -q --allow-empty -m first
        git init -q app; cd app; mkdir src; touch src/keep top; git add .; git commit -qm first
        git -c protocol.file.allow=always submodule -q add ../lib vendor/lib; git commit -qm lib
        git worktree add -q ../side; rm -r .git/hooks""")


@pytest.mark.parametrize("where", ["unmounted", "home"])
def test_commits_work_and_what_steers_git_stays_read_only(request, where):
    site = request.getfixturevalue(where).mount()
    repositories(site)
    guarded = """for path in $(git rev-parse --git-common-dir)/{config,hooks/pre-commit}; do
        if echo x >>$path || mv ${path%/pre-commit}{,.old}; then exit 9; fi; done"""
    for folder in ("app", "app/src", "side", "side/src", "app/vendor/lib"):
        assert site.run(f"{COMMIT}; {guarded}", cwd=site.root / folder).stdout == ""
        assert site.sh("git log -1 --format=%s", cwd=site.root / folder).stdout == "change\n"
    for path in (
        "modules/vendor/lib/config",
        "worktrees/side/commondir",
        "worktrees/side/gitdir",
        "config.worktree",
    ):
        site.run(f"echo x >>~/app/.git/{path}", cwd=site.root / "side", status=1)
    site.run("echo x >.git", cwd=site.root / "side", status=1)
    site.run("echo x >../top", cwd=site.root / "app/src", status=1)
    assert "commondir.from-run" in site.run("echo $PWD >../.git/commondir", cwd=site.root / "app/src").stderr
    assert not (site.root / "app/.git/commondir").exists()
    site.run("git config user.name Own", cwd=site.root / "app")
    assert site.sh("git config user.name", cwd=site.root / "app").stdout == "Own\n"


def test_a_planted_commondir_goes_even_if_it_is_a_folder_in_a_locked_one(home):
    repositories(home)
    home.run("mkdir -p ../.git/commondir/a; chmod a-w ../.git", cwd=home.root / "app/src")
    assert not (home.root / "app/.git/commondir").exists()


@pytest.mark.parametrize(
    "target", ["app/.git", "app/.git/worktrees/side", "app/.git/modules/vendor/lib", "."]
)
def test_a_git_file_that_is_not_pointed_back_to_opens_nothing(home, target):
    repositories(home)
    (home.work / ".git").write_text(f"gitdir: {home.root / target}\n")
    done = home.run(f"touch {home.root / target}/planted", status=1)
    assert "does not point back" in done.stderr


def wheel(folder):
    with zipfile.ZipFile(folder / "fern-1-py3-none-any.whl", "w") as archive:
        archive.writestr("fern.py", "def main(): print('fern')")
        archive.writestr("fern-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: fern\nVersion: 1\n")
        archive.writestr(
            "fern-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr("fern-1.dist-info/entry_points.txt", "[console_scripts]\nfern = fern:main\n")
        archive.writestr("fern-1.dist-info/RECORD", "")


def test_package_managers_work_and_write_nothing_of_the_hosts(home):
    wheel(home.work)
    home.sh("mkdir -p ~/.cache/other; echo readable >~/.cache/other/file")
    done = home.run(
        """cat ~/.cache/other/file
        mkdir package; echo '{"name":"fern","version":"1.0.0"}' >package/package.json
        tar czf fern.tgz package
        echo {} >package.json; npm install --offline --no-audit --no-fund ./fern.tgz >&2; ls node_modules
        uv venv -q; uv pip install -q --offline fern*.whl; .venv/bin/fern
        uvx -q --offline --from ./fern*.whl fern
        pip install -q --no-index --target site fern*.whl; pip cache dir
        cargo new -q --vcs none rust; (cd rust; cargo run -q --offline)
        mkdir go; cd go; go mod init fern; echo 'package main; func main() {}' >a.go; go install""",
        "--no-network",
        "--direct-scratch",
    )
    assert done.stdout.splitlines() == [
        "readable",
        "fern",
        "fern",
        "fern",
        "/run/slotfs/cache/pip",
        "Hello, world!",
    ]
    assert sorted(os.listdir(home.root)) == [".cache", "data", "etc", "mnt", "work"]


def test_go_and_cargo_still_have_what_the_host_has(home):
    proxy = home.root / "proxy/example.com/fern/@v"
    proxy.mkdir(parents=True)
    (proxy / "v1.0.0.mod").write_text("module example.com/fern\n")
    (proxy / "v1.0.0.info").write_text('{"Version": "v1.0.0"}')
    with zipfile.ZipFile(proxy / "v1.0.0.zip", "w") as archive:
        archive.writestr("example.com/fern@v1.0.0/go.mod", "module example.com/fern\n")
        archive.writestr("example.com/fern@v1.0.0/fern.go", "package fern\n")
    home.run("true")
    home.sh("""go env -w GOMODCACHE=$HOME/modules; go mod init app
        echo 'package app; import _ "example.com/fern"' >a.go
        GOFLAGS=-modcacherw GOSUMDB=off GOPROXY=file://$HOME/proxy go get example.com/fern@v1.0.0
        mkdir -p ~/.cargo/bin; ln -s /bin/true ~/.cargo/bin/cargo-own
        printf '[alias]\nmine = "version"\n' >~/.cargo/config.toml""")
    assert home.run("GOPROXY=off go build; cargo own; cargo mine", "--no-network").stdout.startswith("cargo ")


def test_npm_without_a_network_has_the_hosts_downloads(home):
    home.sh("""mkdir package; echo '{"name":"fern","version":"1.0.0"}' >package/package.json
        tar czf fern.tgz package; echo {} >package.json; npm install --offline --no-audit ./fern.tgz
        sed -i 's,file:fern.tgz,https://example.invalid/fern.tgz,' package*.json
        rm -r fern.tgz node_modules""")
    assert home.run("npm ci --offline --no-audit >&2; ls node_modules", "--no-network").stdout == "fern\n"


def test_caches_are_the_missions_own_last_and_are_swept_when_unused(site):
    site.run("mkdir -p $PIP_CACHE_DIR; echo kept >$PIP_CACHE_DIR/file; chmod 0 $PIP_CACHE_DIR/..")
    assert site.run("cat $PIP_CACHE_DIR/file").stdout == "kept\n"
    site.run("test ! -e $PIP_CACHE_DIR/file", "--mission", "reader")
    live = site.agent("live", "--mission", "reader")
    for folder in (site.store / ".slotfs/caches").iterdir():
        os.utime(folder, (0, time.time() - 31 * 86400))
    assert site.json("sweep", "--dry-run")["caches"] == ["default"]
    assert "package caches of mission default" in site.slotfs("sweep").stdout
    assert sorted(os.listdir(site.store / ".slotfs/caches")) == ["CACHEDIR.TAG", "reader"]
    live.end()
    assert site.json("sweep")["caches"] == []


def test_a_cache_that_the_run_is_given_stays_and_a_planted_link_is_not_followed(site):
    site.sh("mkdir ~/.npm ~/.cargo ~/target; touch ~/.cargo/config.toml")
    assert site.run("echo ${npm_config_cache:-usual}", "--write", site.root / ".npm").stdout == "usual\n"
    site.run("rm -r $CARGO_HOME; ln -s ~/target $CARGO_HOME")
    site.run("true")
    assert os.listdir(site.root / "target") == []


def test_ssh_accepts_its_system_config_in_an_ordinary_users_run():
    script = f"""cd; export SLOTFS_MOUNT=~/mnt; mkdir work; cd work; trap '{SLOTFS} unmount --yes' EXIT
        timeout 60 {SLOTFS} run -- ssh -G example.invalid"""
    including = """mount -t tmpfs -o mode=755 none /etc/ssh; mkdir /etc/ssh/more
        echo 'Include more/*.conf' >/etc/ssh/ssh_config; echo 'Port 2222' >/etc/ssh/port
        ln -s ../port /etc/ssh/more/a.conf; exec "$@" """
    as_root = os.getuid() == 0
    with (
        tempfile.TemporaryDirectory(dir="/home" if as_root else Path.home()) as top,
        contextlib.closing(Site(top)) as site,
    ):
        command = [CHECKOUT / "tests/support/as-ordinary-user", top, "/bin/bash", "-ec", script]
        prepare = ["unshare", "--mount", "bash", "-ec", including, "bash"] if as_root else []
        done = site.call([*prepare, *command], cwd=CHECKOUT, env={"PATH": os.environ["PATH"]})
    assert ("port 2222" if as_root else "port ") in done.stdout


def test_one_setting_lets_a_run_sign_with_the_agents_keys(home):
    home.env["SSH_AUTH_SOCK"] = str(home.root / "agent.sock")
    home.spawn("ssh-agent", "-D", "-a", home.env["SSH_AUTH_SOCK"])
    eventually((home.root / "agent.sock").exists)
    by_ssh = "git -c gpg.format=ssh -c user.signingKey=$HOME/key.pub commit -qS --allow-empty -m ssh"
    by_gpg = "git commit -qS --allow-empty -m gpg"
    try:
        home.sh("""git init -q; ssh-keygen -qt ed25519 -N '' -f ~/key; ssh-add -q ~/key; rm ~/key
            gpg -q --batch --passphrase '' --quick-gen-key 'Test <test@example.com>' ed25519""")
        home.run(f"{by_ssh} || {by_gpg}", status=128)
        home.sh("gpgconf --kill all")
        home.configure("sandbox { key_agents = true }")
        # This run starts gpg-agent, of whose sockets it gets only the restricted one.
        home.run(f"{by_ssh}; {by_gpg}; test ! -S $(gpgconf --list-dirs agent-ssh-socket)")
        home.sh("git verify-commit HEAD; git cat-file commit HEAD~ | grep 'SSH SIGNATURE'")
    finally:
        home.sh("gpgconf --kill all")


def test_sandbox_settings_last_and_add_up(home):
    home.sh("mkdir ~/.ssh ~/out ~/mine; echo key | tee ~/.ssh/id ~/token ~/mine/a")
    home.configure("""sandbox {\n hide = ["~/.ssh", "~/absent"]\n write = ["../../out"]\n network = false\n}
        sandbox "default" {\n hide = ["~/token"]\n tmpdir = "private"\n direct_scratch = true\n}
        sandbox "reader" {\n network = true\n devices = ["/dev/fuse"]\n}""")
    probe = """touch ~/out/a; cat ~/.ssh/id ~/token ~/mine/a 2>/dev/null | wc -l || true; echo ${TMPDIR:-none}
        ls /dev/fuse /slots/scratchpad/.slot 2>/dev/null || true; readlink /proc/self/ns/net"""
    own_network = os.readlink("/proc/self/ns/net")
    *seen, network = home.run(probe).stdout.split()
    assert (seen, network == own_network) == (["1", "/tmp"], False)
    assert home.run(probe, "--mission", "reader").stdout.split() == ["2", "none", "/dev/fuse", own_network]
    done = home.run(probe, "--hide", "../mine", "--hide", "typo", "--device", "/dev/fuse")
    assert done.stdout.split()[:3] == ["0", "/tmp", "/dev/fuse"]
    assert "no typo to hide" in done.stderr
    home.run("true", "--id", "past")
    home.slotfs("retro", "past", "--", "sh", "-c", "test ! -e ~/.ssh/id && echo {}")
    assert "do not apply" in home.run("true", "--no-sandbox").stderr
    for flags, cause in {
        ("--hide", "."): "to be hidden",
        ("--hide", "x", "--no-sandbox"): "need the sandbox",
        ("--device", "/dev/absent"): "no device",
        ("--device", "/etc/passwd"): "not a device",
    }.items():
        assert cause in home.run("true", *flags, status=2).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('sandbox "defualt" {}', "Did you mean `default`"),
        ('sandbox { hide = "~/.ssh" }', "a list of paths"),
        ('sandbox { tmpdir = "ram" }', '"scratchpad" or "private"'),
        ("sandbox { netwrk = false }", "Did you mean `network`"),
        ("sandbox {}\nsandbox {}", "declared twice"),
        ("sanbox {}", "Write `sandbox`"),
        ('project "default" {}', "`folders` is missing"),
        ('project "nope" { folders = ["/a"] }', "no mission `nope`"),
        ('project "default" { folders = ["/a"] }\nproject "reader" { folders = ["/a"] }', "already a folder"),
    ],
)
def test_a_mistake_in_these_blocks_is_named(text, cause):
    with pytest.raises(ConfigError, match=re.escape(cause)):
        build_config({"/c/x.hcl": CONFIG + text}, None, SOURCES)
