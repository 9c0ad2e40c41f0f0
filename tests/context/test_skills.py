import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsmount.context.skills import candidates, catalogue, choose_skill
from fsmount.context.slot_context import SlotContext
from fsmount.notes.front_matter import title_of
from policy.errors import UsageError
from policy.slots import Rules

DESCRIBED = b"---\ndescription: Does it\n---\n"


def found_in(files):
    files = {f"skills/{path}": data for path, data in files.items()}
    return catalogue("missions/m", {path: files[path] for path in candidates(files)}, Rules())


def context_with(files):
    found = found_in(files)
    context = SlotContext("memory", "missions/m", "mission", "", False, 0)
    return context._replace(skills=found.listed, manual_skills=found.manual, warnings=found.faults)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("front", "meant"),
    [
        ("description: Bakes bread: rye and spelt", "Bakes bread: rye and spelt"),
        ("argument-hint: [file] [line\ndescription: Bakes", "Bakes"),
        ("description:\xa0Bakes\xa0bread\nname: x", "Bakes bread"),
        ("description:Bakes", "Bakes"),
        ("Description : Bakes", "Bakes"),
        ("description: Fixes #12 in C# and #general # by Ann\n# old", "Fixes #12 in C# and #general"),
        ("description: [Beta] bakes {bread}", "[Beta] bakes {bread}"),
        ("description: **Bakes** bread", "**Bakes** bread"),
        ("description: `bake` it", "`bake` it"),
        ("description: Bakes\n\tbread\nand buns\nname: x", "Bakes bread and buns"),
        ("description:\n  Use when: hungry\n  - or bored\nname: x", "Use when: hungry - or bored"),
        ("tools: [a\ndescription: >-\n  Bakes:\n  # bread\n\n  well\nname: x", "Bakes: # bread well"),
        ("description: |\n\tBakes\n\tbread", "Bakes bread"),
        ("description: > Bakes bread", "Bakes bread"),
        ("description: 'It''s for bread' # why", "It's for bread"),
        ("description: 'It's for bread'", "It's for bread"),
        ('description: "Say "bake" in C:\\Users"', 'Say "bake" in C:\\Users'),
        ('description: "Bake" is the word', '"Bake" is the word'),
        ('description: "Bakes', "Bakes"),
        ('description: "Bakes\nExample: rye"', "Bakes Example: rye"),
        ('"description": "Bakes \\ud83c\\udf5e"', "Bakes \U0001f35e"),
        ('{"name": "x", "description": "Bakes"}', "Bakes"),
        ("  name: x\n  description: パンを焼く", "パンを焼く"),
        ("metadata:\n  description: Not this\ndescription: Bakes", "Bakes"),
        ("name: x\ndescription:", "Overview"),
    ],
)
def test_a_description_is_as_its_author_meant_it(front, meant, line_end):
    text = f"---\n{front}\n---\n# Overview\n".replace("\n", line_end)
    assert found_in({"x/SKILL.md": text.encode()}).listed[0].description == title_of(text) == meant


@pytest.mark.parametrize(
    "text",
    [
        "\n \n---\ndescription: Bakes\n---\n# No",
        "\ufeff---\xa0\ndescription: Bakes\n--- ",
        "<!-- generated\n-->\n---\ndescription: Bakes\n---",
        "---\ndescription: Bakes\n\n# Never closed",
        "---\nx: " + "y" * 20_000 + "\ndescription: Bakes\n---\n",
        "<!-- licence -->\n\n# Bakes",
    ],
    ids=range(6),
)
def test_front_matter_is_found(text):
    assert found_in({"x.md": text.encode()}).listed[0].description == "Bakes"


def test_a_description_has_1024_characters():
    found = found_in({f"{n}.md": f"---\ndescription: {'語' * n}\n---".encode() for n in (1024, 1025)})
    assert [skill.description for skill in found.listed] == ["語" * 1024, "語" * 1024 + "…"]


@given(st.lists(st.sampled_from([*"\n\n :'\"|>&*[{#\\\t\x1b\0x", "---\n", "description:"])).map("".join))
def test_any_front_matter_gives_one_safe_line_or_a_fault(front):
    found = found_in({"x.md": f"---\ndescription:{front}".encode()})
    assert found.faults or found.listed[0].description.replace("\t", "").isprintable()


def test_which_files_are_skills():
    paths = "a.MD b/skill.md b/reference/r.md b/sub/SKILL.md c/d/e/Skill.MD c/flat.md changelog.md"
    others = "README.md readme.zh-CN.md c/Readme.md LICENSE.md a/PROPOSED_EDITS.md run.py"
    found = found_in(dict.fromkeys(f"{paths} {others}".split(), DESCRIBED) | {"c/loose.md": b"# Loose"})
    assert [skill.name for skill in found.listed] == ["a", "b", "changelog", "e", "flat", "sub"]
    assert (found.notes, found.faults) == (("skills/c/loose.md",), ())


def test_a_skill_is_chosen_by_any_name_that_is_clear():
    paths = ["x/soup/SKILL.md", "y/soup/SKILL.md", "x/Cafe\u0301/SKILL.md", "jam.md", "x/jam/SKILL.md"]
    contexts = [context_with(dict.fromkeys(paths, DESCRIBED))]
    for name, path in {"y/soup": paths[1], "caf\xe9": paths[2], "jam": paths[3], "x/jam": paths[4]}.items():
        assert choose_skill(name, contexts)[1].path == f"skills/{path}"
    with pytest.raises(UsageError, match="x/soup, y/soup"):
        choose_skill("soup", contexts)


@pytest.mark.parametrize(("value", "listed"), [("true", 0), ('"True"', 0), ("yes # why", 0), ("false", 1)])
def test_disable_model_invocation(value, listed):
    context = context_with(
        {"x.md": f"---\ndescription: a: b\ndisable-model-invocation: {value}\n---".encode()}
    )
    assert (len(context.skills), len(context.manual_skills)) == (listed, 1 - listed)


def test_a_skill_that_cannot_be_read_is_named():
    context = context_with({"wide/SKILL.md": DESCRIBED.decode().encode("utf-16"), "blank.md": b"---\n---\n"})
    assert [skill.name for skill in context.skills] == ["blank"]
    assert [warning.kind for warning in context.warnings] == ["skill", "encoding"]
    with pytest.raises(UsageError, match="not UTF-8"):
        choose_skill("wide", [context])
