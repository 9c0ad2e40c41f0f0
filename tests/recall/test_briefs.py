"""What a prompt is told of earlier conversations."""

import contextlib
from functools import partial

import pytest

from fsmount.recall import briefing
from fsmount.recall.briefs import Briefer
from fsmount.recall.index import Index, IndexLost
from fsmount.vfs.observers.contents import NoteEntry
from tests.recall.pages import write_page

BUG = "Invoices differ from the ledger by a cent: round_amount gets half cents wrong. Fix it."
ASKED = "User: Our invoices differ from the ledger by a cent. Is round_amount wrong for half cents?"
PROPOSAL = "Agent: I'd switch round_amount to banker's rounding for half cents."
EDIT = "- Edit: `/work/pay/rounding.py`"
OTHERS = ["avatar upload", "login throttle", "search paging", "mail templates", "dark theme", "cron overlap"]


class Project:
    def __init__(self, folder):
        self.folder, self.write = folder, partial(write_page, folder)
        for subject in OTHERS:
            self.write(subject, f"User: Look at the {subject}", f"Agent: The {subject} has a guard.")

    def ask(self, prompt=BUG, conversation="own", is_later=False):
        with contextlib.closing(Index(None, str(self.folder))) as index:
            with contextlib.suppress(IndexLost):  # A new one says that it is empty.
                index.titles()
            index.update([NoteEntry(page.name, 1) for page in sorted(self.folder.iterdir())])
            briefs = Briefer(index, bytes, conversation).briefs(prompt, is_later=is_later)
        render = partial(briefing.render, "conversations", ["spike"])
        return render(briefing.fitted(briefs, render, 1400))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def settle(project, **options):
    return project.write(
        "Invoice rounding",
        ASKED,
        PROPOSAL,
        "User: No, the ledger always truncates half cents towards zero.",
        "Agent: Let me open round_amount and the ledger.",
        EDIT,
        "Agent: round_amount now uses ROUND_HALF_DOWN, so ties go towards zero. All 41 tests pass. Pushed.",
        "User: commit this",
        "- Bash: `git commit -m 'round_amount follows the ledger'`",
        "Agent: Committed as 4f1c09a.",
        **options,
    )


def test_the_correction_and_the_outcome_come_with_a_pointer(project):
    page, text = settle(project, branch="spike"), project.ask()
    assert f"A conversation, {page[:10]}, on branch spike (not merged): conversations/{page}:" in text
    assert "> # Invoice rounding\n" in text
    assert "> No, the ledger always truncates half cents towards zero.\n" in text
    assert "> round_amount now uses ROUND_HALF_DOWN, so ties go towards zero.\n" in text
    assert "It changed `rounding.py`." in text


@pytest.mark.parametrize("words", ["banker", "Our invoices", "Let me", "git commit", "41 tests", "4f1c09a"])
def test_no_proposal_echo_narration_call_or_passing_state_is_quoted(project, words):
    settle(project)
    assert words not in project.ask()


@pytest.mark.parametrize(
    "ending",
    [
        [PROPOSAL],
        ["Agent (plan): Switch round_amount to banker's rounding for half cents.", "User (refusal): "],
        ["Agent (subagent): round_amount needs banker's rounding for half cents, as the ledger has."],
        [EDIT, "Agent: round_amount now has banker's rounding for half cents", "- Cut off"],
    ],
)
def test_what_was_never_settled_gets_only_a_pointer(project, ending):
    page, text = project.write("Invoice rounding", ASKED, *ending), project.ask()
    assert page in text
    assert "banker" not in text


def test_an_approved_plan_is_quoted_and_a_refused_one_is_not(project):
    project.write(
        "Invoice rounding",
        ASKED,
        "Agent (plan): Switch round_amount to banker's rounding for half cents.",
        "User (refusal): The auditors forbid that",
        "Agent (plan): Make round_amount truncate half cents, and backfill December.",
        "User (approval): ",
    )
    text = project.ask()
    assert "Approved plan (agent, " in text
    assert "backfill December" in text
    assert "> The auditors forbid that" in text
    assert "banker" not in text


def test_an_answer_comes_with_its_question(project):
    project.write("Invoice rounding", ASKED, "Agent (question): Which way do ties go?", "User (answer): Down")
    lines = [line for line in project.ask().splitlines() if line.startswith("> ")]
    assert lines[1:] == ["> Which way do ties go?", "> Down"]


def test_work_that_the_user_objected_to_comes_with_the_objection(project):
    done = "Agent: round_amount now has banker's rounding for half cents."
    project.write("Invoice rounding", ASKED, EDIT, done, "User: No, revert that")
    text = project.ask()
    assert text.index("banker") < text.index("> No, revert that")


def test_a_later_ruling_in_other_words_comes_last_and_is_marked(project):
    settle(project, days_ago=30)
    project.write(
        "Audit finding",
        "User: The auditors object to ROUND_HALF_DOWN in round_amount: ties must not go towards zero.",
        EDIT,
        "Agent: round_amount uses ROUND_HALF_UP in place of ROUND_HALF_DOWN, so ties go away from zero.",
    )
    earlier, _, later = project.ask().partition("A later conversation")
    assert "# Invoice rounding" in earlier
    assert "ROUND_HALF_UP" in later


