"""CSV files as spreadsheets and other machines leave them, and the images that their rows mean."""

from pathlib import Path

import pytest
from writers import picture, put

from striate.components.data.dataset import read_examples
from striate.configs.errors import InputError


def write(root, names, rows, header="path,label"):
    for number, name in enumerate(names):
        put(root / name, picture(number))
    return put(root / "labels.csv", "\r\n".join([header, *rows]))


def found(data, root):
    examples = [example for example in read_examples(data) if Path(example.path).exists()]
    return {Path(example.path).relative_to(root).as_posix(): example.target for example in examples}


@pytest.mark.parametrize("written", ["{:04}", "{}", "/data/upload/4/0a1b2c3d-{:04}.png", "D:\\old\\{:04}.JPG"])
def test_each_spelling_of_a_name_finds_its_image(tmp_path, ingested, written):
    labels = {f"images/{number:04}.png": ("01", "1.50")[number % 2] for number in range(12)}
    rows = [f"{written.format(number)};{label}" for number, label in enumerate(labels.values())]
    assert found(ingested(write(tmp_path, labels, rows, "\ufeffId;Label")), tmp_path) == labels


@pytest.mark.parametrize("prefix", ["", "/home/someone/shots/"])
def test_a_deleted_image_gives_its_label_to_no_namesake(tmp_path, ingested, prefix):
    labels = {f"{name}/{number}.png": name for name in ("cat", "dog") for number in range(8)}
    rows = [f"{prefix}{path},{label}" for path, label in labels.items() if path != "dog/7.png"]
    data = ingested(write(tmp_path, labels.keys() - {"cat/7.png"}, rows))
    assert found(data, tmp_path) == {path: label for path, label in labels.items() if "7" not in path}
    assert str(tmp_path / "cat/7.png") in {example.path for example in read_examples(data)}


def test_bare_names_may_lie_in_several_folders_but_not_in_two_at_once(tmp_path, ingested):
    labels = {f"part{number // 6}/{number}.png": "ab"[number % 2] for number in range(12)}
    table = write(tmp_path, labels, [f"{Path(path).name},{label}" for path, label in labels.items()])
    assert found(ingested(table), tmp_path) == labels
    put(tmp_path / "part1/0.png", picture(99))
    with pytest.raises(InputError, match=r"'0\.png', which could be .*part.*part"):
        ingested(table)


def test_a_failed_formula_is_no_class(tmp_path, ingested):
    labels = ["a", "b"] * 5 + ["#N/A", "#REF!", "#WERT!", "#1"]
    data = ingested(write(tmp_path, [f"{n}.png" for n in range(14)], [f"{n}.png,{x}" for n, x in enumerate(labels)]))
    assert data.result.labels.classes == ["#1", "a", "b"]
    assert len(data.result.findings[0].files) == 3


def test_lists_of_classes_are_refused_as_multi_label_unless_they_are_named(tmp_path, ingested):
    labels = ["healthy", "rust", "blight", "rust blight", "blight rust"] * 3
    write(tmp_path, [f"{n}.png" for n in range(15)], [f"{n}.png,{x}" for n, x in enumerate(labels)], "image,labels")
    with pytest.raises(InputError, match="multi-label"):
        ingested(tmp_path)
    merged = ingested(tmp_path, rename={"rust blight": "both", "blight rust": "both"})
    assert merged.result.labels.classes == ["blight", "both", "healthy", "rust"]


def test_a_manifest_in_another_encoding_is_not_passed_over_for_the_folders(tmp_path, photos, ingested):
    put(photos(tmp_path) / "labels.csv", "path;label\r\nred/0-0.png;grün".encode("cp1252"))
    with pytest.raises(InputError, match="CSV UTF-8"):
        ingested(tmp_path)


def test_a_stray_table_does_not_replace_class_folders(tmp_path, photos, ingested):
    put(photos(tmp_path) / "mistakes.csv", "path,label\nred/0-0.png,blue\nblue/0-0.png,red")
    with pytest.raises(InputError, match=r"data\.format=folders or data\.format=csv"):
        ingested(tmp_path)
    assert sum(ingested(tmp_path, format="folders").result.examples.values()) == 36
