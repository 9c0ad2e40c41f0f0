import os


def contents(slot, path):
    """Of a file's versions, oldest first, as someone who browses `.slot/history` finds them."""
    folder = slot / ".slot/history" / path
    versions = [entry for entry in folder.iterdir() if entry.is_file()] if folder.exists() else []
    return [
        entry.read_bytes() for entry in sorted(versions, key=lambda entry: int(entry.name.split("_")[1][1:]))
    ]


def all_contents(slot, folder=""):
    found = set()
    for top, _, names in os.walk(slot / ".slot/history" / folder):
        for name in names:
            with open(f"{top}/{name}", "rb") as file:
                found.add(file.read())
    return found


def snapshot(folder):
    """All that is below `folder`, for comparing."""
    return {
        str(path.relative_to(folder)): (
            os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None,
            path.lstat().st_mode,
        )
        for path in folder.rglob("*")
    }
