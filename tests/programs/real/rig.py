"""The real agent programs, each with a fresh home, an empty environment and a network of loopback alone."""

import contextlib
import json
import shlex
import sys
import time
from pathlib import Path

import psutil

from tests.programs.real.model import ANSWER, PORT, results_in
from tests.support.site import SLOTFS, Site, eventually

PROGRAMS = Path(sys.prefix, "agents/node_modules/.bin")
URL = f"http://127.0.0.1:{PORT}"
BEFORE_PROMPT = {
    "claude": ["-p"],
    "codex": ["exec"],
    "gemini": ["-m", "gemini-2.5-pro", "-p"],
    "opencode": ["run"],
    "copilot": ["-p"],
    "qwen": ["-p"],
}
"""The arguments that make each program headless."""
HEADLESS = {name: [*words, "Do the work"] for name, words in BEFORE_PROMPT.items()}
CODEX_CONFIG = f"""\
model = "scripted"
model_provider = "scripted"
sandbox_mode = "workspace-write"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features.plugins = false
features.apps = false
model_providers.scripted.name = "scripted"
model_providers.scripted.base_url = "{URL}/v1"
model_providers.scripted.wire_api = "responses"
model_providers.scripted.env_key = "OPENAI_API_KEY"
"""
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False},
}
QWEN_SETTINGS = {
    "$version": 4,  # Or it adds this to the file.
    "security": {"auth": {"selectedType": "openai"}},
    "model": {"name": "scripted"},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False},
    "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False, "enableAutoSkill": False},
}
QWEN_SHELL = '[ -z "${QWEN_CODE:-}" ] || trap "sleep 0.2" EXIT\n'
"""Qwen Code does not wait for the output of a shell that has exited, so a quick command's may be lost."""
OPENCODE_CONFIG = {
    "$schema": "https://opencode.ai/config.json",  # Or it adds this to the file.
    "model": "scripted/scripted",
    "provider": {
        "scripted": {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{URL}/opencode/v1", "apiKey": "dummy"},
            "models": {"scripted": {"limit": {"context": 200_000, "output": 8000}}},
        }
    },
}
QUIET = (
    "OPENCODE_DISABLE_MODELS_FETCH",
    "OPENCODE_DISABLE_AUTOUPDATE",
    "OPENCODE_DISABLE_LSP_DOWNLOAD",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "DISABLE_TELEMETRY",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_AUTOUPDATER",
)


class Terminal:
    def __init__(self, rig):
        self._rig = rig

    def tmux(self, *words):
        return self._rig.call(["tmux", "-S", "tmux", *words], cwd=self._rig.root).stdout

    def wait_for(self, text):
        eventually(lambda: text in self.tmux("capture-pane", "-p"), 60)

    def press(self, key, *, until):
        """Again and again, since Codex drops a key that comes just after a screen has changed."""
        eventually(
            lambda: (
                until in self.tmux("capture-pane", "-p") or self.tmux("send-keys", key) or time.sleep(0.5)
            ),
            60,
        )


class Rig(Site):
    def __init__(self, root, seconds=280):
        super().__init__(root, seconds)
        self.mount()
        self.model = self.root / "model"
        self.model.mkdir()
        self.put(".codex/config.toml", CODEX_CONFIG)
        self.put(".gemini/settings.json", json.dumps(GEMINI_SETTINGS))
        self.put(".config/opencode/opencode.json", json.dumps(OPENCODE_CONFIG))
        self.put(".qwen/settings.json", json.dumps(QWEN_SETTINGS))
        self.put(".qwen/.env", f"OPENAI_BASE_URL={URL}/qwen/v1\n")
        self.variables = {
            **{name: self.env[name] for name in ("HOME", "SLOTFS_HOME", "LC_ALL")},
            "PATH": f"{PROGRAMS}:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "BASH_ENV": self.put(".bash_env", QWEN_SHELL),
            "ANTHROPIC_BASE_URL": URL,
            "GOOGLE_GEMINI_BASE_URL": URL,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "npm_config_offline": "true",  # Or opencode with a plugin waits a minute for the registry.
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_MODEL": "scripted",
            "COPILOT_PROVIDER_BASE_URL": f"{URL}/v1",
            "COPILOT_PROVIDER_API_KEY": "dummy",
            **dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), "dummy"),
            **dict.fromkeys(QUIET, "1"),
        }
        namespaces = ["unshare", "--user", "--map-current-user", "--keep-caps", "--net"]
        self._server = self.spawn(
            *namespaces, sys.executable, Path(__file__).with_name("model.py"), self.model
        )
        assert self._server.stdout.readline() == "ready\n"

    def status(self):
        return self.json("status")  # Here `ask` is for the programs.

    def put(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)
        return self.root / path

    def project(self, path):
        self.call(["git", "init", "-q", self.root / path])
        return self.root / path

    def isolated(self, *command, as_root=False):
        enter = ["nsenter", "--target", self._server.pid, "--user", "--net", "--preserve-credentials"]
        enter += ["unshare", "--map-root-user"] if as_root else []
        return [*enter, "env", "-i", *(f"{name}={value}" for name, value in self.variables.items()), *command]

    @contextlib.contextmanager
    def terminal(self, folder, *command):
        terminal, line = Terminal(self), shlex.join(map(str, self.isolated("TERM=xterm", *command)))
        terminal.tmux("new", "-d", "-x", "120", "-y", "40", "-c", folder, f"{line}; sleep 60")
        try:
            yield terminal
        finally:
            print(terminal.tmux("capture-pane", "-p"))
            terminal.tmux("kill-server")
            self._end_leftovers()

    def _end_leftovers(self):
        """Such as Codex's background server. Only what this rig has started is in its network namespace."""
        own = Path(f"/proc/{self._server.pid}/ns/net").readlink()
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if process.pid != self._server.pid and Path(f"/proc/{process.pid}/ns/net").readlink() == own:
                    process.kill()

    def script(self, *calls, answer=ANSWER, tokens=1, errand=()):
        """The model reports `tokens` as the size of the first prompt. Many bring on a compaction."""
        script = {"calls": calls, "answer": answer, "tokens": tokens, "errand": errand}
        (self.model / "script.json").write_text(json.dumps(script))
        (self.model / "requests.jsonl").write_text("")
        (self.model / "errands.jsonl").write_text("")

    def drive(self, name, folder, *calls, flags=(), arguments=(), as_root=False):
        """One headless session, in which the model makes these calls."""
        self.script(*calls)
        command = [SLOTFS, "agent", name, *flags, "--", *arguments, *HEADLESS[name]]
        return self.call(self.isolated(*command, as_root=as_root), cwd=folder)

    def ask(self, name, folder, prompt, *arguments, **options):
        """One prompt to the program, started plainly. `arguments` come just before the prompt's own."""
        words = BEFORE_PROMPT[name]
        at = 0 if words[0].startswith("-") else 1
        command = [name, *words[:at], *arguments, *words[at:], prompt]
        return self.call(self.isolated(*command), cwd=folder, **options)

    @property
    def requests(self):
        return (self.model / "requests.jsonl").read_text().splitlines()

    @property
    def results(self):
        """What the program answered to each call."""
        return results_in(json.loads(self.requests[-1]))
