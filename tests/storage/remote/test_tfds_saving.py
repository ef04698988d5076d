"""A TFDS folder is saved to object storage, and is the model for another there."""

import pytest

from tests.tfds.recorded import REAL
from tfrecord import tfds


def test_a_folder_is_saved_once_and_leaves_no_other_objects(s3, folder, options):
    like = REAL / "shapes"
    ds, given = tfds.load(like, "test"), {"storage_options": options}
    for target in (f"{folder}/shapes/1.0.0/", f"{folder}/shapes/2.0.0"):
        tfds.save(target, {"train": ds}, like=like, **given)
        like = target
    with pytest.raises(FileExistsError):
        tfds.save(like, {"other": ds}, **given)
    assert tfds.info(f"{folder}/shapes", **given).class_names == tfds.info(REAL / "shapes").class_names
    assert tfds.load(like, "all", **given).column("image").tolist() == ds.column("image").tolist()
    names = ["dataset_info.json", "features.json", "label.labels.txt", "shapes-train.tfrecord-00000-of-00001"]
    assert sorted(path.rpartition("/")[2] for path in s3.find(folder)) == sorted(2 * names)
