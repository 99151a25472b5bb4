import threading

import numpy as np
import pytest
import timm

from instantforget.errors import DataError
from instantforget_calibration.data import prepared_batches
from tests.data.support import (
    CLASSES,
    PATHS,
    PIXELS,
    STEPS,
    assert_is_the_set,
    contents,
    encoded,
    opened,
    write,
)


def labels_of(root, folders, **options):
    return opened(write(root, [f"{folder}/a.png" for folder in folders]), **options).labels.tolist()


def test_class_folders_are_matched_by_name(tmp_path):
    images = opened(write(tmp_path, PATHS))
    assert_is_the_set(images)
    assert (images.name(4), images.class_names, images.notes) == ("sea lion/4.png", CLASSES, [])


def test_a_flat_folder_is_unlabelled(tmp_path):
    assert_is_the_set(opened(write(tmp_path, [f"{index}.PNG" for index in range(6)])), [-1] * 6)


def test_an_archives_extra_folder_and_a_link_back_are_harmless(tmp_path):
    write(tmp_path / "pets", PATHS)
    (tmp_path / "pets/cat/loop").symlink_to(tmp_path / "pets")
    assert_is_the_set(opened(tmp_path / "pets"))
    assert_is_the_set(opened(str(tmp_path)))
    assert opened(tmp_path, ignore_labels=True).name(0) == "pets/cat/0.png"


def test_strays_are_passed_over_and_unreadable_images_named(tmp_path):
    strays = [".DS_Store", "cat/._0.png", "cat/Thumbs.db", "notes/readme.txt", "__MACOSX/cat/._0.png"]
    write(tmp_path, strays)
    images = opened(write(tmp_path, PATHS), class_names=None)
    assert sorted(images.passed_over) == sorted([*strays[:4], "__MACOSX/"])
    assert_is_the_set(images, [0, 0, 1, 1, 2, 2])
    (tmp_path / "dog/cut.png").write_bytes(encoded(PIXELS[0])[:60])
    (tmp_path / "dog/phone.heic").write_bytes(b"\0\0\0\x18ftypheic")
    inputs, _, skipped = contents(opened(tmp_path))
    np.testing.assert_array_equal(inputs, PIXELS)
    assert [item.name for item in skipped] == ["dog/cut.png", "dog/phone.heic"]
    assert "cut short" in skipped[0].reason


def test_some_of_the_classes_keep_the_models_numbers(tmp_path):
    assert labels_of(tmp_path, ["Cat", "sea_lion"]) == [2, 1]


def test_some_of_the_classes_are_refused_if_the_model_has_no_names(tmp_path):
    with pytest.raises(DataError, match=r"names 2 classes.*--class-names"):
        labels_of(tmp_path, ["cat", "sea lion"], class_names=None)
    (tmp_path / "dog").mkdir()
    images = opened(tmp_path, class_names=None)
    assert (images.labels.tolist(), images.class_names) == ([0, 2], ("cat", "dog", "sea lion"))


def test_numbered_folders_are_indices_not_sorted_text(tmp_path):
    assert labels_of(tmp_path, ["00007", "10", "2"], class_names=None, num_classes=11) == [7, 10, 2]
    with pytest.raises(DataError, match="'10' is out of range"):
        opened(tmp_path, class_names=None, num_classes=10)


def test_names_that_are_numbers_are_names_first(tmp_path):
    assert labels_of(tmp_path, ["1", "2"], class_names=["1", "2", "3"]) == [0, 1]


def test_imagenet_classes_by_synonym_or_wordnet_id(tmp_path):
    info = timm.data.ImageNetInfo()
    options = {
        "class_names": [info.index_to_description(index) for index in range(1000)],
        "num_classes": 1000,
    }
    assert labels_of(tmp_path, ["English_springer", "n01440764", "n03888257"], **options) == [217, 0, 701]
    with pytest.raises(DataError, match="'crane' fits"):
        labels_of(tmp_path, ["crane"], **options)


def test_an_unknown_class_is_named(tmp_path):
    with pytest.raises(DataError, match=r"no class called 'eel' \(first: eel/a.png\).*--ignore-labels"):
        labels_of(tmp_path, ["cat", "eel"])
    assert opened(tmp_path, ignore_labels=True).labels.tolist() == [-1, -1]


def test_labels_of_another_task_are_set_aside_with_a_note(tmp_path):
    images = opened(write(tmp_path, ["diving/a.png", "racing/a.png"]))
    assert images.labels.tolist() == [-1, -1]
    assert "accuracy is not checked" in images.notes[0]
    # As many classes as the model has: these are more likely its own, under other names.
    with pytest.raises(DataError, match="no class called"):
        labels_of(tmp_path, ["fishing"])


@pytest.mark.parametrize(
    ("files", "target", "cause"),
    [
        (["train/cat/a.png", "val/cat/a.png", "test/cat/a.png"], "", "splits test, train, val"),
        (["labels.csv"], "", "no images.*give that file"),
        ([], "missing", "does not exist"),
        (["pets.zip"], "pets.zip", "Unpack"),
        (["pets.xlsx"], "pets.xlsx", "CSV"),
    ],
)
def test_what_is_no_data_set_is_explained(files, target, cause, tmp_path):
    with pytest.raises(DataError, match=cause):
        opened(write(tmp_path, files) / target, class_names=None)


def test_duplicates_share_a_fingerprint(tmp_path):
    write(tmp_path, ["a.png", "b.png", "c.png"], PIXELS[[0, 1, 0]])
    (tmp_path / "d.bmp").write_bytes(encoded(PIXELS[0], "BMP"))
    for name in "e.png", "f.png":
        (tmp_path / name).touch()
    prints = opened(tmp_path).fingerprints().tolist()
    assert [prints.index(value) for value in prints] == [0, 1, 0, 3, 4, 5]


def test_a_set_with_nothing_readable_is_an_error(tmp_path):
    (tmp_path / "a.png").write_text("<html>")
    with pytest.raises(DataError, match=r"None of the 1 image.*a.png: its format is HTML, not a readable"):
        contents(opened(tmp_path))


def test_decoding_stays_a_bounded_way_ahead_and_stops_with_its_reader():
    class Counting:
        fetched = 0

        def __len__(self):
            return 500

        def __getitem__(self, index):
            self.fetched += 1
            return PIXELS[0]

    images = opened(data := Counting())
    data.fetched = 0
    batches = prepared_batches(images, range(500), STEPS, batch_size=10, skipped=[])
    next(batches)
    threading.Event().wait(0.1)
    batches.close()
    assert 10 <= data.fetched <= 30
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("decode_")]
