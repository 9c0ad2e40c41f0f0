"""Where well-known programs keep the user's keys and logins, which a run does not see."""

import re

# Each path starts at the home folder, or at the XDG folder that takes the place of its first part.
# It may have wildcards.
HIDDEN = (
    # Keys and password stores.
    *(".gnupg/private-keys-v1.d", ".gnupg/secring.gpg", ".password-store", ".local/share/keyrings"),
    *(".local/share/kwalletd", ".config/sops/age", ".config/op", ".op", ".config/Bitwarden CLI", ".pki"),
    *(".vault-token", ".doppler", ".infisical", ".netrc", ".authinfo", ".config/age", ".android/adbkey"),
    # Clouds.
    *(".aws", ".azure", ".config/gcloud", ".boto", ".gsutil", ".s3cfg", ".kube", ".oci", ".aliyun"),
    *(".config/doctl", ".config/hcloud", ".config/scw", ".config/linode-cli", ".config/openstack", ".fly"),
    *(".config/rclone", ".mc", ".databrickscfg", ".snowflake", ".config/heroku", ".railway", ".cloudflared"),
    *(".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".config/netlify", ".config/stripe"),
    *(".local/share/com.vercel.cli", ".wrangler/config", ".config/.wrangler/config", ".expo/state.json"),
    *(".config/configstore/firebase-tools.json", ".supabase/access-token", ".bluemix/config.json"),
    *(".minikube/*.key", ".minikube/profiles", ".config/argocd", ".config/ngrok", ".sentryclirc"),
    # Forges and registries.
    *(".git-credentials", ".config/git/credentials", ".config/gh/hosts.yml", ".config/hub", ".config/tea"),
    *(".docker/config.json", ".dockercfg", ".config/containers/auth.json", ".config/helm/registry"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".local/share/gem/credentials"),
    *(".config/pypoetry/auth.toml", ".local/share/uv/credentials", ".local/share/python_keyring"),
    *(".config/composer/auth.json", ".composer/auth.json", ".ivy2/.credentials", ".sbt/.credentials"),
    *(".m2/settings-security.xml", ".config/dart/pub-credentials.json", ".hex/hex.config", ".kaggle"),
    *(".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".huggingface/token"),
    *(".config/glab-cli", ".pypirc"),
    # Databases.
    *(".pgpass", ".pg_service.conf", ".my.cnf", ".mylogin.cnf"),
    # Browsers and mail.
    *(".mozilla", ".config/mozilla", ".config/google-chrome*", ".config/chromium", ".config/BraveSoftware"),
    *(".config/microsoft-edge*", ".thunderbird", "snap/firefox", "snap/chromium", ".var/app/org.mozilla.*"),
    *(".var/app/com.google.Chrome", ".var/app/org.chromium.*", ".var/app/com.brave.*"),
    # What was typed at a shell or another prompt.
    *(".*_history", ".histfile", ".zhistory", ".config/zsh/.*history", ".local/share/fish/fish_history"),
    ".local/share/atuin",
    # Logins and conversations of agent programs, beyond the folders of those that slotfs starts.
    *(".config/github-copilot", ".cursor", ".config/cursor", ".cache/claude-cli-nodejs"),
    *(".claude.json.backup*", ".claude.json.corrupted*"),
    *(".config/*/User/globalStorage", ".config/*/User/workspaceStorage", ".codeium", ".continue/sessions"),
    *(".factory/sessions", ".factory/auth*", ".local/share/goose", ".local/share/amp"),
    # A second account's folder, to which an alias points the program.
    *(".claude?*/projects", ".claude?*/history.jsonl", ".claude?*/.credentials.json"),
    *(".codex?*/sessions", ".codex?*/history.jsonl", ".codex?*/auth.json"),
)
REDACTED = (
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".config/pnpm/rc", ".config/pnpm/auth.ini"),
    *(".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".condarc", ".cargo/config.toml"),
    *(".gradle/gradle.properties", ".m2/settings.xml", ".nuget/NuGet/NuGet.Config", ".terraformrc"),
    *(".config/NuGet/NuGet.Config", ".bundle/config", ".config/helm/repositories.yaml", ".config/git/config"),
)
"""These, like git's configs, also have settings that development needs. So only the logins go."""

MOVED_FOLDERS = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_CACHE_HOME": ".cache",
    "GNUPGHOME": ".gnupg",
    "CARGO_HOME": ".cargo",
    "DOCKER_CONFIG": ".docker",
    "GRADLE_USER_HOME": ".gradle",
    "GH_CONFIG_DIR": ".config/gh",
    "HF_HOME": ".cache/huggingface",
    "NPM_CONFIG_USERCONFIG": ".npmrc",
    "PIP_CONFIG_FILE": ".config/pip/pip.conf",
    "AZURE_CONFIG_DIR": ".azure",
    "CLOUDSDK_CONFIG": ".config/gcloud",
    "GOOGLE_APPLICATION_CREDENTIALS": ".config/gcloud",
    "AWS_SHARED_CREDENTIALS_FILE": ".aws",
    "AWS_CONFIG_FILE": ".aws",
    "AWS_WEB_IDENTITY_TOKEN_FILE": ".aws",
    "KUBECONFIG": ".kube",
    "REGISTRY_AUTH_FILE": ".config/containers/auth.json",
    "PASSWORD_STORE_DIR": ".password-store",
    "SOPS_AGE_KEY_FILE": ".config/sops/age",
    "PGPASSFILE": ".pgpass",
    "NETRC": ".netrc",
}
"""The variables that name another place for one of those paths, or for its start."""

PUBLIC_IN_SSH = (
    "config*",
    "*.conf*",
    "conf.d",
    "known_hosts*",
    "*.pub",
    "allowed_signers",
    "authorized_keys*",
)
"""All else in ~/.ssh counts as a private key, unless ssh's config includes it."""
PRIVATE_KEY = re.compile(rb"PRIVATE KEY-----|PuTTY-User-Key-File")

_LOGIN_LINE = re.compile(
    rb"(?im)^[^\n=]*(?:_auth|token|passw(?:or)?d|passphrase|secret|authident|api_?key|\.key\b)"
    rb"(?:[\w\"' ]*[=:]|\w*\" +\").*\n?"
    rb"|^.*(?:key=\"(?:ClearText)?Password\"|extraheader\s*=\s*\"?authorization).*\n?"
    rb"|^BUNDLE_(?!MIRROR__|BUILD__|LOCAL__|GEM__|PATH__)\w+__\w+:.*\n?"  # Named after a server.
)
# What the first group has is kept.
_LOGINS_WITHIN_LINES = (
    re.compile(rb"(?i)(https?://)[^/\s\"']+@"),
    re.compile(rb"(?i)(https?://[^/\s]+)/t/[^/\s]+"),  # conda's
    re.compile(rb"(?i)([{,] *(?:token|password) *= *[\"'])[^\"'\n]*"),  # In a TOML table.
    re.compile(rb"(?i)(?:\r?\n[ \t]*)?<(?:password|passphrase|\w*token|\w*secret)>[^<]*</\w+>()"),
)


def without_logins(settings: bytes) -> bytes:
    """A login that only names a variable stays: it is no secret, and the user chose to set the variable."""

    def blank(found: re.Match[bytes]) -> bytes:
        is_harmless = re.search(rb"\$\{|^\s*\[|[=:]\s*[\[{]\s*$", found[0])
        return found[0] if is_harmless else found[1] if found.lastindex else b""

    for login in (*_LOGINS_WITHIN_LINES, _LOGIN_LINE):
        settings = login.sub(blank, settings)
    return settings
