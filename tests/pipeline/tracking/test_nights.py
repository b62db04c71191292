"""Nights on which a broken model must stay out of production, and nights on which a good one must get in."""

import json
import shlex
import shutil
from pathlib import Path

import nights
import pytest
from nights import PETS, STORE, champion, command, night, write
from PIL import Image


def swap(first, second):
    Path(first).rename("swapping")
    Path(second).rename(first)
    Path("swapping").rename(second)


def findings():
    return command("check", *nights.settings(1), "--no-embeddings", "--json")["findings"]


def scored_files(result):
    return {row["file"] for row in json.loads(Path(result["onnx"]).with_name("test_results.json").read_text())}


def test_a_half_finished_sync_is_refused_and_the_repair_changes_nothing(drawn):
    first = night(0.8)
    for name in ("eel", "fox"):
        shutil.move(f"data/{name}", name)
    broken = night(1.0)
    assert (broken.code, champion(), broken.kinds) == (3, 1, ["missing_class"])
    assert "eel, fox" in broken["decision"]
    assert broken["champion"]["version"] == 1
    assert Path(broken["champion"]["onnx"]).read_bytes() == Path(first["onnx"]).read_bytes()
    assert [finding["kind"] for finding in findings()] == ["missing_class"]
    for name in ("eel", "fox"):
        shutil.move(name, f"data/{name}")
    assert (night(0.8)["status"], champion()) == ("unchanged", 1)


def test_an_empty_class_folder_is_a_finding_and_is_refused(drawn):
    night(0.8)
    for path in Path("data/eel").iterdir():
        path.unlink()
    assert [finding["kind"] for finding in findings()] == ["empty_class", "missing_class"]
    assert (night(1.0).code, champion()) == (3, 1)
    Path("data/eel").rmdir()
    assert [finding["kind"] for finding in findings()] == ["missing_class"]


def test_a_class_whose_training_files_are_all_cut_short_is_missing(given):
    night(0.8)
    for path in Path("data/train/eel").iterdir():
        path.write_bytes(b"")
    assert night(1.0, "data.max_unreadable=0.5").kinds == ["missing_class"]


def test_data_that_is_put_back_brings_its_model_back(given):
    night(0.8)
    shutil.copytree("data", "whole")
    for folder in [*Path("data").glob("*/eel"), *Path("data").glob("*/fox")]:
        shutil.rmtree(folder)
    night(0.8)
    nights.client().set_registered_model_alias("pets", "champion", "2")
    shutil.copytree("whole", "data", dirs_exist_ok=True)
    restored = night(0.8)
    assert (restored["status"], restored["version"], champion()) == ("rejected", 1, 2)  # 100 images are too few
    assert restored.kinds == ["too_little_evidence"]
    assert (night(0.8, "gate.tolerance=0.02")["status"], champion()) == ("promoted", 3)


def test_swapped_class_folders_are_refused_and_named(drawn):
    night(0.9)
    swap("data/cat", "data/eel")
    swapped = night(0.9)
    assert (swapped.code, champion(), swapped.kinds) == (3, 1, ["changed_labels"])
    assert "cat (160 of 160), eel (160 of 160)" in swapped["decision"] and "dog" not in swapped["decision"]
    (pair,) = command("compare", "pets/1", "pets/2", "--json")["pairs"]
    assert pair["difference"] is None and "changed label" in pair["text"]
    assert [finding["kind"] for finding in findings()] == ["changed_labels"]


def test_a_renamed_class_is_refused_until_a_person_accepts_it(given):
    night(0.9)
    for folder in Path("data").glob("*/cat"):
        folder.rename(folder.with_name("kitten"))
    renamed = night(0.78)
    assert (renamed.code, champion(), renamed.kinds) == (3, 1, ["missing_class"])
    assert "(cat), and has new ones (kitten)" in renamed["decision"]
    accepted = command(*shlex.split(renamed["promote_command"])[1:], "--reason", "new name", "--json")
    assert (accepted.code, accepted["champion"]["version"], champion()) == (0, 2, 2)
    assert command("status", "--json")[0]["promotions"][-1]["reason"] == "new name"
    assert night(0.78)["status"] == "unchanged"
    assert night(0.82)["status"] == "promoted"  # the accepted version is the standard now


def test_a_new_class_earns_no_credit_and_costs_none(given):
    night(0.9)
    write("data/train", {"gnu": 4}, 12)
    write("data/test", {"gnu": 4}, 50, seed=1)
    weaker = night(0.78)
    assert (weaker.code, champion(), weaker.kinds) == (3, 1, ["worse"])
    assert "-0.120 on 200 test images" in weaker["decision"]
    assert (night(0.9)["status"], champion()) == ("promoted", 3)


@pytest.mark.parametrize(
    ("things", "kind"),
    [({"ant": 4, "bee": 5}, "missing_class"), ({"cat": 4, "dog": 5, "eel": 6, "fox": 7}, "other_data")],
)
def test_another_data_set_under_the_same_name_is_refused(drawn, things, kind):
    night(0.8)
    write("other", things, 80)
    other = night(1.0, "data.path=other")
    assert (other.code, champion(), other.kinds) == (3, 1, [kind])


def test_fresh_images_of_the_same_things_and_a_few_corrections_pass(given):
    night(0.8)
    write("fresh/train", PETS, 12, seed=2)
    write("fresh/test", PETS, 50, seed=3)
    assert night(0.86, "data.path=fresh")["status"] == "promoted"
    for path in sorted(Path("fresh").glob("*/cat/*"))[::13]:
        path.rename(path.parent.with_name("dog") / f"was-cat-{path.name}")
    assert night(0.92, "data.path=fresh")["status"] == "promoted"


