from collections import Counter
from pathlib import Path

import pytest
from writers import picture, put

from striate.components.data.dataset import read_examples
from striate.components.data.formats.place import Place
from striate.components.tasks.instances.data import InstancesReader
from striate.configs.errors import InputError
from striate.configs.schema import Data

ROW = "0 0.5 0.5 0.5 0.5"


def write(root, folders, row=ROW, count=4):
    for folder in folders:
        for number in range(count):
            put(root / f"images/{folder}/{number}.png", picture([number, *folder.encode()]))
            if row:
                put(root / f"labels/{folder}/{number}.txt", row)


def splits(path):
    return Counter((Path(example.path).parent.name, example.split) for example in InstancesReader().read(Place(path)))


def labels(path):
    place = Place(path)
    examples = InstancesReader().read(place)
    InstancesReader().label(examples, Data(), place.log)
    return {(one["label"], *one["box"], one["segmentation"]) for x in examples for one in x.target["objects"]}


@pytest.mark.parametrize("named", ["data.yaml", "."])
def test_lists_of_folders_are_obeyed_and_nothing_else_is_read(tmp_path, named):
    write(tmp_path, ["a", "b", "c", "d", "rejected"])
    put(tmp_path / "data.yaml", "train:\n  - images/a\n  - images\\b\nval: [images/c]\ntest: images/d\nnames: [ear]")
    assert splits(tmp_path / named) == {("a", "train"): 4, ("b", "train"): 4, ("c", "val"): 4, ("d", "test"): 4}


def test_list_files_choose_single_images(tmp_path):
    write(tmp_path, ["all"], count=6)
    put(tmp_path / "first.txt", "./images/all/0.png\r\n./images/all/1.png\r\n")
    put(tmp_path / "lists/second.txt", "/content/set/images/all/2.png\n")
    put(tmp_path / "data.yaml", "train: first.txt\nval: lists/second.txt\nnames: [ear]")
    found = {Path(example.path).name: example.split for example in InstancesReader().read(Place(tmp_path))}
    assert found == {"0.png": "train", "1.png": "train", "2.png": "val"}


@pytest.mark.parametrize(("config", "path"), [("cfg/parts.yaml", "{}/sets/v2"), ("sets/data.yaml", "./v2")])
def test_path_leads_to_the_data_wherever_the_file_lies(tmp_path, config, path):
    for version in ("v1", "v2"):
        write(tmp_path / "sets" / version, ["train", "val"])
    put(tmp_path / config, f"path: {path.format(tmp_path)}\ntrain: images/train\nval: images/val\nnames: [dent]")
    assert [Path(example.path).parts[-4] for example in InstancesReader().read(Place(tmp_path / config))] == ["v2"] * 8


def test_a_listed_folder_without_labels_is_background(tmp_path):
    write(tmp_path, ["train/foxes", "val/foxes"])
    write(tmp_path, ["train/empty"], row=None)
    put(tmp_path / "data.yaml", "train: images/train\nval: images/val\nnames: [fox]")
    found = Counter(
        (Path(x.path).parent.name, x.split, len(x.target["objects"])) for x in InstancesReader().read(Place(tmp_path))
    )
    assert found == {("foxes", "train", 1): 4, ("empty", "train", 0): 4, ("foxes", "val", 1): 4}


@pytest.mark.parametrize(("points", "values"), [(4, 3), (4, 2), (17, 3)])
def test_keypoints_are_not_outlines(tmp_path, points, values):
    write(tmp_path, ["train"], ROW + (" 0.4 0.6" + " 2" * (values - 2)) * points)
    put(tmp_path / "data.yaml", f"train: images/train\nkpt_shape: [{points}, {values}]\nnames: [plate]")
    assert labels(tmp_path) == {("plate", 16, 12, 48, 36, None)}
    (tmp_path / "data.yaml").unlink()
    if values == 3:
        with pytest.raises(InputError, match="kpt_shape"):
            labels(tmp_path)


def test_each_export_keeps_its_own_names(tmp_path):
    for folder, names in (("may", "[cat, dog]"), ("june", "[dog, cat]")):
        write(tmp_path / "yaml" / folder, ["train"])
        put(tmp_path / "yaml" / folder / "data.yaml", f"train: images/train\nnames: {names}")
        write(tmp_path / "text", [folder])
        put(tmp_path / "text/labels" / folder / "classes.txt", names.strip("[]").replace(", ", "\n"))
    for root in ("yaml", "text"):
        found = {
            ("may" in Path(x.path).parts, x.target["objects"][0]["label"])
            for x in InstancesReader().read(Place(tmp_path / root))
        }
        assert found == {(True, "cat"), (False, "dog")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: images/train\nnames:\n  0:\n  1: dog", "class 0, which has no name"),
        ("train: images/train\nnames: ['#N/A']", "malformed"),
        ("train: images/train\nnc: 3\nnames: [cat, dog]", "nc: 3, but 2 names"),
        ("train: [images/train, images/gone]\nnames: [cat]", "lists images/gone under train"),
    ],
)
def test_a_faulty_config_is_refused(tmp_path, text, message):
    write(tmp_path, ["train"])
    with pytest.raises(InputError, match=message):
        labels(put(tmp_path / "data.yaml", text))


def test_validating_on_the_training_images_draws_a_split_instead(tmp_path, ingested):
    write(tmp_path, ["all"], count=12)
    data = ingested(put(tmp_path / "data.yaml", "train: images/all\nval: images/all\nnames: [cat]"), "instances")
    assert len(list(read_examples(data))) == 12 and data.result.examples["train"] > 6
    assert [finding.kind for finding in data.result.findings] == ["same_split"]


def test_a_folder_of_photos_may_be_named_like_masks(tmp_path):
    for folder in ("caps", "face_masks"):
        for number in range(3):
            put(tmp_path / f"{folder}/{number}.png", picture(number)), put(tmp_path / f"{folder}/{number}.txt", ROW)
    assert splits(tmp_path) == {("caps", None): 3, ("face_masks", None): 3}
