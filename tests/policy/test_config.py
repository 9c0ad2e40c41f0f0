import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.kinds import SOURCES
from policy.callers import Run
from policy.config.build import build_config
from policy.config.starter import STARTER_CONFIG
from policy.errors import ConfigError
from policy.slots import Rules

A = 'memory "a" { description = "x" }\n'
P = 'packet "p" { path = "p" }\n'


def build(text, **others):
    return build_config({"main.hcl": text, **others}, lambda file, name: f"text of {name}", SOURCES)


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ('memory "a" {}', 1, "Add description"),
        ('memory "a" {\n description = " "\n}', 2, "Add description"),
        ('memory "a" {\n description = "x"\n path = "p"\n}', 3, "backend block"),
        *(
            (f'memory "a" {{\n description = "x"\n {key} = 1\n}}', 3, f"`{key}`")
            for key in ("label", "editable", "type", "z")
        ),
        ('mission "m" {\n memory {\n  description = "x"\n  path = "p"\n }\n}', 4, "backend block"),
        *(
            (f'\nmemory "{name}" {{ description = "x" }}', 2, "the name")
            for name in ("", ".a", "a/b", "a\\\\b", "a..b", "a\\tb")
        ),
        ('mission "../m" {}', 1, "starts with a dot"),
        *(
            (f'memory "{name}" {{ description = "x" }}', 1, "reserved")
            for name in ("memory", "scratchpad", "CONTEXT.md")
        ),
        (A + 'mission "a" {}', 1, "also a mission"),
        (A + A, 2, "first at main.hcl:1"),
        ('mission "m" {}\nmission "m" {}', 2, "twice"),
        ('mission "m" {\n memory { description = "x" }\n memory { description = "y" }\n}', 3, "second"),
        (
            A + 'mission "m" {\n memories = [memories.foo]\n}',
            3,
            'no memory `foo`. Declare memory "foo", or name another. There are: a',
        ),
        ('mission "m" { memories = [memories.foo] }', 1, "There are: none"),
        ('shared_folder "x" {}', 1, 'memory "x" { description = "..." }'),
        ('mission "m" {\n folders = []\n}', 2, "memories = "),
        ('mission "m" {\n folder {}\n}', 2, 'memory { description = "..." }'),
        ('mission "m" {\n run_folder {}\n}', 2, "scratchpad = true"),
        ('mission "m" {\n scratchpad = true\n scratchpad {}\n}', 3, "scratchpad = true"),
        ('mission "m" {\n scratchpad = "true"\n}', 2, "scratchpad = true"),
        ("policy {\n warn_att = 1\n}", 2, "Did you mean `warn_at`?"),
        ("polcy {}", 1, "Write `policy`"),
        ('policy { warn_at = "big" }', 1, '"8KiB"'),
        ('policy { sweep_every = "0s" }', 1, "above zero"),
        ('policy { warn = "*.md" }', 1, "a list"),
        (A + 'policy "shared/b" {}', 2, "shared/a"),
        (A + 'policy "shared/a" { scratch_quota = 1 }', 2, "does not apply"),
        (A + 'backend "shared/a" { type = "s3" }', 2, '"directory"'),
        (A + 'backend "shared/a" {\n type = "directory"\n pth = "x"\n}', 4, "`path`"),
        ('\n\nmemory "a" { description = “x” }', 3, "not valid HCL"),
        ('\nmemory "a" {\n', 2, "not valid HCL"),
        ('memory "a" {\n description "x"\n}', 3, "a missing `=`"),
        ('packet "p" {}', 1, "Add path"),
        ('packet "p" {\n path = "/etc"\n}', 2, "absolute"),
        ('packet "p" {\n path = "p"\n editable = true\n}', 3, "`editable`"),
        ('packet "a/b" { path = "p" }', 1, "the name"),
        ('packet "memory" { path = "p" }', 1, "reserved"),
        (P + P, 2, "twice"),
        (P + 'mission "m" {\n task "t" {\n  packets = [packets.q]\n }\n}', 4, "no packet `q`"),
        (P + 'memory "packet.p" { description = "x" }', 2, "also a packet's"),
    ],
)
def test_refusals_name_file_line_and_remedy(text, line, said):
    with pytest.raises(ConfigError) as caught:
        build(text)
    assert str(caught.value).startswith(f"main.hcl:{line}: ")
    assert said in str(caught.value)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('"for ${vars.team}"', "for ops"),
        ('"for ${vars.secret}"', "for ${vars.secret}"),
        ("vars.team", "ops"),
        ('"a \\"b\\"\\n$${c} 記憶"', 'a "b"\n${c} 記憶'),
        ("<<-EOT\r\n    one ${vars.team}\r\n      two\r\n    EOT", "one ops\n  two"),
        ('load("x.md")', "text of x.md"),
        (
            '<<E\n${ load("${vars.team}.md") }, $${load("a")} ${inputs.x}\nE',
            'text of ops.md, ${load("a")} ${inputs.x}',
        ),
        ("<<E\na \n ${~ vars.team ~} b ${\nvars.team\n} ${ ? } ${\nE", "aopsb ops ${ ? } ${"),
    ],
)
def test_descriptions(written, meant):
    variables = 'variable "team" { default = "ops" }\nvariable "secret" { secret = true }'
    config = build(f'memory "a" {{\r\n description = {written}\r\n}}', later=variables)
    assert config.memories["shared/a"].description == meant


