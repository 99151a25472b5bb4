import json

import pytest

from instantforget.errors import DataError
from tests.data.support import CLASSES, LABELS, PATHS, assert_is_the_set, contents, opened, write


def rows(pattern):
    return "".join(
        pattern.format(path=path, windows=path.replace("/", "\\"), name=CLASSES[label], index=label, row=row)
        for row, (path, label) in enumerate(zip(PATHS, LABELS, strict=True))
    )


PLAIN = "path,label\n" + rows("{path},{name}\n")
FORMS = {
    "plain.csv": PLAIN,
    "indices.csv": "path,label\n" + rows("{path},{index}\n"),
    "floats.csv": "path,label\n" + rows("{path},{index}.0\n"),
    "savetxt.csv": "path,label\n" + rows("{path},{index}.000e+00\n"),
    "excel.csv": "\ufeffLabel;File Name\r\n;\r\n" + rows("{name};{windows}\r\n\r\n") + ";\r\n",
    "hint.CSV": "sep=;\npath;label\n" + rows("{path};{name}\n"),
    "old-mac.csv": PLAIN.replace("\n", "\r"),
    "titled.csv": "Our pets, 2026\n\n" + PLAIN,
    "quoted.csv": '"PATH", "CLASS"\n' + rows('"{path}", "{name} "\n'),
    "pandas.csv": ",image_path,split,label\n" + rows("{row},./{path},test,{index}\n"),
    "notes.csv": "path;label;note\n" + rows('{path};{name};"one, two,\nthree, four"\n'),
    "own-names.csv": "photo,species\n" + rows("{path},{name}\n"),
    "trailing.csv": "path,label,,\n" + rows("{path},{name},,\n"),
    "headless.csv": rows("{path},{name}\n"),
    "headless-label-first.csv": rows("{name};{path}\n"),
    "tabs.tsv": "file\tclass\n" + rows("{path}\t{name}\n"),
    "lines.jsonl": "\ufeff" + rows('{{"File_Name": "{path}", "label": "{name}"}}\r\n\n'),
    "indices.jsonl": rows('{{"image": "{path}", "label": {index}}}\n'),
}


@pytest.fixture
def listed(tmp_path):
    def listed(text, name="list.csv", **options):
        (write(tmp_path, PATHS) / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return opened(tmp_path / name, **options)

    return listed


@pytest.mark.parametrize("name", FORMS)
def test_every_way_of_saving_a_list(name, listed):
    assert_is_the_set(listed(FORMS[name], name))


@pytest.mark.parametrize(
    "text", ["path\n" + rows("{path}\n"), rows("{path}\n"), "path,label\n" + rows("{path},\n")]
)
def test_a_list_without_labels(text, listed):
    assert_is_the_set(listed(text), [-1] * 6)


def test_imagenets_list_with_spaces(listed):
    assert listed("cat/0.png 2\ndog/2.png 0\n", "val.txt").labels.tolist() == [2, 0]


def test_a_folder_with_a_metadata_file_uses_it(listed, tmp_path):
    listed("file_name,label\n" + rows("{path},dog\n"), "metadata.csv")
    assert_is_the_set(opened(tmp_path), [0] * 6)


def test_absolute_paths(tmp_path):
    lines = [json.dumps({"path": str(tmp_path / "pets" / path)}) for path in PATHS]
    write(tmp_path / "pets", PATHS)
    (tmp_path / "list.jsonl").write_text("\n".join(lines))
    assert_is_the_set(opened(tmp_path / "list.jsonl"), [-1] * 6)


def test_a_missing_file_is_named(listed):
    *_, skipped = contents(listed(PLAIN.replace("\n", "\nfirst,cat\n", 1) + "cat/gone.png,cat\n"))
    assert [item.name for item in skipped] == ["first", "cat/gone.png"]


def test_missing_values_among_indices_are_unlabelled(listed):
    assert listed("cat/0.png,2\ncat/1.png,NA\n").labels.tolist() == [2, -1]


def test_accents_match_however_they_are_composed(listed, tmp_path):
    write(tmp_path, ["caf\u00e9.png", "the\u0301.png"])
    _, labels, skipped = contents(listed("cafe\u0301.png,cat\nth\u00e9.png,dog\n"))
    assert (labels, skipped) == ([2, 0], [])


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        (PLAIN.encode("utf-16"), "a.csv", "UTF-8"),
        ("", "a.csv", "no row names an image"),
        ("id,label\n17,cat\n", "a.csv", "no row names an image"),
        ("path,label\nelsewhere/a.png,cat\n", "a.csv", "relative to the list's folder"),
        (PLAIN + "cat/0.png,cat,dog\n", "a.csv", "line 8 has more cells"),
        (PLAIN + ",cat\n", "a.csv", "line 8 has no path"),
        (PLAIN.replace(",dog", ',"dog', 1), "a.csv", "never closed"),
        ("path,a,b\ncat/0.png,1,2\n", "a.csv", "which column holds the labels"),
        ("path,label,Label\ncat/0.png,1,2\n", "a.csv", "two columns"),
        ("path,label\ncat/0.png,3\n", "a.csv", "out of range"),
        (FORMS["indices.csv"] + "cat/0.png,#REF!\n", "a.csv", "indices, except '#REF!'"),
        (PLAIN + "cat/0.png,cta\n", "a.csv", "no class called 'cta'"),
        ('{"path": "cat/0.png"}\n{"path"', "a.jsonl", "line 2 is not JSON"),
        ('{"label": 1}', "a.jsonl", 'line 1 has no "path"'),
        ('{"path": "cat/0.png", "label": ["cat", "dog"]}', "a.jsonl", "one class an image"),
    ],
)
def test_a_doubtful_list_names_the_cause(text, name, cause, listed):
    with pytest.raises(DataError, match=cause):
        listed(text, name)
