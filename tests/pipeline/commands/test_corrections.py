"""Seeing what was read, and correcting it without touching the data."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import writers
from nights import command
from PIL import Image
from pycocotools.coco import COCO
from writers import Item, picture, put

from striate.components.data.dataset import read_examples
from striate.configs.errors import InputError


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(30):
        put(f"data/{('cat', 'dog', 'kitten')[number % 3]}/patient{number // 3}_{number}.png", picture(number))
    return tmp_path / "data"


def checked(*settings, recipe="classify"):
    return command("check", recipe, "data.path=data", *settings, "--no-embeddings", "--json")


def rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def labels(data):
    return {Path(example.path).name: example.target for example in read_examples(data)}


@pytest.mark.parametrize(
    "text",
    [
        "path,action,label\ncat/patient0_0.png,exclude,\ncat/patient1_3.png,relabel,dog\ndog/patient0_1.png,,cat\n",
        "\ufeffsep=;\r\nPath ;Label;ACTION\r\n;;\r\ncat\\patient0_0.png;;Exclude \r\nPATIENT1_3.png; dog;Relabel\r\n",
        "action\tpath\tlabel\nexclude\tdata/cat/patient0_0.png\nrelabel\t./cat/patient1_3.png\tdog",
    ],
)
def test_corrections_exclude_and_relabel_however_they_are_saved(data, ingested, text):
    expected = labels(ingested(data)) | {"patient1_3.png": "dog"}
    del expected["patient0_0.png"]
    corrected = ingested(data, corrections=put(data.parent / "fixes.csv", text))
    assert (labels(corrected), corrected.result.findings) == (expected, [])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("cat/patient0_0.png,remove", "line 2 has the action 'remove'"),
        ("cat/patient0_0.png,relabel,#N/A", "line 2 relabels .* no label"),
        ("cat/patient0_0.png,exclude\ncat/patient0_0.png,accept", "line 2 and .*line 3 disagree"),
    ],
)
def test_a_faulty_correction_is_refused_by_its_line(data, ingested, row, message):
    with pytest.raises(InputError, match=message):
        ingested(data, corrections=put(data.parent / "fixes.csv", f"path,action,label\n{row}"))


def test_the_draft_does_nothing_until_it_is_filled_in_and_is_then_never_replaced(data):
    shutil.copy("data/cat/patient0_0.png", "data/dog/=twin.png")
    first = checked()
    draft = Path(first["corrections"])
    assert [row["path"] for row in rows(draft)] == ["cat/patient0_0.png", "dog/=twin.png"]
    assert checked(f"data.corrections={draft}")["findings"] == first["findings"]
    for action, images in (("accept", 31), ("exclude", 30)):
        put(draft, text := f"path,action\ndog/=twin.png,{action}\n")
        answered = checked(f"data.corrections={draft}")
        assert (answered["findings"], sum(answered["examples"].values())) == ([], images)
    assert checked()["corrections"] != str(draft) and draft.read_text() == text


def test_classes_are_merged_and_ignored_and_a_slip_is_refused(data):
    assert sum(checked("data.rename.kitten=cat")["class_counts"]["cat"].values()) == 20
    ignored = checked("data.rename={kitten: ignore, dog: hound}")
    assert (ignored["classes"], sum(ignored["examples"].values())) == (["cat", "hound"], 20)
    assert "Did you mean kitten?" in checked("data.rename.kiten=cat")["findings"][0]["message"]


def test_a_group_stays_in_one_split_by_pattern_or_by_folder(data, ingested):
    patients = {
        (Path(x.path).name.split("_")[0], x.split) for x in read_examples(ingested(data, group_by=r"patient\d+"))
    }
    assert len(patients) == 10
    for tile in range(8):
        items = [Item("x", str(n), [("roof", [1, 1, 9, 9])], 10 * tile + n) for n in range(4)]
        for name, _ in writers.masks(data.parent / f"tiles/tile{tile}", items).items():
            for path in (Path(name), Path(name.replace("/images/", "/masks/"))):
                path.rename(path.parent.parent / path.name)
    tiles = read_examples(ingested(data.parent / "tiles", "semantic", group_by="folder"))
    assert len({(Path(example.path).parts[-3], example.split) for example in tiles}) == 8
    with pytest.raises(InputError, match="does not match"):
        ingested(data, group_by="video")


def test_check_writes_the_data_as_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    items = [
        Item(("train", "val", "test")[n % 3], str(n // 3), [("=ab"[n % 2], [n % 9, 4, 30, 20])], n) for n in range(60)
    ]
    written = writers.labelme(tmp_path / "data", items)
    result = checked("--out", "seen", recipe="segment")
    assert (result["layout"], result["class_counts"]["a"]) == ("labelme", {"train": 10, "val": 10, "test": 10})
    table, coco = {row["path"]: row for row in rows("seen/examples.csv")}, COCO("seen/annotations.json")
    assert {path: row["split"] for path, row in table.items()} == {path: item.split for path, item in written.items()}
    assert {row["labels"] for row in table.values()} == {"'=;background", "a;background"}
    for annotation in coco.anns.values():
        ((name, (left, *_)),) = written[coco.imgs[annotation["image_id"]]["file_name"]].objects
        assert (coco.cats[annotation["category_id"]]["name"], annotation["bbox"]) == (name, [left, 4, 30 - left, 16])
    samples = {path: row["sample"] for path, row in table.items() if row["sample"]}
    assert len(samples) == len(list(Path("seen/images").iterdir())) == 50
    for path, sample in samples.items():
        assert np.array_equal(Image.open(f"seen/images/{sample}"), Image.open(path))
        assert result["classes"][np.asarray(Image.open(f"seen/masks/{sample}"))[10, 20]] == written[path].objects[0][0]
    assert checked("--out", "seen", recipe="segment").code == 0
    put("seen/images/mine.png", picture(0))
    for out in ("seen", "data", "data/train"):
        assert checked("--out", out, recipe="segment").code == 2
    assert checked("--out", "data/seen", recipe="segment")["examples"] == checked(recipe="segment")["examples"]


def test_a_bad_setting_gives_json_too(data):
    outcome = checked("data.pth=x")
    assert (outcome.code, outcome["findings"][0]["kind"]) == (2, "error")
    assert json.loads(outcome.printed).keys() == json.loads(checked().printed).keys()