def test_a_rare_class_must_not_collapse(stand_in):
    write("data/train", PETS | {"gnu": 4}, 12)
    write("data/test", PETS, 124, seed=1)
    write("data/test", {"gnu": 4}, 3, seed=1)
    night(1.0)
    shutil.rmtree("data/train/gnu")
    write("data/train", {"gnu": 5}, 12)  # the wrong animal
    collapsed = night(1.0, "gate.confidence=0.5")
    assert collapsed["metrics"]["accuracy"] == pytest.approx(1 - 3 / 499)
    assert (collapsed.code, champion(), collapsed.kinds) == (3, 1, ["class_collapse"])
    assert "gnu (1.00 to 0.00, on 3 images)" in collapsed["decision"]


def test_a_class_cannot_escape_by_losing_its_test_images(given):
    night(0.8)
    shutil.rmtree("data/test/eel")
    untested = night(0.9)
    assert (untested.kinds, champion()) == (["too_little_evidence"], 1) and "eel" in untested["decision"]


def test_quality_does_not_creep_down(stand_in):
    two = {"cat": 0, "dog": 1}
    write("data/train", two, 12)
    write("data/test", two, 500, seed=1)
    results = [night(skill) for skill in (0.9, 0.894, 0.888, 0.89)]
    assert [result.code for result in results] == [0, 0, 3, 0]
    assert results[2].kinds == ["below_earlier_champion"] and "version 1" in results[2]["decision"]
    assert (night(0.886).kinds, champion()) == (["below_earlier_champion"], 4)


def test_one_fair_test_image_is_too_little_evidence(given):
    night(0.984)
    write("next/train", PETS, 12, seed=2)
    shutil.copytree("data/train", "next/test")
    nights.picture(0, 0, seed=3).save("next/test/cat/fair.png")
    one = night(0.677, "data.path=next")
    assert (one.code, champion(), one.kinds) == (3, 1, ["too_little_evidence"])
    assert "on 1 test image," in one["decision"]


@pytest.mark.parametrize("parent", ["parent@champion", "copied.safetensors"])
def test_what_an_ancestor_learnt_from_counts_in_no_figure(given, parent):
    shutil.copytree("data", "earlier")
    for path in Path("data/test").glob("*/1-?.png"):  # the easiest, saved in another format
        Image.open(path).save(Path("earlier/train", path.parent.name, f"{path.stem}.bmp"))
        Path("earlier", *path.parts[1:]).unlink()
    ancestor = night(0.9, "name=parent", "data.path=earlier")
    shutil.copy(Path(ancestor["onnx"]).with_name("weights.safetensors"), "copied.safetensors")
    child = night(0.8, f"model.weights={parent}", "gate.floors.accuracy=0.78")
    assert (child.code, child["metrics"]["accuracy"], child["examples"]["test"]) == (3, 30 / 40, 160)
    assert night(0.8, "name=grandchild", "model.weights=pets/1")["metrics"]["accuracy"] == 30 / 40


def test_a_warm_start_that_leaves_no_test_image_stops_before_training(given, capsys):
    write("earlier/test", PETS, 3, seed=2)
    shutil.copytree("data/test", "earlier/train")
    night(0.9, "name=parent", "data.path=earlier")
    assert night(0.8, "model.weights=parent@champion").code == 2
    assert "learnt from all 200 test images" in capsys.readouterr().err


def test_an_ancestors_training_images_do_not_choose_the_checkpoint(given, monkeypatch):
    write("data/val", PETS, 5, seed=2)
    shutil.copytree("data", "earlier", ignore=shutil.ignore_patterns("val"))
    shutil.copytree("data/val/cat", "earlier/train/cat", dirs_exist_ok=True)
    write("earlier/val", PETS, 5, seed=3)
    night(0.9, "name=parent", "data.path=earlier")
    left_out = []

    def train(*arguments):
        name_of, excluded_val_ids = arguments[5:7]
        left_out.extend(Path(name_of(example_id)) for example_id in excluded_val_ids)
        return nights.train(*arguments)

    monkeypatch.setattr("striate.components.train.step.train", train)
    night(0.8, "model.weights=parent@champion")
    assert sorted(left_out) == sorted(Path("data/val/cat").absolute().iterdir())


def test_saving_the_files_again_moves_no_image(drawn):
    night(0.8)
    before = nights.splits()
    for path in before:
        Image.open(path).copy().save(path, compress_level=0)
    assert scored_files(night(0.9, "model.weights=pets@champion")) == {
        file for file in before if before[file] == "test"
    }
    assert nights.splits() == before
    command("run", *nights.settings(1), "workspace=fresh", "--until", "ingest")
    assert nights.splits("fresh") == before


def test_adding_a_copy_of_each_image_moves_none_in_this_workspace_or_the_next(drawn):
    store = f"tracking.uri=sqlite:///{Path(STORE).absolute()}"
    night(0.8, store)
    before = nights.splits()
    for path in before:
        copy = Image.open(path).copy()
        copy.putpixel((7, 7), tuple(value ^ 1 for value in copy.getpixel((7, 7))))
        copy.save(f"{path}.copy.png")
    for workspace in ("striate-runs", "next"):
        command("run", *nights.settings(1), store, f"workspace={workspace}", "--until", "ingest")
        assert nights.splits(workspace) == before | {f"{path}.copy.png": split for path, split in before.items()}
