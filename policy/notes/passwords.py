"""Passwords as people say them in a sentence. Patterns are RE2, on bytes; a group is the password.

The sentence has to put a word where a password would stand, and that word has to look like one.
"""

import re

KIND = "a password"

_NOUNS = (
    "(?i:pass(?:word|wd|phrase|code)|pass phrase|pwd?|passwort|kennwort|wachtwoord|mot de passe|senha"
    "|contrase(?:ñ|n)a|has(?:ł|l)o|l(?:ö|o)senord)"
)
_OTHER_SCRIPTS = "(?:п|П)ароль|密码|密碼|パスワード|비밀번호"
_LOGINS = "(?i:log(?:ged)? ?(?:in|on)|sign ?in|credentials?|creds|user(?:name)? ?/ ?pass(?:word)?)"
CUE = rf"\b(?:{_NOUNS}|{_LOGINS}|(?i:pass))\b|{_OTHER_SCRIPTS}"
"""Each sentence has one. The patterns are slow, so they are tried only around these."""

_GAP = "(?:[ \t]|\u00a0|\u3000|\r?\n(?:> )?)+"
_NOUN = rf"(?:(?:^|[^\w-]|[a-z]-){_NOUNS}|{_OTHER_SCRIPTS})(?:\*\*)?"
_SOME_WORDS = r"(?: +[^\s.,;:=!?]+(?:[.:][^\s.,;:=!?]+)*){0,7}?"
_WHOSE = rf" +(?i:for|of|on|to|in|at|has|will|should|für|de|del|du|do|para|voor|для|от){_SOME_WORDS}"
_VERB = (
    rf"(?:{_GAP}(?i:is|was|to|be|are|reads|ist|lautet|est|es|é|è|jest|är)|'s|\xe2\x80\x99s)"
    r"(?: (?:now|still|just|always|currently|actually|set|reset|changed|to))*"
)
_SIGN = " *(?::|->|=>|→|\u2013|—|\uff1a|是|为|は|는| - | = )"
_LINK = rf"(?:{_VERB}:?{_GAP}|{_SIGN}(?:\*\*)? *)"
_QUOTED = "(?:[\"'`]|“|\u2018|«|\\*\\*)([!#-&(-_a-~]{6,}?)(?:[\"'`]|”|\u2019|»|\\*\\*)"
# It ends before the punctuation that follows it in the sentence.
_BARE = (
    r"""([!#-&+0-9@-Z^_a-z][!#-&(-\[\]-_a-~]{4,}?[!#-&*+\-/-9=@-Z^_a-z~])[.,;:?)]*(?:[\s"'`\\\x80-\xff]|$)"""
)
_VALUE = f"(?:{_QUOTED}|{_BARE})"
_USER, _LOGIN = r"""["'`]?[\w.@+-]+["'`]?""", rf"\b{_LOGINS}\b"

IN_PROSE = (
    # "with password X", "the password for the database is X"
    rf"{_NOUN}(?:(?:{_WHOSE})?{_LINK}|(?: |\xc2\xa0)+\(?){_VALUE}",
    # "use X as the admin password"
    rf"(?:^|\s){_VALUE} ?(?:is|as|for) (?:the|my|your|our|its|a)(?: \w+){{0,2}} pass(?:word|phrase)\b",
    # "log in to the dashboard with admin / X", "sign in as admin with X"
    rf"{_LOGIN}{_SOME_WORDS}(?::? {_USER} /| as {_USER} (?:with|using)) {_VALUE}",
    # "the credentials are admin:X"
    rf"{_LOGIN}(?:(?:{_WHOSE})?{_LINK}| (?:with|as|using) )[A-Za-z][\w.@-]*[:/]{_VALUE}",
    # "user admin, pass X"
    rf"\b(?i:user(?:name)?|login):? {_USER},? (?:and |with )?(?i:pass)(?:{_LINK}| ){_VALUE}",
)

IN_QUOTES = (
    r"(?:\b(?i:with|and|using)(?: the)? pass(?:word|phrase)"
    rf"|\b(?i:pass(?:word|phrase))(?:{_WHOSE})? is(?: now)?)"
    r""" (?:["']|“|\xe2\x80\x98)([A-Za-z][A-Za-z -]{4,60}[A-Za-z])(?:["']|”|\xe2\x80\x99)(?:\W|$)"""
)
"""Where the sentence leaves no doubt, plain words count too: `the password is "open sesame"`."""

_NO_PASSWORD = re.compile(
    rb"""(?x)
    (?i:(?:hmac|sha|md|aes|rsa|des|pbkdf|pkcs|argon|[bs]crypt|scram|base|utf|iso|rfc|cve|x\.?509|oauth|ntlm
        |ecdsa|ed25519|ipv|tls|ssl|wpa|fido)[\#_-]?(?:v?\d|sha|md\d|\Z))  # An algorithm or a standard.
    | \d+\+?-?[a-z]{3,}(?:-[a-z]+)?\Z | v?\d+(?:[.:/-]\d+)+\w?\Z | \#\d+\Z  # A size, a version, a date.
    | [A-Za-z.]{3,}@[a-z]*\Z | .*\.[a-z]{2,5}(?::\d+)?\Z  # An address or a file.
    | [@&*$][A-Za-z_]+\Z | [A-Za-z_-]+[=:] | [a-z]+\d{0,2}(?:[_/][a-z]+\d{0,2})+\Z  # Code.
    | [A-Za-z]+(?:[!*+]+|[+/][A-Za-z]+)\Z | [a-z]+\d{0,3}-[a-z]+\Z  # Words with a sign.
    | (?i:.*(?:example|dummy|sample|placeholder|-password))
    """
)
_UNLIKE_A_WORD = re.compile(rb"[0-9!@#$%^&*+]|\A[a-z]+(?:-[a-z]+){3,}\Z|[a-z]{20}")


_ABOUT_ONE = re.compile(
    rb"(?i)pass|secret|required|optional|correct\Z|wrong|valid|missing|empty|expired|hidden"
)


def reads_as_password(value: bytes, pattern: str) -> bool:
    """For what the `pattern` has found."""
    is_likely = not _ABOUT_ONE.search(value) if pattern == IN_QUOTES else _UNLIKE_A_WORD.search(value)
    return bool(is_likely) and not _NO_PASSWORD.match(value)
