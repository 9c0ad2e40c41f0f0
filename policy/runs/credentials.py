"""Where well-known programs keep the user's keys and logins, which a run does not see."""

import re

# Each path starts at the home folder, or at the XDG folder that takes the place of its first part.
HIDDEN = (
    # Keys and password stores.
    *(".gnupg/private-keys-v1.d", ".gnupg/secring.gpg", ".password-store", ".local/share/keyrings"),
    *(".local/share/kwalletd", ".config/sops/age", ".config/op", ".op", ".config/Bitwarden CLI", ".pki"),
    *(".vault-token", ".doppler", ".infisical", ".netrc", ".authinfo"),
    # Clouds.
    *(".aws", ".azure", ".config/gcloud", ".boto", ".gsutil", ".s3cfg", ".kube", ".oci", ".aliyun"),
    *(".config/doctl", ".config/hcloud", ".config/scw", ".config/linode-cli", ".config/openstack", ".fly"),
    *(".config/rclone", ".mc", ".databrickscfg", ".snowflake", ".config/heroku", ".railway", ".cloudflared"),
    *(".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".config/netlify", ".config/stripe"),
    *(
        ".local/share/com.vercel.cli",
        ".wrangler/config",
        ".config/.wrangler/config",
        ".supabase/access-token",
    ),
    ".config/configstore/firebase-tools.json",
    # Forges and registries.
    *(
        ".git-credentials",
        ".config/git/credentials",
        ".config/gh/hosts.yml",
        ".config/hub",
        ".config/glab-cli",
    ),
    *(
        ".docker/config.json",
        ".dockercfg",
        ".config/containers/auth.json",
        ".config/helm/registry",
        ".pypirc",
    ),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".local/share/gem/credentials"),
    *(".config/pypoetry/auth.toml", ".local/share/uv/credentials", ".local/share/python_keyring"),
    *(".config/composer/auth.json", ".composer/auth.json", ".ivy2/.credentials", ".sbt/.credentials"),
    *(".m2/settings-security.xml", ".config/dart/pub-credentials.json", ".hex/hex.config", ".kaggle"),
    *(".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".huggingface/token"),
    # Databases.
    *(".pgpass", ".pg_service.conf", ".my.cnf", ".mylogin.cnf"),
    # Browsers, and what was typed at a shell.
    *(".mozilla", ".config/mozilla", ".config/google-chrome", ".config/chromium", ".config/BraveSoftware"),
    *(".config/microsoft-edge", ".bash_history", ".zsh_history", ".local/share/fish/fish_history"),
    # Logins and logs of agent programs, beyond the folders of those that slotfs starts.
    *(".config/github-copilot", ".cursor", ".config/cursor", ".qwen", ".cache/claude-cli-nodejs"),
    ".claude.json.backup",
)
REDACTED = (
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".config/pnpm/rc", ".config/pnpm/auth.ini"),
    *(".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".condarc", ".cargo/config.toml"),
    *(".gradle/gradle.properties", ".m2/settings.xml", ".nuget/NuGet/NuGet.Config", ".terraformrc"),
    *(".gitconfig", ".config/git/config"),
)
"""These also have settings that development needs, such as a registry's address. So only the logins go."""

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
"""All else in ~/.ssh counts as a private key."""

_LOGIN_LINE = re.compile(
    rb"(?im)^[^\n=]*(?:_auth|token|passw(?:or)?d|passphrase|secret|authident|api_?key)[\w\"' ]*[=:>].*\n?"
    rb"|^.*(?:key=\"(?:ClearText)?Password\"|extraheader\s*=\s*\"?authorization).*\n?"
)
_LOGIN_IN_URL = re.compile(rb"(?i)(https?://)[^/\s@\"']+@")


def without_logins(settings: bytes) -> bytes:
    """A login that only names a variable stays: it is no secret, and the user chose to set the variable."""

    def blank(found: re.Match[bytes]) -> bytes:
        is_harmless = re.search(rb"\$\{|^\s*\[|[=:]\s*[\[{]\s*$", found[0])
        return found[0] if is_harmless else found[1] if found.lastindex else b""

    return _LOGIN_IN_URL.sub(blank, _LOGIN_LINE.sub(blank, settings))
