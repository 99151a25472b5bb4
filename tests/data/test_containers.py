"""Parquet and NumPy files."""

import json
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from instantforget.errors import DataError
from instantforget.images import Preprocessing
from tests.data.support import (
    CLASSES,
    LABELS,
    PATHS,
    PIXELS,
    assert_is_the_set,
    contents,
    encoded,
    opened,
    write,
)

FILES = [encoded(pixels) for pixels in PIXELS]
NAMES = [CLASSES[label] for label in LABELS]


def hugging_face(classes, labels, files=FILES):
    features = {"img": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": classes}}
    columns = {"img": [{"bytes": file, "path": None} for file in files], "label": labels}
    return pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})


@pytest.fixture
def parquet(tmp_path):
    def parquet(table, **options):
        pq.write_table(table, write(tmp_path, PATHS) / "set.parquet", row_group_size=2)
        return opened(tmp_path / "set.parquet", **options)

    return parquet


@pytest.mark.parametrize(
    "table",
    [
        hugging_face(["cat", "dog", "sea_lion"], [0, 0, 1, 1, 2, 2]),
        pa.table({"filename": ["x.png"] * 6, "jpeg": FILES, "Label": pa.array(NAMES).dictionary_encode()}),
        pa.table({"path": PATHS, "target": LABELS}),
    ],
)
def test_parquet(table, parquet):
    assert_is_the_set(parquet(table))


def test_a_files_own_classes_name_a_nameless_models(parquet):
    images = parquet(hugging_face(CLASSES, LABELS), class_names=None)
    assert_is_the_set(images)
    assert images.class_names == CLASSES
    with pytest.raises(DataError, match="--class-names"):
        parquet(hugging_face(CLASSES, LABELS), class_names=None, num_classes=10)


def test_a_folder_of_shards(tmp_path):
    table = hugging_face(CLASSES, LABELS)
    for number, shard in enumerate([table[:4], table[4:]]):
        pq.write_table(shard, tmp_path / f"test-{number}.parquet")
    assert_is_the_set(opened(tmp_path))
    pq.write_table(table, tmp_path / "train-0.parquet")
    with pytest.raises(DataError, match="splits test, train"):
        opened(tmp_path)


def test_empty_cells_in_parquet(parquet):
    _, labels, skipped = contents(parquet(hugging_face(CLASSES, [0, -1, None, 1], [*FILES[:3], None])))
    assert (labels, skipped) == ([0, -1, -1], [("row 3", "the row holds no image")])


def test_one_large_row_group_is_streamed(tmp_path):
    random = np.random.default_rng(0)
    table = pa.table({"image": [random.bytes(10_000) for _ in range(4000)]})
    pq.write_table(table, tmp_path / "set.parquet", write_batch_size=64)
    del table
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in opened(tmp_path / "set.parquet").read(range(4000))]
    assert len(held) == 4000
    assert max(held) < 10_000_000  # of 40 MB


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "arrays",
    [
        {"images": PIXELS, "labels": LABELS},
        {"X": PIXELS.transpose(0, 3, 1, 2) / 255, "y": np.array(LABELS, float)[:, None]},
        {"arr_0": np.asfortranarray(PIXELS), "arr_1": np.eye(3)[LABELS]},
        {"x_test": PIXELS, "y_test": NAMES},
        {"data": PIXELS, "targets": [0, 0, 1, 1, 2, 2], "class_names": sorted(CLASSES)},
    ],
)
def test_npz(save, arrays, tmp_path):
    save(tmp_path / "set.npz", **arrays)
    assert_is_the_set(opened(tmp_path / "set.npz"))


def test_an_npz_of_several_splits_needs_a_choice(tmp_path):
    np.savez(tmp_path / "set.npz", x_train=PIXELS[:2], y_train=[0, 0], x_test=PIXELS, y_test=LABELS)
    with pytest.raises(DataError, match=r"set.npz:x_test"):
        opened(tmp_path / "set.npz")
    assert_is_the_set(opened(f"{tmp_path}/set.npz:x_test"))


def test_an_npz_is_streamed(tmp_path):
    np.savez_compressed(tmp_path / "set.npz", images=np.zeros((3000, 64, 64, 3), np.uint8))
    tracemalloc.start()
    count = sum(1 for _ in opened(tmp_path / "set.npz").read(range(0, 3000, 2)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1500
    assert peak < 3_000_000  # of 37 MB


def test_point_clouds_in_every_container(tmp_path):
    clouds = np.random.default_rng(0).normal(size=(5, 16, 3)).astype(np.float32)
    np.save(tmp_path / "set.npy", clouds)
    np.savez(tmp_path / "set.npz", points=clouds)
    pq.write_table(pa.table({"points": clouds.tolist()}), tmp_path / "set.parquet")
    (tmp_path / "files").mkdir()
    for index, cloud in enumerate(clouds):
        np.save(tmp_path / f"files/{index}.npy", cloud)
    for name in "set.npy", "set.npz", "set.parquet", "files":
        inputs, *_ = contents(opened(tmp_path / name), preprocessing=Preprocessing(shape=(16, 3)))
        np.testing.assert_array_equal(inputs, clouds)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"images": PIXELS, "labels": LABELS[:5]}, "6 images in images, but labels"),
        ({"images": PIXELS, "labels": np.array(NAMES, object)}, "never loaded"),
        ({"images": np.array([print], object)}, "not numbers"),
        ({"images": PIXELS.astype(float)}, "ambiguous"),
    ],
)
def test_a_bad_npz_names_the_cause(arrays, cause, tmp_path):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(DataError, match=cause):
        contents(opened(tmp_path / "set.npz"))


@pytest.mark.parametrize("name", ["set.npz", "set.npy", "set.parquet"])
@pytest.mark.parametrize("kept", [0, 200])
def test_a_truncated_container_is_an_error(name, kept, tmp_path):
    np.savez(tmp_path / "set.npz", images=PIXELS)
    np.save(tmp_path / "set.npy", PIXELS)
    pq.write_table(hugging_face(CLASSES, LABELS), tmp_path / "set.parquet")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept])
    with pytest.raises(DataError, match=name):
        contents(opened(tmp_path / name))
