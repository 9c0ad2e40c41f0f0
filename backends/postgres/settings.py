"""The server settings that slotfs needs, whatever the defaults of the server, the database or the role.

A transaction pooler lends one session to many applications in turn. So each transaction makes its own
settings, which end with it.
"""

# Waiting for notifications is not being idle. This one outlasts a transaction, so it is only for a session
# that is ours alone. Servers before 14 lack the setting.
NO_IDLE_TIMEOUT = """SELECT set_config('idle_session_timeout', '0', false)
    WHERE current_setting('idle_session_timeout', true) <> '0'"""


def begin(isolation: str = "READ COMMITTED", idle_seconds: int = 30) -> list[str]:
    """Statements that begin a transaction whose commit is on the server's disk.

    The server ends it after `idle_seconds` of silence, so that a frozen machine does not keep the others
    waiting. The pool gives up before the other two limits, which only clear away abandoned queries. A lease
    lasts as long as its file is open, so it must have no `transaction_timeout`, which is new in 17.
    """
    limits = f"""SELECT set_config('idle_in_transaction_session_timeout', '{idle_seconds}s', true),
    set_config('statement_timeout', '5min', true), set_config('lock_timeout', '90s', true),
    (SELECT set_config('transaction_timeout', '0', true)
        WHERE current_setting('transaction_timeout', true) <> '0'),
    (SELECT set_config('synchronous_commit', 'on', true)
        WHERE current_setting('synchronous_commit') = 'off')"""
    return [f"BEGIN ISOLATION LEVEL {isolation}", limits]
