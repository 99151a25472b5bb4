"""Class names as users keep them, and labels among names that are numbers."""

import numpy as np
import pytest
from PIL import Image
from torch import nn

from instantforget import load_classifier
from instantforget.errors import DataError, ModelError
from instantforget_calibration.data import open_dataset
from instantforget_calibration.data.class_names import read_class_names

AS_IMAGE_FOLDER_SORTS = sorted(map(str, range(12)))


def labels_of(cells, names, folder):
    Image.fromarray(np.zeros((4, 4), np.uint8)).save(folder / "a.png")
    (folder / "list.csv").write_text("path,label\n" + "".join(f"a.png,{cell}\n" for cell in cells))
    labels = open_dataset(folder / "list.csv", class_names=names, num_classes=len(names)).labels
    return [None if label < 0 else names[label] for label in labels]


@pytest.mark.parametrize(("odd", "meant"), [("NA", None), ("7.0", "7"), ("07", "7")])
def test_one_odd_label_does_not_turn_names_into_indices(odd, meant, tmp_path):
    assert labels_of(["2", "10", "11", odd], AS_IMAGE_FOLDER_SORTS, tmp_path) == ["2", "10", "11", meant]


def test_numbers_that_are_partly_names_are_indices_only_if_they_are_all_the_indices(tmp_path):
    assert labels_of("012", ["1", "2", "3"], tmp_path) == ["1", "2", "3"]
    with pytest.raises(DataError, match="'0' is not one of them"):
        labels_of("120", ["1", "2", "3", "4"], tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        "zero\none\ntwo\n",
        "\ufeffzero\r\n\r\none \r\ntwo",
        "0,zero\n1,one\n2,two",
        "2;two\n0;zero\n;\n1;one",
        'My classes\nindex,name\n0,"zero"\n1,"one"\n2,"two"',
        "1\tzero\n2\tone\n3\ttwo",
        "0: zero\n1: one\n2: two",
        "0 zero\n1 one\n2 two",
        "one,1\nzero,0\ntwo,2",
        "Class name\nzero\none\ntwo",
        "zero,one,two",
        '"index","name"\n"0","zero"\n"1","one"\n"2","two"',
        "# Exported\n# By us\nindex,name\n0.0,zero\n1.0,one\n2.0,two",
    ],
)
def test_a_file_of_names_as_users_write_it(content, tmp_path):
    (file := tmp_path / "names, final").write_bytes(content.encode())

    assert read_class_names(str(file)) == ["zero", "one", "two"]


@pytest.mark.parametrize(
    "names", [["1 euro", "2 euros", "5 euros"], ["tench, Tinca tinca", "goldfish"], ["3", "1"]]
)
def test_numbers_and_commas_within_names_stay(names, tmp_path):
    (file := tmp_path / "names.txt").write_text("\n".join(names))

    assert read_class_names(str(file)) == names


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("café\nthé".encode("cp1252"), "not UTF-8"),
        ("a\nb".encode("utf-16"), "not UTF-8"),
        ("a\nb".encode("utf-16-le"), "not UTF-8"),
        (b"0,a\n0,b\n2,c", "not once each"),
        (b"index,name,seen\n0,a,yes\n1,b,no", "more than two columns"),
        (None, "No such file"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(content, cause, tmp_path):
    if content:
        (tmp_path / "a,b.txt").write_bytes(content)
    with pytest.raises(DataError, match=cause):
        read_class_names(str(tmp_path / "a,b.txt"))


def test_a_name_that_is_given_twice_is_refused():
    with pytest.raises(ModelError, match="'cat' is given twice"):
        load_classifier(nn.Sequential(nn.Linear(2, 3)), shape=[2], class_names=["cat", "dog", "cat"])
