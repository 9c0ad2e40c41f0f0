"""Preparing a program's folder of notes, which the daemon does in threads."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fsmount.programs.known import PROGRAMS
from fsmount.programs.transcripts import Search


def test_two_conversations_that_start_at_once_both_find_it(tmp_path, monkeypatch):
    def locate():
        with Search({"HOME": str(tmp_path)}) as search:
            return PROGRAMS["gemini"].auto_memory.locate("/work/shop", search, True)

    def overtaken(*names, **folders):
        monkeypatch.undo()
        with ThreadPoolExecutor() as threads:
            threads.submit(locate).result()
        os.rename(*names, **folders)

    monkeypatch.setattr(os, "rename", overtaken)
    assert Path(locate().path).with_name(".project_root").read_text() == "/work/shop"
