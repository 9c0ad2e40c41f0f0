"""Keys and logins are out of a run's sight, unless the user lets them through."""

import pytest

from policy.runs.credentials import without_logins
from tests.support.site import eventually

SECRETS = (
    *(".ssh/id_ed25519", ".ssh/work/deploy", ".aws/credentials", ".config/gcloud/credentials.db", ".netrc"),
    *(".docker/config.json", ".kube/config", ".config/gh/hosts.yml", ".cargo/credentials.toml", ".pypirc"),
    *(".git-credentials", ".gnupg/private-keys-v1.d/a.key", ".codex/auth.json", ".claude/.credentials.json"),
    *(".claude.json", ".gemini/oauth_creds.json", ".local/share/opencode/auth.json", ".copilot/config.json"),
    *("keys/named", "keys/linked", "clusters/one", ".claude/projects/-other/a.jsonl", ".codex/history.jsonl"),
    *(".claude.json.backup.17", ".claude-work/projects/-other/a.jsonl", ".psql_history", "keys/included"),
    *(".config/Code/User/workspaceStorage/a/chatSessions/b.json", "dotfiles/azure"),
)
FIND = "cd; grep -rls MADEUP . | cut -c3- | sort || true"


@pytest.fixture
def home(home):
    for name in SECRETS:
        (home.root / name).parent.mkdir(parents=True, exist_ok=True)
        (home.root / name).write_text("MADEUP\n")
    home.sh("""cd ~/.ssh; ln -s ../keys/linked id_rsa; echo public | tee known_hosts id_ed25519.pub
        printf 'Include hosts\nIdentityFile ~/keys/named' >config
        echo 'IdentityFile ${HOME}/keys/included' >hosts
        mkdir config.d ~/.azure; echo '-----BEGIN PRIVATE KEY----- MADEUP' | tee config_key config.d/id
        ln -s ../dotfiles/azure ~/.azure/tokens.json
        git config --global include.path .gitconfig.local
        git config -f ~/.gitconfig.local github.token MADEUP
        printf 'registry=https://npm.example.com/\n//npm.example.com/:_authToken=MADEUP\n' >~/.npmrc""")
    home.env["KUBECONFIG"] = f"{home.root}/clusters/one:{home.root}/clusters/absent"
    return home


@pytest.mark.parametrize("flags", [[], ["--write", "~"]])
def test_they_are_hidden_and_what_is_public_stays(home, flags):
    assert home.run(FIND, *flags).stdout == ""
    done = home.run("test -s ~/.ssh/hosts; cat ~/.ssh/{known_hosts,*.pub}; npm config get registry", *flags)
    assert done.stdout.split() == ["public", "public", "https://npm.example.com/"]


def test_read_lets_just_that_through_and_read_only(home):
    home.configure('sandbox { read = ["~/.aws", "~/absent"] }')
    flags = ["--read", "~/.ssh/id_ed25519", "--read", "../.npmrc", "--read", "~/.claude/projects"]
    seen = [".aws/credentials", ".claude/projects/-other/a.jsonl", ".npmrc", ".ssh/id_ed25519"]
    assert home.run(FIND, *flags).stdout.split() == seen
    assert home.run("cat ~/.ssh/id_rsa", "--read", "~/.ssh/id_rsa").stdout == "MADEUP\n"
    assert "Read-only" in home.run("echo >~/.aws/credentials", status=1).stderr


def test_read_opens_nothing_that_is_to_be_hidden(home):
    assert "slotfs's own" in home.run("true", "--read", home.store / "memories", status=2).stderr
    assert "to be hidden" in home.run("true", "--read", "~/.netrc", "--hide", "~/.netrc", status=2).stderr
    assert "no typo to read" in home.run("true", "--read", "typo", status=2).stderr
    assert home.run(f"ls -A {home.store}", "--read", "~").stdout == ""


def test_a_login_that_is_renewed_during_the_run_is_hidden_again(home):
    agent = home.agent("live")
    home.sh("echo MADEUP >~/new; mv ~/new ~/.docker/config.json")
    eventually(lambda: agent.sh("cat ~/.docker/config.json || true") == "")


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("a=1\r\n_auth = x\r\nb=2", "a=1\r\nb=2"),
        ("//r/:_authToken=${NPM_TOKEN}\n", "//r/:_authToken=${NPM_TOKEN}\n"),
        ("index-url = https://me:pw@example.com/simple\n", "index-url = https://example.com/simple\n"),
        ("<server>\n <password>x</password>\n</server>\n", "<server>\n</server>\n"),
        ("<a><password>\n x\n</password></a>", "<a></a>"),
        ("url = https://me:p@w@example.com/t/x/me\n", "url = https://example.com/me\n"),
        ('a = { token = "x", url = "u" }\n', 'a = { token = "", url = "u" }\n'),
        ('"//r/:_authToken" "x"\nregistry "r"\n', 'registry "r"\n'),
        ("gpr.user=me\ngpr.key=x\n", "gpr.user=me\n"),
        ('BUNDLE_JOBS: "4"\nBUNDLE_GEMS__EXAMPLE__COM: "me:x"\n', 'BUNDLE_JOBS: "4"\n'),
        ('npmAuthToken: "x"\nnodeLinker: pnp\n', "nodeLinker: pnp\n"),
        ('[url "ssh://git@example.com/"]\n', '[url "ssh://git@example.com/"]\n'),
        (
            "[user]\nemail = me@example.com\n[github]\ntoken = x\n",
            "[user]\nemail = me@example.com\n[github]\n",
        ),
    ],
)
def test_a_file_of_settings_loses_only_its_logins(text, left):
    assert without_logins(text.encode()).decode() == left
