"""The formats of credentials, as their providers describe them. Patterns are RE2; a group is the secret.

There is no rule by entropy alone: it cannot tell a key from a hash or a UUID.
"""

_ALNUM, _URLSAFE, _HEX, _BASE64 = "[A-Za-z0-9]", "[A-Za-z0-9_-]", "[0-9a-f]", "[A-Za-z0-9+/=]"
# Between the lines of a key: it may be quoted, numbered, in a diff, in JSON, or folded onto one line.
_GAP = r"""(?:[\s>#"',-]|\\[nr]|\s[0-9]+\t)"""
_KEY_LABEL = "[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
_KEY_FIELD = r"(?:Proc-Type|DEK-Info): \S+|(?:Version|Comment): [^\n]*"


def _token(*shapes: str) -> str:
    """A pattern for tokens that start a word, or follow an escape of JSON, of a URL or of a terminal."""
    return rf"(?:^|[^A-Za-z0-9]|\\[nrt]|%[0-9A-F]{{2}}|\[[0-9;]*m)({'|'.join(shapes)})"


def _value_of(name: str, shape: str) -> str:
    """A pattern for a secret that only the name before it gives away."""
    return rf"""(?i:{name})["'`*]*(?:\s*[:=]|\s+is\b|[ \t])[ \t"'`*]*({shape})"""