@pytest.mark.parametrize(
    "text",
    [
        'a = "${~ x ~}"',
        'a = "${ x ~}"',
        'a = "${\n x\n}"',
        'a = "${x # why\n}"',
        'a = "%{ if\n x }y%{ endif }"',
        'agent /* why */ "a" {}',
        'agent "a" /* why */ "b" {}',
        "a = /* why */ 1",
        "a = memories.café",
        "a = <<_E\nx\n_E",
        "a = [\n x\n .y\n]",
    ],
)
def test_valid_hcl_that_the_parser_lacks_is_named_as_our_limit(text):
    with pytest.raises(ConfigError, match=r"main.hcl:\d: .*limit of slotfs") as caught:
        build(text)
    assert "not valid" not in str(caught.value)


def test_a_mission_has_its_own_packets_and_those_of_its_tasks():
    others = 'packet "q" { path = "q" }\npacket "r" { path = "r" }\n'
    config = build(
        P + others + 'mission "m" {\n packets = ["p"]\n task "t" { packets = [packets.q, packets.p] }\n}'
    )
    assert config.mission("m").packets == ("packets/p", "packets/q")


def test_a_labelled_policy_refines_the_defaults():
    config = build(
        A + 'mission "m" { scratchpad = true }\npolicy {\n warn_at = "1KiB"\n read_only = true\n}\n'
        'policy "shared/a" { history_keep = "1h30m" }\npolicy "scratchpads/m" { scratch_quota = "1MB" }'
    )
    assert config.memories["shared/a"].rules == Rules(warn_at=1024, read_only=True, history_keep=5400)
    assert config.scratchpad(Run("m", "r")).rules == Rules(warn_at=1024, scratch_quota=1_000_000)


def test_the_starters_comments_show_the_real_defaults():
    commented = STARTER_CONFIG[STARTER_CONFIG.index("# policy {") : STARTER_CONFIG.index("# Rules for")]
    assert build(commented.replace("# ", "")).defaults == build(STARTER_CONFIG).defaults == Rules()


PIECES = [
    *(
        "memory",
        "mission",
        "policy",
        "backend",
        "variable",
        "description",
        "memories",
        "default",
        "type",
        "warn",
    ),
    *(
        '"a"',
        '""',
        '"${vars.a}"',
        '"${',
        "vars.a",
        "memories.a",
        "load(",
        "load()",
        "<<E\n",
        "\nE\n",
        "null",
        "-1",
        "1e999",
    ),
    *' = = {{}}[](),.\n\n\0"\\',
]


@given(
    st.lists(
        st.tuples(st.integers(0, len(STARTER_CONFIG)), st.integers(0, 12), st.sampled_from(PIECES)),
        max_size=4,
    )
)
def test_any_damage_gives_a_config_or_a_config_error(edits):
    text = "".join(
        line.removeprefix("# ")
        for line in STARTER_CONFIG.splitlines(True)
        if "=" in line or line.rstrip().endswith(("{", "}"))
    )
    for at, length, piece in edits:
        at %= len(text)
        text = text[:at] + piece + text[at + length :]
    try:
        outcome = build(text).defaults.warn_at > 0
    except ConfigError as error:
        outcome = str(error).startswith("main.hcl:")
    assert outcome
