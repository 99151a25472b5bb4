import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from instantforget import Bundle, Predictor
from instantforget.errors import BundleError


@pytest.fixture
def folder(paper_bundle, tmp_path):
    return shutil.copytree(paper_bundle, tmp_path / "bundle")


def test_a_saved_bundle_gives_the_same_answers(demo, tmp_path):
    first = Bundle.load(demo.bundle)
    first.save(tmp_path / "again")
    second = Bundle.load(tmp_path / "again")

    files = demo.clean[:10] + demo.triggered[:10]
    assert Predictor(second, engine="eager").predict(files) == Predictor(first, engine="eager").predict(files)
    assert {"mu", "sigma_inv", "M_n", "tau"} <= load_file(tmp_path / "again/calibration.safetensors").keys()
    weights = load_file(tmp_path / "again/model.safetensors")
    assert all(
        torch.equal(weights[name], value) for name, value in first.classifier.module.state_dict().items()
    )
    assert len({file.stat().st_mode for file in (tmp_path / "again").rglob("*.*")}) == 1


@pytest.mark.parametrize("name", ["model.safetensors", "calibration.safetensors", "manifest.json"])
@pytest.mark.parametrize("damage", ["truncate", "flip", "delete"])
def test_a_damaged_file_is_refused_by_name(folder, name, damage):
    content = (folder / name).read_bytes()
    (folder / name).unlink()
    if damage != "delete":
        middle = len(content) // 2
        flipped = content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]
        (folder / name).write_bytes(content[:middle] if damage == "truncate" else flipped)

    with pytest.raises(BundleError, match=name):
        Bundle.load(folder)


@pytest.mark.parametrize(
    ("field", "value", "cause"), [("fpr", 0.5, "altered"), ("format_version", 99, "version 99")]
)
def test_an_edited_manifest_is_refused(folder, field, value, cause):
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {field: value}))

    with pytest.raises(BundleError, match=cause):
        Bundle.load(folder)


def test_a_failed_write_leaves_the_earlier_bundle_and_nothing_else(demo, folder, monkeypatch):
    earlier = Bundle.load(folder).digest

    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("instantforget.bundle.bundle.save_file", full_disk)
    with pytest.raises(BundleError, match="No space"):
        Bundle.load(demo.bundle).save(folder)

    assert Bundle.load(folder).digest == earlier
    assert list(folder.parent.iterdir()) == [folder]


def test_a_bundle_replaces_a_bundle_but_never_a_user_s_files(demo, folder):
    other = Bundle.load(demo.bundle)
    other.save(folder)
    assert Bundle.load(folder).manifest == other.manifest
    assert list(folder.parent.iterdir()) == [folder]

    (folder / "notes.txt").write_text("mine")
    with pytest.raises(BundleError, match=r"notes\.txt"):
        other.save(folder)
    assert (folder / "notes.txt").read_text() == "mine"


def test_a_stranger_s_manifest_and_the_working_folder_are_not_replaced(demo, tmp_path, monkeypatch):
    bundle = Bundle.load(demo.bundle)
    (tmp_path / "app").mkdir()
    (tmp_path / "app/manifest.json").write_text('{"name": "my web app"}')
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")

    with pytest.raises(BundleError, match="not part of a bundle"):
        bundle.save(tmp_path / "app")
    with pytest.raises(BundleError, match=r"cannot be; use .*bundle"):
        bundle.save(".")


def test_recalibrating_keeps_the_folder_private_and_ignores_a_file_manager_s_litter(demo, folder):
    folder.chmod(0o700)
    (folder / ".DS_Store").touch()

    Bundle.load(demo.bundle).save(folder)

    assert folder.stat().st_mode & 0o777 == 0o700


def test_the_folder_is_never_missing_and_a_killed_writer_s_drafts_are_cleared(demo, folder, monkeypatch):
    for leftover in ".bundle.new", ".bundle.0123abcd.new":
        (folder.parent / leftover).mkdir()
        (folder.parent / leftover / "model.safetensors").touch()
    monkeypatch.setattr(Path, "rename", lambda *_: pytest.fail("two renames leave a gap between them"))

    Bundle.load(demo.bundle).save(folder)

    assert Bundle.load(folder).manifest.method.name == "layered"
    assert list(folder.parent.iterdir()) == [folder]


def test_a_full_disk_is_an_error_that_says_so(demo, folder, full_disk):
    with pytest.raises(BundleError, match="No space left"):
        Bundle.load(demo.bundle).save(full_disk.folder / "bundle")
