"""Made-up credentials. They are built at run time, so that no scanner takes the repository for a leak."""

import random
import string

_chance = random.Random(0)
ALNUM, HEX, UPPER = (
    string.ascii_letters + string.digits,
    "0123456789abcdef",
    string.ascii_uppercase + "234567",
)


def made_of(letters, length):
    return "".join(_chance.choices(letters, k=length))


def github_token():
    return "gh" + "p_" + made_of(ALNUM, 36)


def private_key(label="OPENSSH "):
    body = "\n".join([*(made_of(ALNUM + "+/", 64) for _ in range(6)), "AAAA=="])
    return f"-----BEGIN {label}PRIVATE" + f" KEY-----\n{body}\n-----END {label}PRIVATE KEY-----"
