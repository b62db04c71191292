"""A passing fault is never remembered, and a cached step never outlasts what it was made from."""

import errno
import shutil

import pytest
import writers
from nights import command, night, write
from writers import Item, put

from striate.components.data import images
from striate.pipeline.store import user_code

PETS = {"cat": 0, "dog": 1}


@pytest.mark.parametrize("reads", [0, 1, 2], ids=["hashing", "decoding", "in Beam"])
def test_a_file_that_cannot_be_read_for_now_is_exit_1_and_tried_again(stand_in, monkeypatch, capsys, reads):
    write("data", PETS, 20)
    opened, allowed = images.opened, iter(range(reads))

    def guarded(path, mode):
        if path.endswith("cat/0-3.png") and next(allowed, None) is None:
            raise PermissionError(errno.EACCES, "Permission denied")
        return opened(path, mode)

    with monkeypatch.context() as patched:
        patched.setattr(images, "opened", guarded)
        assert night(1.0).code == 1
    assert "cat/0-3.png cannot be read: Permission denied" in capsys.readouterr().err
    again = night(1.0)
    assert (again.code, again["findings"], sum(again["examples"].values())) == (0, [], 40)


@pytest.mark.parametrize(
    ("layout", "named", "late"),
    [
        (writers.coco, "annotations/instances_train.json", "images/train/3.png"),
        (writers.yolo, "data.yaml", "images/train/3.png"),
        (writers.yolo, "data.yaml", "labels/train/3.txt"),
    ],
)
def test_a_file_that_is_restored_beside_the_annotations_is_read(tmp_path, monkeypatch, layout, named, late):
    monkeypatch.chdir(tmp_path)
    layout(tmp_path / "data", [Item("train", str(n), [("van", [1, 1, 30, 30])], n) for n in range(12)])

    def vans():
        result = command("check", "instances", f"data.path=data/{named}", "--no-embeddings", "--json")
        return sum(result["class_counts"]["van"].values())

    shutil.move(f"data/{late}", "away")
    assert vans() == 11
    shutil.move("away", f"data/{late}")
    assert vans() == 12
    put("data/nightly.log", "done")
    assert command("run", "instances", f"data.path=data/{named}", "--until", "ingest", "--json")["steps"][0]["cached"]


def test_another_models_champion_is_followed_and_ones_own_is_not(stand_in):
    write("data", PETS, 200)

    def trains(weights):
        return not night(0.8, f"model.weights={weights}")["steps"][3]["cached"]

    night(0.7, "name=parent")
    assert [trains("parent@champion") for _ in range(2)] == [True, False]
    assert night(1.0, "name=parent")["status"] == "promoted"
    assert [trains("parent@champion") for _ in range(2)] == [True, False]
    assert [trains("pets@champion") for _ in range(2)] == [True, False]


def test_a_backbone_that_is_edited_within_one_process_is_imported_again(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    put(tmp_path / "edited_net.py", "import edited_width\nWIDTH = edited_width.WIDTH")
    for width in (16, 32):  # the same size, and most likely the same second
        put(tmp_path / "edited_width.py", f"WIDTH = {width}")
        user_code.hashes("model.backbone", "edited_net:build")
        assert width == __import__("edited_net").WIDTH


@pytest.mark.slow
def test_the_weights_that_a_backbone_loads_are_part_of_its_key(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NET_BIAS", str(tmp_path / "bias"))
    source = """
import os, keras
def build():
    network = keras.Sequential([keras.Input((None, None, 3)), keras.layers.Conv2D(1, 1)])
    network.weights[1].assign([float(open(os.environ["NET_BIAS"]).read())])
    return network
"""
    put(tmp_path / "loading_net.py", source)
    digests = []
    for bias in "121":
        put(tmp_path / "bias", bias)
        digests.append(user_code.initial_weights("loading_net:build"))
    assert digests[0] == digests[2] != digests[1]
