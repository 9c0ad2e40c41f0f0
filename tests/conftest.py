import contextlib
import signal

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support.postgres import Postgres  # noqa: E402
from tests.support.shop import shop  # noqa: E402, F401
from tests.support.site import Site  # noqa: E402
from tests.support.team import Team  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _default_signals():
    """Children inherit ignored and blocked signals, as under nohup, and tests send them some."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) is signal.SIG_IGN:
            # A handler is not inherited, and pytest itself still outlasts its terminal.
            shields = number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
            signal.signal(number, (lambda *_: None) if shields else signal.SIG_DFL)


@pytest.fixture
def unmounted(tmp_path):
    with contextlib.closing(Site(tmp_path)) as site:
        yield site


@pytest.fixture
def site(unmounted):
    return unmounted.mount()


@pytest.fixture(scope="module")
def common(tmp_path_factory):
    """One mount for a whole file of tests that keep out of each other's way."""
    with contextlib.closing(Site(tmp_path_factory.mktemp("common"), seconds=300)) as site:
        yield site.mount()


@pytest.fixture(scope="session")
def postgres():
    with contextlib.closing(Postgres("fsync=off")) as server:
        yield server


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory, postgres):
    """Like `common`, with `shared/notes` in a database and `shared/private` in a repository."""
    with contextlib.closing(Site(tmp_path_factory.mktemp("elsewhere"), seconds=300)) as site:
        site.with_postgres(postgres.url(postgres.new_database()), "shared/notes").sh("git init -q")
        yield site.configure(
            site.backends + 'backend "shared/private" {\n type = "git"\n repo = "~/work"\n}'
        ).mount()


@pytest.fixture
def team(postgres, tmp_path):
    with contextlib.ExitStack() as stack:
        yield (team := Team(postgres, tmp_path, stack))
    # Its files are quicker to delete before they have reached the disk.
    postgres.sql("postgres", f"DROP DATABASE IF EXISTS {team.database} WITH (FORCE)")
