"""Who holds a file lock. The kernel handles the locks on our mount without asking the daemon."""


def locks_on(device: str) -> list[tuple[int, int]]:
    """The process and the inode of each lock that is held on `device`, as `MAJOR:MINOR`.

    The process is -1 for a lock that belongs to an open file description.
    """
    major, minor = map(int, device.split(":"))
    prefix, held = f"{major:02x}:{minor:02x}:", []
    with open("/proc/locks") as table:
        for fields in map(str.split, table):
            if fields[1] != "->" and fields[5].startswith(prefix):  # Those with an arrow only wait.
                held.append((int(fields[4]), int(fields[5].removeprefix(prefix))))
    return held
