"""What cannot be read is not taken for absent."""

import errno
import os

import pytest

from backends.anchor import failure
from fsmount.fuse import recovery
from fsmount.history.recorder import VersionRecorder
from fsmount.sharing import local_copies
from policy.fingerprints import fingerprints_of
from policy.redacting import Secret


def recorder_of(layer):
    return next(one for one in layer.notes.slot.observers if isinstance(one, VersionRecorder))


async def test_a_memory_whose_folder_is_away_has_no_file_recorded_as_deleted(layer):
    await layer.write(layer.owner, "note", b"kept")
    layer.folder.rename(layer.folder.with_name("away"))
    layer.resources.store.anchor.forget()
    with pytest.raises(FileNotFoundError):
        await recorder_of(layer).observe("note")
    assert [action for _, action, _ in await layer.versions()] == ["create"]


async def test_an_open_file_keeps_its_name_if_a_takeover_cannot_look_it_up(layer, monkeypatch):
    async def stat(path):
        raise failure(errno.EMFILE)

    async with layer.opened(layer.owner, "note", os.O_WRONLY) as handle:
        with monkeypatch.context() as patch:
            patch.setattr(layer.notes.slot.backend, "stat", stat)
            with pytest.raises(OSError, match="Too many open files"):
                await recovery._reopen(handle.node, layer.owner, handle.saved(), handle.file, False, None)
        assert handle.node.present


def test_a_teammates_redaction_is_tried_again_if_a_folder_could_not_be_listed(layer, monkeypatch):
    def scandir(path, real=os.scandir):
        if path == str(layer.folder):
            raise failure(errno.EMFILE)
        return real(path)

    def redact():
        marks = fingerprints_of(Secret(b"open sesame"), b"salt")
        local_copies.redact(
            layer.resources.store, layer.notes.slot.spec, marks, lambda: None, lambda *_: None
        )

    (layer.folder / "old.md").write_text("Say open sesame\n")
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        with pytest.raises(OSError, match="Too many open files"):
            redact()
    redact()
    assert (layer.folder / "old.md").read_text() == "Say [REDACTED]\n"
