"""What the user chooses in Codex during a run, such as a model or trust in a folder.

Codex saves it to the profile in use, which ends with the run, so we keep it in a file of ours. A choice holds
until the user edits that setting in config.toml. To see that, the file also has what each choice replaced.
"""

import os
import tempfile
from functools import reduce
from pathlib import Path
from typing import Any

from policy.errors import UsageError

Config = dict[str, Any]

_REPLACED = "slotfs_replaced"


def standing_choices(saved: str, base: Config) -> Config:
    """Those in the file `saved` that the user's config, `base`, has not overruled since."""
    choices = _read_own(saved)
    replaced, now = _flat(choices.pop(_REPLACED, {})), _flat(base)
    return _nested({key: value for key, value in _flat(choices).items() if now.get(key) == replaced.get(key)})


def keep_choices(given: Config, profile: str, saved: str, base: Config) -> None:
    """Save what has changed in the file `profile` since it held `given`."""
    import tomli_w

    before, now = _flat(given), _flat(base)
    new = {key: value for key, value in _flat(_read_own(profile)).items() if value != before.get(key)}
    choices = _flat(standing_choices(saved, base)) | new
    content = _nested(choices | {(_REPLACED, *key): now[key] for key in choices if key in now})
    if content != _read_own(saved):
        with tempfile.NamedTemporaryFile(dir=os.path.dirname(saved), delete=False) as draft:
            tomli_w.dump(content, draft)
        os.replace(draft.name, saved)


def merged(below: Config, above: Config) -> Config:
    both = (
        key for key, value in above.items() if isinstance(value, dict) and isinstance(below.get(key), dict)
    )
    return below | above | {key: merged(below[key], above[key]) for key in both}


def read_config(file: str) -> Config:
    import tomllib

    try:
        return tomllib.loads(Path(file).read_text("utf-8-sig"))
    except ValueError as error:
        raise UsageError(f"{file} is not valid TOML: {error}. Mend it.") from None


def _read_own(file: str) -> Config:
    """Empty if there is none. A run can write these files, so a link is not followed."""
    return read_config(file) if os.path.isfile(file) and not os.path.islink(file) else {}


def _flat(value: object, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], object]:
    """Each setting, by the keys that lead to it."""
    if not isinstance(value, dict):
        return {path: value}
    return {key: leaf for name in value for key, leaf in _flat(value[name], (*path, name)).items()}


def _nested(settings: dict[tuple[str, ...], Any]) -> Config:
    tables = (reduce(lambda inner, key: {key: inner}, path[::-1], value) for path, value in settings.items())
    return reduce(merged, tables, {})
