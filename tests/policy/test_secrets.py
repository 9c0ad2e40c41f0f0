import json
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from policy.notes.credentials import FORMATS
from policy.notes.screening import conflicts_in, screened
from policy.notes.secrets import leaks_in, masked
from policy.slots import Rules
from tests.support.tokens import ALNUM, HEX, UPPER, github_token, made_of, private_key


def a(length):
    return made_of(ALNUM, length)


def h(length):
    return made_of(HEX, length)


# By kind: what stands before the secret, the secret, and what follows it.
SAMPLES = {
    "a private key": ("", private_key(), ""),
    "an age private key": ("", "AGE-SECRET-KEY-1" + made_of(UPPER, 58), ""),
    "a password in a URL": ("postgres://app:", "p@ss" + a(6), "@db.internal:5432/shop"),
    "a JSON web token": ("Bearer ", f"eyJ{a(30)}.eyJ{a(60)}.{a(43)}", ""),
    "an AWS access key": ("", "AKIA" + made_of(UPPER, 16), ""),
    "an AWS secret key": ("aws_secret_access_key = ", a(20) + "/+" + a(18), ""),
    "a Google API key": ("?key=", "AIza" + a(35), ""),
    "a Google OAuth secret": ("", "GOCSPX-" + a(28), ""),
    "an Azure key": ("AccountName=x;AccountKey=", a(86) + "==", ";"),
    "an Azure client secret": ("", f"{a(3)}8Q~{a(34)}", ""),
    "a DigitalOcean token": ("", "dop_v1_" + h(64), ""),
    "a Vault token": ("", "hvs." + a(90), ""),
    "a Databricks token": ("", "dapi" + h(32), ""),
    "a Supabase key": ("", "sbp_" + h(40), ""),
    "a GitHub token": ("_", github_token(), ""),
    "a GitLab token": ("", "glpat-" + a(20), ""),
    "an Atlassian token": ("", "ATATT3" + a(180), ""),
    "a Stripe key": ("", "sk_live_" + a(24), ""),
    "a Square token": ("", "sq0atp-" + a(22), ""),
    "a Shopify token": ("", "shpat_" + h(32), ""),
    "a Braintree token": ("", f"access_token$production${h(16)}${h(32)}", ""),
    "a Slack token": ("", "xoxb-" + f"1234567890-1234567890-{a(24)}", ""),
    "a Slack webhook": ("https://hooks.slack.com/services/", f"T1234ABCD/B1234ABCD/{a(24)}", ""),
    "a Discord webhook": ("https://discord.com/api/webhooks/123456789012345678/", a(68), ""),
    "a Discord bot token": ("", f"MT{a(24)}.{a(6)}.{a(38)}", ""),
    "a Telegram bot token": ("/bot", "1234567890:AA" + a(33), "/getMe"),
    "a Twilio key": ("", "SK" + h(32), ""),
    "a SendGrid key": ("", f"SG.{a(22)}.{a(43)}", ""),
    "an npm token": ("_authToken=", "npm_" + a(36), ""),
    "a PyPI token": ("", "pypi-Ag" + a(150), ""),
    "a RubyGems key": ("", "rubygems_" + h(48), ""),
    "a crates.io token": ("", "cio" + a(32), ""),
    "a Docker Hub token": ("", "dckr_pat_" + a(27), ""),
    "an Anthropic key": ("", "sk-ant-" + "api03-" + a(95), ""),
    "an OpenRouter key": ("", "sk-or-v1-" + h(64), ""),
    "an OpenAI key": ("", "sk-proj-" + a(156), ""),
    "a Hugging Face token": ("", "hf_" + a(34), ""),
    "a Groq key": ("", "gsk_" + a(52), ""),
    "an xAI key": ("", "xai-" + a(80), ""),
    "a Perplexity key": ("", "pplx-" + a(48), ""),
    "a Replicate token": ("", "r8_" + a(37), ""),
    "a password in a connection string": ("Server=db;User Id=app;Password=", "opensesame", ";"),
    "a password in a variable": ("export PGPASSWORD=", "open&sesame", ""),
    "an AWS session token": ("", f"IQoJb3JpZ2lu{a(300)}/+{a(300)}==", ""),
    "a Bedrock key": ("", f"ABSK{a(127)}=", ""),
    "a Google refresh token": ("", f"1//0{a(40)}-{a(58)}", ""),
    "a Vercel token": ("", "vcp_" + a(56), ""),
    "a Fly.io token": ("FlyV1 ", "fm2_" + a(400), ""),
    "a Tailscale key": ("", f"tskey-auth-{a(17)}-{a(32)}", ""),
    "a Terraform token": (a(14) + ".atlasv1.", a(67), ""),
    "a Pulumi token": ("", "pul-" + h(40), ""),
    "a Doppler token": ("", "dp.st.prd." + a(43), ""),
    "a 1Password token": ("", "ops_eyJ" + a(300), ""),
    "a PlanetScale secret": ("", "pscale_pw_" + a(43), ""),
    "a Neon key": ("", "napi_" + a(64), ""),
    "a Sentry token": ("", "sntryu_" + h(64), ""),
    "a Grafana token": ("", f"glsa_{a(32)}_{h(8)}", ""),
    "a Linear key": ("", "lin_api_" + a(40), ""),
    "a Notion token": ("", "ntn_" + a(46), ""),
    "a Figma token": ("", "figd_" + a(40), ""),
    "a Postman key": ("", f"PMAK-{h(24)}-{h(34)}", ""),
    "an Airtable token": ("", f"pat{a(14)}.{h(64)}", ""),
    "a Cerebras key": ("", "csk-" + h(48), ""),
    "an NVIDIA key": ("", "nvapi-" + a(64), ""),
    "a Together key": ("", "tgp_v1_" + a(43), ""),
    "a LangSmith key": ("", f"lsv2_pt_{h(32)}_{h(10)}", ""),
    "a Pinecone key": ("", f"pcsk_{a(6)}_{a(63)}", ""),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_is_found_and_masked_whole(kind):
    before, secret, after = SAMPLES[kind]
    for around in ("{}", "é\r\n- Use `{}`, then go\r\n", '\n{{"text": "{}"}}'):
        data = around.format(before + secret + after).encode()
        (leak,) = leaks_in(data)
        assert (data[leak.start : leak.end], leak.kind) == (secret.encode(), kind)
        assert leak.line == 1 + (around != "{}")
        assert leaks_in(masked(data)) == []
        assert masked(data).count(b"\n") == data.count(b"\n")


@pytest.mark.parametrize(
    "secret",
    [
        f"AQ.Ab8RN6{a(44)}",
        f"bedrock-api-key-{a(400)}=",
        "xoxc-" + f"1234567890-1234567890-1234567890-{h(64)}",
        "xoxd-" + f"{a(50)}%2F{a(50)}%3D",
    ],
    ids=range(4),
)
def test_a_providers_other_formats(secret):
    assert masked(f"Use {secret} there".encode()).split(b"masked]")[1:] == [b" there"]


@pytest.mark.parametrize(
    "place",
    [
        "curl -H 'Authorization: Bearer @@' https://host",
        "authorization: Basic @@",
        '{"Authorization": "Token @@"}',
        'headers["Authorization"] = "@@"',
        "X-Api-Key: @@\r\n",
        "PRIVATE-TOKEN: @@",
        "Cookie: theme=dark; sessionid=@@; lang=en",
        "Driver={ODBC};Server=db;Uid=app;Pwd={@@};",
        "Password=@@;Server=db",
        "host=db user=app password=@@ sslmode=require",
        "jdbc:mysql://db/shop?user=app&password=@@&ssl=true",
        "cache:6380,password=@@,ssl=True",
        "export AWS_SESSION_TOKEN=@@",
        "SECRET_KEY_BASE: @@",
        "MAILER_KEY=@@",
        "const clientSecret = '@@';",
        r"{\"api_key\": \"@@\"}",
        "- **Password:** `@@`",
        "The admin password is @@",
        "<password>@@</password>",
        "curl -s -u admin:@@ https://host",
        "mysql -u root -p@@ shop",
        "deploy --api-token @@ --yes",
    ],
)
def test_a_secret_with_no_format_is_known_by_its_place(place):
    for secret in (a(18), h(32), a(20) + "/+" + a(20) + "=="):
        data = place.replace("@@", secret).encode()
        assert [data[leak.start : leak.end] for leak in leaks_in(data)] == [secret.encode()]
        assert leaks_in(masked(data)) == []


@pytest.mark.parametrize("password", ["hunter2", "Summer2031!", "s3cr3t-pw", "P@ssw0rd"])
def test_a_password_that_a_person_chose(password):
    assert leaks_in(f"db_password: {password}".encode())


@pytest.mark.parametrize(
    "form",
    [
        json.dumps,
        lambda key: " ".join(key.split()),
        lambda key: key.replace("\n", "\r\n> "),
        lambda key: key[:200],
    ],
    ids=["JSON", "one line", "quoted", "cut short"],
)
def test_a_key_is_masked_in_any_form(form):
    key = private_key("RSA ")
    assert not any(line.encode() in masked(form(key).encode()) for line in key.split("\n")[1:-2])


def test_harmless_lines_raise_no_alarm():
    shapes = [
        lambda: f"commit {h(40)}, image sha256:{h(64)}, md5 {h(32)}",
        lambda: f"id {uuid.UUID(h(32))}",
        lambda: f'"integrity": "sha512-{a(86)}=="',
        lambda: f"ssh-ed25519 AAAAC3{a(62)} me@host",
        lambda: f"pk_live_{a(24)} is public, as is https://example.com/d/{a(44)}/edit",
        lambda: f"data:image/png;base64,{made_of(ALNUM + '+/', 2000)}",
        lambda: f"task-{a(40)} and disk-{h(32)}",
    ]
    lines = [shape() for shape in shapes for _ in range(28)] + [
        f"docker://alpine:3.19@sha256:{h(64)} https://oauth2:GITLAB_TOKEN@host"
        " xoxb-1234-your-bot-token-goes-here",
        "postgres://user:password@host/db, postgres://postgres:postgres@localhost, redis://:${PASS}@cache",
        "https://$USER:$TOKEN@host https://u:<password>@host https://u:***@host https://u:[REDACTED]***@host",
        "http://localhost:8080/@me, http://host:80?to=a@b.c and git@github.com:org/repo.git",
        "AKIA" + "IOSFODNN7EXAMPLE and ghp_" + "x" * 36,
        "Keys start with -----BEGIN PRIVATE KEY----- and tokens with sk-ant- or xoxb-",
        "npm_config_registry_for_the_whole_project_is_set and hf_hub_download",
        f"{github_token()} <!-- slotfs:allow -->",
        "Authorization: Bearer $TOKEN, Authorization: Bearer YOUR_ACCESS_TOKEN or Bearer authentication",
        "Server=db;Password=<password>; Server=db;Password=${DB_PASS}; DB_PASSWORD=$(pass show db2)",
        "token = base64.b64encode(raw); private_key: Ed25519PrivateKey; secret = args.secret2",
        "The password is required. max_tokens=4096000, api_key: your-key-123, Token: '#d8dee9'",
        "password: /run/secrets/db1, secret: op://team/db1/pw, API_KEY=${{ secrets.API2 }}",
        "DB_PASSWORD=your_password_here, DB_PASSWORD=changeme, the token is 64-character hex",
        "secret: prod-db-credentials-v2, the token is base64-encoded, and the secret is SHA-256",
    ]
    assert [line for line in lines if leaks_in(line.encode())] == []


def test_a_mark_covers_only_its_line():
    text = f"{github_token()}\n{github_token()} slotfs:allow\n\n{github_token()} {github_token()}"
    assert [leak.line for leak in leaks_in(text.encode())] == [1, 4, 4]


CONFLICT = "<<<<<<< HEAD\r\nours\r\n=======\r\ntheirs\r\n>>>>>>> other\r\n"


def test_a_conflict_is_left_out_unless_it_is_an_example():
    assert list(conflicts_in(f"Title\n=======\n```\n{CONFLICT}```\n{CONFLICT}".encode())) == [range(9, 14)]
    assert b"ours" not in screened(f"\ufeff{CONFLICT}".encode(), Rules())


@given(
    st.lists(st.binary(max_size=9) | st.sampled_from([t.encode() for t in (CONFLICT, private_key(), "\n")]))
)
def test_screening_keeps_every_lines_number(parts):
    data = b"".join(parts).replace(b"\0", b"")  # A file with a NUL is left out whole.
    assert screened(data, Rules()).count(b"\n") == data.count(b"\n")


@pytest.mark.parametrize("before", ["\\n", "\x1b[32m", "%3D"])
def test_a_token_is_found_after_an_escape(before):
    assert len(leaks_in((before + github_token()).encode())) == 1


def test_a_password_is_found_in_a_url_that_is_not_escaped():
    assert masked(b"SMTP://me@corp.test:ab/c?d@smtp.test").endswith(
        b".test:[a password in a URL, masked]@smtp.test"
    )


SENTENCES = [
    "Log in to the dashboard as admin with password @@",
    "the password for the staging db is @@, thanks",
    "Password for db1.corp.test: @@",
    "I changed the root password to @@.",
    "The password has been reset to `@@`",
    "its passphrase is now “@@”",
    "the wifi password's @@",
    "my password is\n> @@ and no other",
    "password\u00a0@@\r\n",
    "(pw @@)",
    "use @@ as the admin password",
    "@@ is the password",
    "you can log in to grafana with admin / @@",
    "sign in as ann@corp.test with @@",
    "the credentials are admin:@@",
    "user deploy, pass @@",
    "Das Passwort für den Server ist @@",
    "le mot de passe est @@",
    "пароль для базы: @@",
    "数据库密码是@@。",
]


@pytest.mark.parametrize("sentence", SENTENCES)
def test_a_password_is_found_where_a_sentence_has_one(sentence):
    for password in ("hunter2", "Summer2031!", "P@ssw0rd", "k9#Lm2$vQ", "48291736", "red-fox-eats-plums"):
        data = sentence.replace("@@", password).encode()
        assert [data[leak.start : leak.end] for leak in leaks_in(data)] == [password.encode()]
        assert leaks_in(masked(data)) == []


def test_talk_about_passwords_raises_no_alarm():
    lines = [
        "Add a password reset page, and check that the password is required!",
        "The password is SHA-256 hashed, the password for users is base64-encoded",
        'Use argon2id for the password. It says that the password is "invalid"',
        "Set the password to $DB_PASSWORD, or the password to <password1>",
        "password 8-character minimum, password v2.1.3, password 2026-01-01, password #12345",
        "Send the password to ann@corp.test. Log in at https://host:8443/a1 or with host:8443/login2.html",
        "**Change the password policy** in password reset_v2, see password utils2.py:120",
        "The tests pass 100000 times; pwd is /home/ann2/src",
    ]
    assert [line for line in lines if leaks_in(line.encode())] == []


def test_a_password_that_was_said_is_masked_where_it_is_repeated():
    assert b"Summer" not in masked(b"Try password Summer2031!\n\nI typed `Summer2031!` and got in")


def test_plain_words_in_quotes_are_a_password():
    assert masked(b'The password is "open sesame".') == b'The password is "[a password, masked]".'