FORMATS = {
    "a private key": (
        f"(-----BEGIN {_KEY_LABEL}(?:{_GAP}|{_KEY_FIELD})*{_BASE64}{{32,}}(?:{_GAP}+{_BASE64}{{32,}})*"
        f"(?:(?:{_GAP}+{_BASE64}+){{0,2}}{_GAP}*-----END {_KEY_LABEL})?)"
    ),
    "an age private key": _token("AGE-SECRET-KEY-1[0-9A-Z]{58}"),
    "a password in a URL": r"""\w://[^\s:/"'<>\[]*:([^\s/"'<>`?]+|[A-Za-z][^\s"'<>`]*)@[\w\[$<{]""",
    "a password in a connection string": (
        r"(?i:(?:server|host|data source|database|catalog|uid|user(?: ?id|name)?)=[^;\n]*; ?(?:password|pwd))"
        r"""=(?:\{([^}\n]+)\};|["']([^"'\n]+)["'];|([^\s"'`\\;<]{4,}))"""
    ),
    "a password in a variable": (
        r"""[A-Z_](?:PASSWORD|PASSWD|PASSPHRASE|_PASS)="""
        r"""(?:"([^"\n$<]{8,})"|'([^'\n$<]{8,})'|(\w[^\s"'`\\]{6,}[^\s"'`\\,.;)]))"""
    ),
    "a JSON web token": _token(rf"eyJ{_URLSAFE}{{8,}}\.eyJ{_URLSAFE}{{4,}}\.{_URLSAFE}{{16,}}"),
    # Clouds. Start a pattern with fixed text: one that may start at any word slows the search for all.
    "an AWS access key": _token(r"(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
    "an AWS secret key": _value_of(
        "(?:aws[ _-]?secret|secret[ _-]?access)[ _a-z-]{0,8}key", f"{_BASE64}{{40,}}"
    ),
    "an AWS session token": _token("(?:IQoJb3JpZ2lu|F[oQw]oGZXIvYXdz|FQoDYXdz)[A-Za-z0-9+/=%]{100,}"),
    "a Bedrock key": _token(f"ABSK{_BASE64}{{60,}}", f"bedrock-api-key-{_BASE64}{{28,}}"),
    "a Google API key": _token(f"AIza{_URLSAFE}{{35}}", rf"AQ\.A{_URLSAFE}{{40,}}"),
    "a Google OAuth secret": _token(f"GOCSPX-{_URLSAFE}{{28,}}", r"ya29\.[\w.-]{50,}"),
    "a Google refresh token": _token(f"1//0{_URLSAFE}{{40,}}"),
    "an Azure key": _value_of("AccountKey|SharedAccessKey", f"{_BASE64}{{44,}}"),
    "an Azure client secret": _token(r"[\w~.-]{3}[78]Q~[\w~.-]{31,34}"),
    "a DigitalOcean token": _token(f"do[opr]_v1_{_HEX}{{64}}"),
    "a Vault token": _token(rf"hv[sbr]\.{_URLSAFE}{{24,}}"),
    "a Databricks token": _token(f"dapi{_HEX}{{32}}"),
    "a Supabase key": _token(f"sbp_{_HEX}{{40}}", f"sb_secret_{_URLSAFE}{{24,}}"),
    "a Vercel token": _token(f"vc[aikpr]_{_ALNUM}{_URLSAFE}{{50,}}"),
    "a Fly.io token": _token(f"fm[12][ar]?_{_BASE64}{{100,}}"),
    "a Tailscale key": _token(f"tskey-[a-z]+-{_ALNUM}{{10,}}-{_ALNUM}{{20,}}"),
    "a Terraform token": rf"\.atlasv1\.({_URLSAFE}{{60,}})",
    "a Pulumi token": _token(f"pul-{_HEX}{{40}}"),
    "a Doppler token": _token(rf"dp\.(?:pt|ct|sa|st(?:\.[\w-]+)?)\.{_ALNUM}{{40,}}"),
    "a 1Password token": _token(f"ops_eyJ{_BASE64}{{100,}}"),
    "a PlanetScale secret": _token(r"pscale_(?:tkn|oauth|pw)_[\w=-]{32,}"),
    "a Neon key": _token(f"napi_{_ALNUM}{{64}}"),
    # Work tools
    "a Sentry token": _token(f"sntryu_{_HEX}{{64}}", r"sntrys_eyJ[\w+/=]{60,}"),
    "a Grafana token": _token(f"glsa_{_ALNUM}{{32}}_{_HEX}{{8}}", f"glc_{_BASE64}{{40,}}"),
    "a Linear key": _token(f"lin_api_{_ALNUM}{{40}}"),
    "a Notion token": _token(f"ntn_{_ALNUM}{{46,}}"),
    "a Figma token": _token(f"figd_{_URLSAFE}{{38,}}"),
    "a Postman key": _token(f"PMAK-{_HEX}{{24}}-{_HEX}{{34}}"),
    "an Airtable token": _token(rf"pat{_ALNUM}{{14}}\.{_HEX}{{64}}"),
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
    "a Slack token": _token(r"(?:xox[abceprs]|xapp)-[0-9]+-[A-Za-z0-9-]{16,}", r"xoxd-[\w%+/=-]{40,}"),
    "a Slack webhook": rf"hooks\.slack\.com/(?:services|workflows|triggers)/([A-Z0-9/]+/{_ALNUM}{{20,}})",
    "a Discord webhook": rf"discord(?:app)?\.com/api/webhooks/[0-9]+/({_URLSAFE}{{60,}})",
    "a Discord bot token": _token(rf"[MNO][DTjz]{_ALNUM}{{22,26}}\.{_URLSAFE}{{6}}\.{_URLSAFE}{{27,}}"),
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
    "a Cerebras key": _token("csk-[a-z0-9]{48}"),
    "an NVIDIA key": _token(f"nvapi-{_URLSAFE}{{60,}}"),
    "a Together key": _token(f"tgp_v1_{_URLSAFE}{{43,}}"),
    "a LangSmith key": _token(f"lsv2_(?:pt|sk)_{_HEX}{{32}}_{_HEX}{{10}}"),
    "a Pinecone key": _token(r"pcsk_\w{60,}"),
}

_QUOTE = r"""(?:\\?["'`])"""
_BARE, _QUOTED = r"""[^\s"'`\\;,&<>]""", r"""[^\s"'`\\]"""
# A digit, a sign or a jumble of cases. Most code has none, and so never leaves RE2.
_UNLIKE_A_WORD = "(?:[0-9!@#$%^+]|[A-Z][a-z][A-Z]|[a-z][A-Z]{2}|[a-z]{20}|[A-Z]{20})"
_VALUE = (
    f"(?:{_QUOTE}({_QUOTED}*{_UNLIKE_A_WORD}{_QUOTED}*){_QUOTE}|{_QUOTE}?({_BARE}*{_UNLIKE_A_WORD}{_BARE}*))"
)
_SECRET_NAME = (
    r"(?i:pass(?:word|wd|phrase)|[_.-](?:pass|pwd?)|secret|token|credentials?"
    r"|(?:api|access|secret|private|auth|app|client|signing|encryption|master|subscription)[ _-]?key)"
    r"(?i:[_-](?:base|value|prod|production|staging|dev|live|[0-9]+))?"
)
_ASSIGNED = rf"{_QUOTE}?[\]*]*(?:[ \t]*(?:=>|:=|[:=])| is )\**[ \t]*"

BY_CONTEXT = {
    "a credential in a header": (
        rf"(?:(?i:authorization){_QUOTE}?\]?[ \t]*[:=,][ \t]*{_QUOTE}?(?:[A-Za-z-]+ )?|\bBearer )"
        rf"([\w.~+/=:|-]{{12,}})|(?i:cookie){_QUOTE}?:[^\n]*?(?i:sess|sid|auth)[\w.-]*={_VALUE}"
    ),
    "a password in a command": (
        rf"\bcurl [^\n]*?(?:-u ?|--user[ =]){_QUOTE}?[\w.@-]+:{_VALUE}"
        rf"|(?:\bmysql\w*(?: [^\n]*?)? -p|\bsshpass -p ?| --[a-z-]*{_SECRET_NAME} "
        rf"|\b(?:docker|podman|helm registry) login(?: [^\n]*?)? -p |\bredis-cli(?: [^\n]*?)? -a "
        rf"|\bmachine \S+ login \S+ password ){_VALUE}"
    ),
    "a secret value": f"(?:{_SECRET_NAME}{_ASSIGNED}|[A-Z]_KEY=){_VALUE}|<{_SECRET_NAME}>{_VALUE}</",
}
"""Places for secrets that have no format of their own. What stands there is often a name or a word."""