@pytest.mark.parametrize(
    "prompt",
    [
        "yes, go ahead",
        "Can you fix it?",
        "Our onboarding wizard should collect a company logo, a postal address, a timezone and a language, "
        "then greet the owner by mail, explain where invoices live, offer a guided tour, import contacts "
        "from a spreadsheet, and cost not a cent during the trial.",
    ],
)
def test_a_go_ahead_and_a_prompt_that_only_shares_words_get_nothing(project, prompt):
    settle(project)
    assert project.ask(prompt) == ""


def test_a_question_about_the_past_is_answered_also_late_in_a_conversation(project):
    settle(project)
    assert project.ask("and the ledger too", is_later=True) == ""
    text = project.ask("What did we decide about half cents?", is_later=True)
    assert "truncates half cents towards zero" in text
    assert "banker" not in text


def test_a_conversation_is_not_told_of_itself(project):
    settle(project, conversation="abcdefgh-1")
    assert project.ask(conversation="abcdefgh-1") == ""
    assert project.ask(conversation="abcdefgh-2") != ""


@pytest.mark.parametrize(
    ("said", "prompt"),
    [
        ("Die Rechnungen weichen beim Runden vom Hauptbuch ab", "Rechnungen im Hauptbuch richtig runden"),
        ("Счета для бухгалтерии расходятся при округлении", "Почини округление счетов для бухгалтерии"),
        ("发票金额和总账的舍入不一致", "修复发票和总账的舍入问题"),
    ],
)
def test_another_language_gets_its_pointer(project, said, prompt):
    page = project.write("Earlier", f"User: {said}", "Agent: OK")
    assert page in project.ask(prompt)


def test_the_matter_is_found_deep_in_a_long_conversation(project):
    filler = [f"{who}: Step {n} {'is dull. ' * 80}" for n in range(300) for who in ("User", "Agent")]
    done = "Agent: round_amount now truncates half cents, as the ledger does."
    page = project.write("Chores", *filler, ASKED, EDIT, done, *filler)
    line = int(project.ask().partition(f"{page}:")[2].split()[0])
    assert (project.folder / page).read_text().split("\n")[line - 1].endswith("as the ledger does.")


@pytest.mark.parametrize("name", ["self.round_amount", "pay.round_amount()", "round_amount.py"])
def test_a_name_is_found_inside_a_longer_one(project, name):
    done = f"Agent: `{name}` now truncates, since the auditors have asked for that."
    project.write("Chores", "User: Do what the mail says", EDIT, done)
    assert "now truncates" in project.ask("Make round_amount faster, the auditors are waiting")


def test_a_quoted_command_counts_though_its_words_are_everyday(project):
    done = "Agent: `shop list` hides archived orders now, unless it is given --all."
    project.write("Chores", "User: `shop list` is too long", "- Edit: `/work/cli/list.py`", done)
    assert "hides archived orders" in project.ask("Add a column to `shop list`")


def test_later_work_on_the_same_files_goes_with_an_outcome(project):
    done = (
        "Agent: round_amount now truncates half cents on invoices, so they no longer differ from the ledger."
    )
    undone = "Agent: Refunds are exempt from that: their half cents are carried over."
    project.write("Invoice rounding", ASKED, EDIT, done, "User: And refunds?", EDIT, undone)
    outcome, _, later = project.ask().partition("Later outcome")
    assert "now truncates" in outcome
    assert "Refunds are exempt" in later


def test_a_pointer_leads_to_the_line_of_the_matter(project):
    page = project.write("Chores", "User: Tidy the imports", "Agent: They are sorted.", ASKED, PROPOSAL)
    line = int(project.ask().partition(f"{page}:")[2].split()[0])
    assert "Our invoices differ" in (project.folder / page).read_text().split("\n")[line + 1]


def test_two_words_in_common_are_not_a_matter(project):
    done = "Agent: A failover no longer replaces the database instance."
    project.write("Failover", "User: Terraform wants to replace the instance", EDIT, done)
    assert project.ask("Set up a staging instance and document how to replace its certificate") == ""


@pytest.mark.parametrize(
    ("said", "prompt"),
    [
        ("Kannst du bitte das Logo tauschen? Das ist mir zu dunkel.", "ja, mach das bitte"),
        ("Kannst du bitte das Logo tauschen? Das ist mir zu dunkel.", "Kannst du bitte das Modul prüfen?"),
        ("¿Puedes añadir una página para que cambie la clave?", "¿Puedes borrar una tabla para que quepa?"),
        ("Пожалуйста, сделай так, чтобы поиск не падал", "да, сделай так, пожалуйста"),
    ],
)
def test_common_words_of_another_language_are_no_subject(project, said, prompt):
    project.write("Earlier", f"User: {said}", EDIT, f"Agent: {said}")
    assert project.ask(prompt) == ""


def test_a_no_in_another_language_is_a_correction(project):
    project.write(
        "Lager",
        "User: Der Abgleich mit dem Lager verliert führende Nullen der Artikelnummer.",
        "Agent: Ich würde die Artikelnummer als Ganzzahl speichern.",
        "User: Nein, das bleiben Zeichenketten, denn 007 und 7 sind verschieden.",
    )
    text = project.ask("Beim Abgleich mit dem Lager fehlen Nullen der Artikelnummer. Kannst du das prüfen?")
    assert "> Nein, das bleiben Zeichenketten" in text
    assert "Ganzzahl" not in text
