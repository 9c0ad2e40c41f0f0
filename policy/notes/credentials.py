"""The formats of credentials, as their providers describe them. Each pattern is RE2; group 1 is the secret.

There is no rule by entropy: it cannot tell a key from a hash or a UUID.
"""

_ALNUM, _URLSAFE, _HEX, _BASE64 = "[A-Za-z0-9]", "[A-Za-z0-9_-]", "[0-9a-f]", "[A-Za-z0-9+/=]"
# Between the lines of a key: it may be quoted, numbered, in a diff, in JSON, or folded onto one line.
_GAP = r"""(?:[\s>#"',-]|\\[nr]|\s[0-9]+\t)"""
_KEY_LABEL = "[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
_KEY_FIELD = r"(?:Proc-Type|DEK-Info): \S+|(?:Version|Comment): [^\n]*"


def _token(*shapes: str) -> str:
    """It may follow an escape of JSON's, of a URL's or of a terminal's."""
    return rf"(?:^|[^A-Za-z0-9]|\\[nrt]|%[0-9A-F]{{2}}|\[[0-9;]*m)({'|'.join(shapes)})"


def _value_of(name: str, shape: str) -> str:
    """For a secret that only the name before it gives away."""
    return rf"""(?i:{name})["'`*]*(?:\s*[:=]|\s+is\b|[ \t])[ \t"'`*]*({shape})"""


FORMATS = {
    "a private key": (
        f"(-----BEGIN {_KEY_LABEL}(?:{_GAP}|{_KEY_FIELD})*{_BASE64}{{32,}}(?:{_GAP}+{_BASE64}{{32,}})*"
        f"(?:(?:{_GAP}+{_BASE64}+){{0,2}}{_GAP}*-----END {_KEY_LABEL})?)"
    ),
    "an age private key": _token("AGE-SECRET-KEY-1[0-9A-Z]{58}"),
    "a password in a URL": r"""\w://[^\s:/"'<>\[]*:([^\s/"'<>`?]+|[A-Za-z][^\s"'<>`]*)@[\w\[$<{]""",
    "a JSON web token": _token(rf"eyJ{_URLSAFE}{{8,}}\.eyJ{_URLSAFE}{{4,}}\.{_URLSAFE}{{16,}}"),
    # Clouds
    "an AWS access key": _token(r"(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
    "an AWS secret key": _value_of(
        "(?:aws[ _-]?secret|secret[ _-]?access)[ _a-z-]{0,8}key", f"{_BASE64}{{40,}}"
    ),
    "a Google API key": _token(f"AIza{_URLSAFE}{{35}}"),
    "a Google OAuth secret": _token(f"GOCSPX-{_URLSAFE}{{28,}}", r"ya29\.[\w.-]{50,}"),
    "an Azure key": _value_of("AccountKey|SharedAccessKey", f"{_BASE64}{{44,}}"),
    "an Azure client secret": _token(r"[\w~.-]{3}[78]Q~[\w~.-]{31,34}"),
    "a DigitalOcean token": _token(f"do[opr]_v1_{_HEX}{{64}}"),
    "a Vault token": _token(rf"hv[sbr]\.{_URLSAFE}{{24,}}"),
    "a Databricks token": _token(f"dapi{_HEX}{{32}}"),
    "a Supabase key": _token(f"sbp_{_HEX}{{40}}", f"sb_secret_{_URLSAFE}{{24,}}"),
    # Code hosting
    "a GitHub token": _token(f"gh[opsur]_{_ALNUM}{{36,}}", r"github_pat_\w{60,}"),
    "a GitLab token": _token(rf"gl(?:pat|dt|rt|cbt|ptt|oas|agent)-{_URLSAFE}{{20,}}(?:\.\w+\.\w+)?"),
    "an Atlassian token": _token("AT(?:AT|CT)T3[A-Za-z0-9_=-]{100,}", f"ATBB{_ALNUM}{{28,}}"),
    # Payment
    "a Stripe key": _token(f"[rs]k_(?:live|test)_{_ALNUM}{{20,}}", f"whsec_{_BASE64}{{32,}}"),
    "a Square token": _token(f"sq0(?:atp|csp)-{_URLSAFE}{{22,}}"),
    "a Shopify token": _token(f"shp(?:at|ca|pa|ss)_{_HEX}{{32}}"),
    "a Braintree token": _token(rf"access_token\$production\$[a-z0-9]{{16}}\${_HEX}{{32}}"),
    # Chat and mail
    "a Slack token": _token(r"(?:xox[abeprs]|xapp)-[0-9]+-[A-Za-z0-9-]{16,}"),
    "a Slack webhook": rf"hooks\.slack\.com/(?:services|workflows|triggers)/([A-Z0-9/]+/{_ALNUM}{{20,}})",
    "a Discord webhook": rf"discord(?:app)?\.com/api/webhooks/[0-9]+/({_URLSAFE}{{60,}})",
    "a Discord bot token": _token(rf"[MNO]{_URLSAFE}{{23,27}}\.{_URLSAFE}{{6}}\.{_URLSAFE}{{27,}}"),
    "a Telegram bot token": f"([0-9]{{8,10}}:AA{_URLSAFE}{{33}})",
    "a Twilio key": _token(rf"SK{_HEX}{{32}}\b"),
    "a SendGrid key": _token(rf"SG\.{_URLSAFE}{{22}}\.{_URLSAFE}{{43}}"),
    # Packages
    "an npm token": _token(f"npm_{_ALNUM}{{36,}}"),
    "a PyPI token": _token(f"pypi-Ag{_URLSAFE}{{48,}}"),
    "a RubyGems key": _token(f"rubygems_{_HEX}{{48}}"),
    "a crates.io token": _token(rf"cio{_ALNUM}{{32}}\b"),
    "a Docker Hub token": _token(f"dckr_[op]at_{_URLSAFE}{{27,}}"),
    # Models
    "an Anthropic key": _token(f"sk-ant-[a-z]+[0-9]+-{_URLSAFE}{{40,}}"),
    "an OpenRouter key": _token(f"sk-or-v1-{_HEX}{{64}}"),
    "an OpenAI key": _token(f"sk-(?:proj|svcacct|admin)-{_URLSAFE}{{40,}}", f"sk-{_ALNUM}{{32,}}"),
    "a Hugging Face token": _token(f"hf_{_ALNUM}{{34,}}"),
    "a Groq key": _token(f"gsk_{_ALNUM}{{48,}}"),
    "an xAI key": _token(f"xai-{_ALNUM}{{70,}}"),
    "a Perplexity key": _token(f"pplx-{_ALNUM}{{48,}}"),
    "a Replicate token": _token(f"r8_{_ALNUM}{{37,}}"),
}
