"""Closing two ways out that mounts do not cover: typing into the terminal, and abstract sockets."""

import ctypes
import os
import struct

_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
# By machine: each calling convention that it runs, as its audit architecture and its number for ioctl.
_IOCTL = {
    "x86_64": [(0xC000003E, 16), (0xC000003E, 0x40000202), (0x40000003, 54)],
    "aarch64": [(0xC00000B7, 29), (0x40000028, 54)],
}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER, _ARCHITECTURE, _SECOND_ARGUMENT = 0, 4, 24
_ALLOW, _EPERM = 0x7FFF0000, 0x00050001

_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446
_SCOPE_ABSTRACT_SOCKETS = 1
_PR_SET_NO_NEW_PRIVS = 38

_libc = ctypes.CDLL(None, use_errno=True)


def terminal_filter() -> bytes | None:
    """A seccomp program that refuses to fake terminal input, which the user's shell would run afterwards.

    bubblewrap's own answer, a new session, would cost the command its job control and its resize signal.
    None on a machine whose call numbers are not listed here.
    """
    conventions = _IOCTL.get(os.uname().machine)
    if conventions is None:
        return None
    program = [
        (_LOAD, 0, 0, _SECOND_ARGUMENT),
        (_JUMP_IF_EQUAL, 2, 0, _TIOCSTI),
        (_JUMP_IF_EQUAL, 1, 0, _TIOCLINUX),
        (_RETURN, 0, 0, _ALLOW),
    ]
    for architecture, number in conventions:
        program += [
            (_LOAD, 0, 0, _ARCHITECTURE),
            (_JUMP_IF_EQUAL, 0, 3, architecture),
            (_LOAD, 0, 0, _NUMBER),
            (_JUMP_IF_EQUAL, 0, 1, number),
            (_RETURN, 0, 0, _EPERM),
        ]
    return b"".join(struct.pack("HBBI", *step) for step in [*program, (_RETURN, 0, 0, _ALLOW)])


def shut_out_abstract_sockets() -> None:
    """Bar the host's abstract sockets, which a shared network exposes. Needs Landlock and Linux 6.12."""
    attributes = struct.pack("QQQ", 0, 0, _SCOPE_ABSTRACT_SOCKETS)
    ruleset = _libc.syscall(_LANDLOCK_CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0)
    if ruleset >= 0:
        prctl(_PR_SET_NO_NEW_PRIVS, 1)
        _libc.syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0)
        os.close(ruleset)


def prctl(option: int, value: int) -> None:
    _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
