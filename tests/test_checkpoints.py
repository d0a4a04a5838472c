import os
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import damaged

from pixelfleet import UsageError
from pixelfleet.learner import checkpoints
from pixelfleet.learner.checkpoints import Checkpoint, Checkpoints, Progress
from pixelfleet.replay_service.episodes import Episode

SAVED = Checkpoint(Progress(episodes=[Episode()], round=7), {"weight": torch.arange(6.0).view(2, 3)}, {6: b"policy"})


def save(folder):
    Checkpoints(folder).save(SAVED)
    return folder / "000000007.safetensors"


@given(data=st.data())
@settings(max_examples=300)
def test_a_damaged_file_is_never_read_as_another_checkpoint(data):
    with tempfile.TemporaryDirectory() as folder:
        path = save(Path(folder))
        # The library writes metadata in no fixed order, so the damage is drawn without looking at the file.
        whole = path.read_bytes()
        noise = data.draw(damaged(bytes(len(whole))))
        path.write_bytes(bytes(a ^ b for a, b in zip(noise, whole + bytes(len(noise)), strict=False)))

        found = Checkpoints(Path(folder)).newest()

    if found:  # The damage was to white space.
        assert (found.progress, found.policies) == (SAVED.progress, SAVED.policies)
        torch.testing.assert_close(found.agent, SAVED.agent, rtol=0, atol=0)


@pytest.mark.parametrize(("old", "new"), [(b"F32", b"I32"), (b"[2,3]", b"[3,2]"), (b'"format":"1"', b'"format":"3"')])
def test_damage_that_leaves_a_valid_header_is_noticed(old, new, tmp_path):
    path = save(tmp_path)
    assert Checkpoints(tmp_path).newest().progress == SAVED.progress

    path.write_bytes(path.read_bytes().replace(old, new))

    assert Checkpoints(tmp_path).newest() is None


@pytest.mark.parametrize("header_bytes", [None, 2**62, 2**34])
def test_a_file_that_is_or_claims_to_be_huge_is_refused_unread(header_bytes, tmp_path):
    path = save(tmp_path)
    if header_bytes:
        path.write_bytes(header_bytes.to_bytes(8, "little") + path.read_bytes()[8:])
    os.truncate(path, 2**40)

    assert Checkpoints(tmp_path).newest() is None


def test_a_newer_format_is_refused_and_left_alone(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT", 2)
        path = save(tmp_path)

    with pytest.raises(UsageError, match="format version 2"):
        Checkpoints(tmp_path).newest()
    assert path.exists()
