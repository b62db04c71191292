import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from striate.components.data.dataset import read_examples
from striate.pipeline import check, cli


def picture(seed, size=(96, 72)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)).resize(size)


def save(image, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(60):
        save(picture(number), f"data/{'test' if number < 8 else 'train'}/{'ab'[number % 2]}/{number}.png")
    return tmp_path / "data"


def found(recipe="classify", path="data", *settings):
    result = check(recipe, f"data.path={path}", *settings, embeddings=False)
    return result, sorted(
        (item["kind"], *sorted(Path(file).name for file in item["files"])) for item in result["findings"]
    )


def test_clean_data_has_no_findings(data, capsys):
    assert cli.main(["check", "classify", "data.path=data", "--json", "--no-embeddings"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["classes"], result["examples"]["test"], result["findings"]) == (["a", "b"], 8, [])


def test_each_planted_fault_is_found_with_its_files(data):
    save(picture(0).resize((64, 48)), "data/train/a/small.jpg", quality=85)
    save(picture(1).transpose(Image.Transpose.FLIP_LEFT_RIGHT), "data/train/b/mirrored.png")
    (
        save(picture(100), f"data/test/a/dog_jpg.rf.{'1' * 32}.jpg"),
        save(picture(101), f"data/train/a/dog_jpg.rf.{'2' * 32}.jpg"),
    )
    shutil.copy("data/train/a/10.png", "data/train/b/twin.png")
    save(picture(12), "data/train/a/again.jpg", quality=90)
    save(picture(102), "data/train/A/rare.png")
    Path("data/train/a/broken.jpg").write_text("no")
    result, findings = found()
    assert findings == [
        ("conflicting_labels", "10.png", "twin.png"),
        ("duplicate", "10.png", "twin.png"),
        ("leak", "0.png", "small.jpg"),
        ("leak", "1.png", "mirrored.png"),
        ("near_duplicate", "12.png", "again.jpg"),
        ("possible_leak", f"dog_jpg.rf.{'1' * 32}.jpg", f"dog_jpg.rf.{'2' * 32}.jpg"),
        ("rare_class", "rare.png"),
        ("similar_classes", "0.png", "rare.png"),
        ("unreadable", "broken.jpg"),
    ]
    assert sum(result["examples"].values()) == 60 + 5
    assert Path(result["report"]).read_text().count("data:image/jpeg") >= 15


def test_a_class_spelled_another_way_in_the_test_split_is_the_same_class(data):
    (data / "test/a").rename(data / "test/A")
    result, findings = found()
    assert (result["classes"], [finding[0] for finding in findings]) == (["a", "b"], ["similar_classes"])


def test_near_duplicates_stay_within_one_automatic_split(tmp_path, ingested):
    for number in range(40):
        save(picture(number), tmp_path / "ab"[number % 2] / f"{number}-large.png")
        save(picture(number).resize((70, 52)), tmp_path / "ab"[number % 2] / f"{number}-small.jpg", quality=90)
    assert len({(Path(e.path).name.partition("-")[0], e.split) for e in read_examples(ingested(tmp_path))}) == 40


def test_video_frames_in_given_splits_are_reported_and_kept(data):
    for frame in range(8):
        save(
            Image.blend(picture(200), picture(201), frame / 100),
            f"data/{'test' if frame % 4 == 0 else 'train'}/a/clip_{frame:03}.png",
        )
    result, findings = found()
    assert ([finding[0] for finding in findings], sum(result["examples"].values())) == (["video_frames"], 68)


def test_images_without_labels_labels_without_images_and_tiny_objects(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data/labels").mkdir(parents=True)
    for number in range(12):
        save(picture(number), f"data/images/{number}.png")
        Path(f"data/labels/{number + 1}.txt").write_text(
            "0 0.5 0.5 0.4 0.4" + "\n0 0.1 0.1 0.005 0.005" * (number == 4)
        )
    assert found("instances")[1] == [("no_image", "12.txt"), ("tiny_objects", "5.png")]
    Path("data/a.csv").write_text("path,label\n" + "\n".join(f"images/{n}.png,{n % 2}" for n in range(1, 13)))
    assert found("classify", "data/a.csv")[1] == [("unlabelled", "0.png"), ("unreadable", "12.png")]


@pytest.mark.slow
def test_planted_faults_in_real_photos_are_found(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    shutil.copytree(real_data / "flowers", "data", copy_function=shutil.copyfile)
    for folder in Path("data").rglob(""):
        folder.chmod(0o755)
    train, test = (random.permutation(sorted(Path("data", split).glob("*/*.jpg"))) for split in ("train", "test"))
    classes = sorted({path.parent.name for path in train})
    for number, path in enumerate(test[:20]):
        image, factor = Image.open(path), random.choice([1, 0.75, 0.5])
        image.resize([round(side * factor) for side in image.size]).save(
            f"data/train/{path.parent.name}/copy{number}.jpg", quality=int(random.integers(40, 90))
        )
    swapped = {
        path.rename(
            path.parent.with_name(str(random.choice([name for name in classes if name != path.parent.name])))
            / path.name
        ).name
        for path in train[:20]
    }
    for path in train[20:25]:
        path.write_bytes(path.read_bytes()[:2000])
    by_kind = {}
    for finding in check("classify", "data.path=data")["findings"]:
        by_kind.setdefault(finding["kind"], []).append([Path(file).name for file in finding["files"]])
    assert {names[0] for names in by_kind["unreadable"]} == {path.name for path in train[20:25]}
    assert sum(any(name.startswith("copy") for name in names) for names in by_kind["leak"]) >= 19
    assert len(swapped & {names[0] for names in by_kind["suspect_label"][:40]}) >= 15


@pytest.mark.parametrize(
    ("recipe", "folder", "expected"),
    [
        *(("instances", f"coco_dataset/{name}", ["a", "b"]) for name in ("coco", "coco_roboflow", "mmdet_coco")),
        *(("instances", f"roboflow_dataset/{name}", ["label_0", "label_1"]) for name in ("coco", "voc", "yolo")),
        *(
            ("instances", f"yolo_dataset/{name}", ["label_2", "label_4"])
            for name in ("annotations", "labels", "strict")
        ),
        ("instances", "voc_dataset/voc_dataset3", ["cat"]),
        ("classify", "roboflow_dataset/multiclass/train", ["label_0", "label_1"]),
        ("classify", "roboflow_dataset/multiclass", "val_001.jpg has several classes"),
        ("instances", "roboflow_dataset/createml", "CreateML"),
        ("instances", "roboflow_dataset/yolo_obb", "oriented boxes"),
        ("instances", "cvat_dataset/for_images/export_task", "annotation 1 of img1.jpg is malformed"),
        ("instances", "labelme_dataset", "LabelMe"),
        ("instances", "voc_dataset/voc_dataset2", "no image files"),
        ("segment", "coco_dataset/coco_panoptic", "panoptic files are not supported"),
        ("classify", "voc_dataset/voc_dataset1", "are not classes"),
        ("classify", "camvid_dataset", "are not classes"),
    ],
)
def test_annotation_tools_exports_load_or_are_refused_by_name(recipe, folder, expected, real_data, tmp_path):
    result, _ = found(recipe, real_data / "formats/annotation_tools" / folder, f"workspace={tmp_path}")
    assert result["classes"] == expected if isinstance(expected, list) else expected in result["findings"][0]["message"]


def test_wrong_labels_are_found_when_only_some_images_vote(monkeypatch):
    from striate.components.analysis import label_issues

    monkeypatch.setattr(label_issues, "MAX_VOTERS", 90)
    truth = np.repeat([0, 1, 2], [400, 400, 15])
    points = 10 * np.eye(8)[truth] + np.random.default_rng(0).normal(size=(len(truth), 8))
    labels = truth.copy()
    labels[[3, 390, 790]] = 1, 1, 2
    margins, best_others = label_issues.knn_vote_margins(points, labels)
    assert np.flatnonzero(margins > label_issues.MARGIN).tolist() == [3, 390, 790]
    assert best_others[[3, 390, 790]].tolist() == [0, 0, 1]
