import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy import ndimage

from striate.components.core.artifact import Artifact
from striate.components.data import images, records, segmentation
from striate.components.data.dataset import Example, read_examples
from striate.components.evaluate.step import evaluate
from striate.components.inference.model_file import ModelFile
from striate.components.tasks.instances import MASK_SIDE, InstancesLabels
from striate.components.tasks.instances.average_precision import CocoEvaluation
from striate.components.tasks.instances.data import InstancesReader
from striate.components.tasks.instances.paste_masks import paste_mask
from striate.components.tasks.learner import Noise
from striate.components.train import inputs
from striate.pipeline import predict


def test_pasting_matches_a_hand_computed_case():
    left_half = np.array([[1.0, 0.0], [1.0, 0.0]])
    expected = np.zeros((5, 8), np.uint8)
    expected[1:3, 2:4] = 1
    assert np.array_equal(segmentation.to_mask(paste_mask(left_half, np.array([2, 1, 6, 3]), (8, 5)), (8, 5)), expected)
    assert segmentation.to_mask(paste_mask(np.ones((28, 28)), np.array([0, 0, 8, 5]), (8, 5)), (8, 5)).all()


@given(st.integers(0, 1000))
def test_pasting_samples_bilinearly_at_pixel_centres(seed):
    random = np.random.default_rng(seed)
    mask, box = random.random((6, 6)), np.sort(random.uniform(0, 30, (2, 2)), 0).ravel()
    y, x = np.mgrid[:30, :31] + 0.5
    places = [(y - box[1]) / (box[3] - box[1]) * 6 - 0.5, (x - box[0]) / (box[2] - box[0]) * 6 - 0.5]
    expected = ndimage.map_coordinates(mask, places, order=1, mode="grid-constant") >= 0.5
    assert np.array_equal(segmentation.to_mask(paste_mask(mask, box, (31, 30)), (31, 30)), expected)


@given(st.integers(0, 1000))
def test_pasting_a_box_that_overhangs_the_image_keeps_what_is_inside(seed):
    random = np.random.default_rng(seed)
    mask, box = random.random((5, 5)), np.sort(random.uniform(0, 60, (2, 2)), 0).ravel()
    whole = segmentation.to_mask(paste_mask(mask, box, (60, 60)), (60, 60))
    assert np.array_equal(segmentation.to_mask(paste_mask(mask, box - 20, (20, 17)), (20, 17)), whole[20:37, 20:40])


def test_the_threshold_is_where_f1_peaks():
    def at(left, **more):
        return {"label": "a", "box": [left, 0, left + 9, 9], **more}

    # F1 after each detection: 2/4, 4/5, 4/6, 4/7, 6/8.
    found = [at(0, score=0.9), at(10, score=0.8), at(50, score=0.6), at(60, score=0.5), at(20, score=0.1)]
    judged = CocoEvaluation([{"size": (99, 9), "truth": [at(0), at(10), at(20)], "found": found}], ["a"], "box")
    assert judged.best_threshold() == pytest.approx(0.7)
    assert judged.errors(0.55) == {"a": {"objects": 3, "missed": 1, "false alarms": 1}}


@pytest.mark.slow
def test_test_images_have_no_say_in_the_threshold(scene_runs, scenes, ingested, tmp_path):
    data = ingested(scenes, "instances")
    exported = Artifact(Path(scene_runs("instances").onnx).parent, "", None)
    others = [example.id for example in read_examples(data, "test")][1:]
    evaluations = [
        evaluate(data, Artifact(tmp_path, "", SimpleNamespace(unreadable=lost)), exported, exported, tmp_path)
        for lost in ([], others)
    ]
    thresholds = [evaluation.metadata["score_threshold"] for evaluation in evaluations]
    assert thresholds[0] == thresholds[1] != "0.500"


def test_the_true_annotations_of_real_coco_images_score_one(real_data, ingested):
    data = ingested(real_data / "coco_sample", "instances")
    coco = COCO(real_data / "coco_sample/annotations/instances_val2017.json")
    rows = []
    for example in read_examples(data):
        found = [
            {
                "label": coco.cats[entry["category_id"]]["name"],
                "box": [*entry["bbox"][:2], *np.add(entry["bbox"][:2], entry["bbox"][2:])],
                "segmentation": coco.annToRLE(entry),
                "score": 1.0,
            }
            for entry in coco.imgToAnns[example.extra["image_id"]]
            if not entry["iscrowd"]
        ]
        rows.append({"size": example.target["size"], "truth": example.target["objects"], "found": found})
    assert len(rows) == 50
    assert [
        CocoEvaluation(rows, data.result.labels.classes, kind).average() for kind in ("box", "mask")
    ] == pytest.approx([1, 1])


@given(st.integers(0, 1000))
def test_weighted_ap_equals_pycocotools_on_repeated_images(seed):
    random, rows = np.random.default_rng(seed), []
    for _ in range(5):
        boxes = [[x, 0, x + 20, 20] for x in range(0, 90, 30)]
        truth = [
            {"label": random.choice(["a", "b"]), "box": box, "crowd": index == 2} for index, box in enumerate(boxes)
        ]
        found = [
            {"label": random.choice(["a", "b"]), "box": box + random.normal(0, 2, 4), "score": random.random()}
            for box in boxes * 2
        ]
        rows.append({"size": (99, 99), "truth": truth, "found": found[: random.integers(7)]})
    counts = random.integers(0, 3, 5) + np.eye(5, dtype=int)[0]
    repeated = [row for row, count in zip(rows, counts, strict=True) for _ in range(count)]
    assert CocoEvaluation(rows, ["a", "b"], "box").weighted_ap()(counts) == pytest.approx(
        CocoEvaluation(repeated, ["a", "b"], "box").average()
    )


def test_no_objects_an_empty_box_and_150_objects_all_train_with_a_finite_loss(scenes, tmp_path, learner_for):
    document = json.loads((shutil.copytree(scenes, tmp_path / "train") / "scenes.json").read_text())
    crowd = [segmentation.rectangle([x, y, x + 9, y + 9]) for x in range(0, 180, 12) for y in range(0, 120, 12)]
    document["annotations"] = [
        {"image_id": image, "category_id": 1, "segmentation": outline} for image in range(30) for outline in crowd
    ]
    document["annotations"].append({"image_id": 0, "category_id": 1, "bbox": [5, 5, 0, 0]})
    (tmp_path / "train" / "scenes.json").write_text(json.dumps(document))
    learner, entries = learner_for("instances", tmp_path, "augment.scale=[1, 1]", "augment.aspect=1")
    by_count = {entry.summary["count"]: entry for entry in entries}
    for count in (0, 150):
        batch = next(
            iter(inputs.Inputs(learner).train_dataset(inputs.Order([by_count[count]], 0), 0, 2, range(2)).batch(2))
        )
        assert batch["is_object"].numpy().sum(1).tolist() == [count, count]
        batch["boxes"] *= np.arange(150, dtype=np.float32).clip(0, 1)[:, None]  # the first loses its area
        with tf.GradientTape() as tape:
            loss = tf.add_n([*learner.losses(batch, Noise(tf.zeros(2, tf.int64), batch["slot"], 2)).values()])
        gradients = tape.gradient(loss, [weight.value for weight in learner.model.trainable_weights])
        assert np.isfinite(loss).all()
        assert np.isfinite(tf.linalg.global_norm(gradients))


def test_augmented_masks_cover_their_objects_and_sided_classes_swap(tmp_path, learner_for):
    entries, triangle = [], [10, 10, 40, 10, 10, 50]
    for number in range(8):
        Image.fromarray(segmentation.to_mask([triangle], (96, 64)) * np.uint8(255 - number)).save(
            tmp_path / f"{number}.png"
        )
        entries.append({"image_id": number, "category_id": 1 + (number == 0), "segmentation": [triangle]})
    document = {
        "images": [{"id": number, "file_name": f"{number}.png"} for number in range(8)],
        "categories": [{"id": 1, "name": "left_fin"}, {"id": 2, "name": "right_fin"}],
        "annotations": entries,
    }
    (tmp_path / "a.json").write_text(json.dumps(document))
    learner, stored = learner_for("instances", tmp_path, "data.image_size=96")
    lefts = [
        e for e in stored if inputs.parse_record(records.payload(e), {"classes": records.INTEGERS})["classes"][0] == 0
    ]
    seen = set()
    for example in (
        inputs.Inputs(learner).train_dataset(inputs.Order(lefts, 0), 0, 1, range(1)).take(12).as_numpy_iterator()
    ):
        box = example["whole_boxes"][0][[1, 0, 3, 2]]
        mask, bright = (
            segmentation.to_mask(paste_mask(example["masks"][0] / 255, box, (96, 64)), (96, 64)) > 0,
            example["image"][..., 0] > 100,
        )
        assert (mask & bright).sum() / (mask | bright).sum() > 0.85
        seen.add((int(example["classes"][0]), bool(box[0] + box[2] > 96)))
    assert seen == {(0, False), (1, True)}


def test_the_file_has_native_nodes_and_treats_a_batch_as_its_images(scene_runs, scenes):
    path = scene_runs("instances").onnx
    operators = {node.op_type for node in onnx.load(path).graph.node}
    assert {"RoiAlign", "NonMaxSuppression"} <= operators
    assert "Loop" not in operators
    batch = np.stack(
        [
            *(images.read(scenes / f"{n}.png").image.resize((517, 333)) for n in (0, 1)),
            np.zeros((333, 517, 3), np.uint8),
        ]
    )
    model = ModelFile(path)
    together = model.run(batch)
    assert together["count"][0] > 0
    assert together["boxes"].max((0, 1)).tolist() <= [517.01, 333.01, 517.01, 333.01]
    for index, image in enumerate(batch):
        for name, values in model.run(image[None]).items():
            np.testing.assert_allclose(values[0], together[name][index], atol=1e-2)


def test_a_runs_ap_equals_pycocotools_on_the_predicted_results_file(scene_runs, scenes, ingested, tmp_path):
    result = scene_runs("instances")
    paths = [Path(example.path) for example in read_examples(ingested(scenes, "instances"), "test")]
    list(predict(result.onnx, *paths, out=tmp_path, annotations=scenes / "scenes.json"))
    truth = COCO(scenes / "scenes.json")
    for entry in truth.dataset["annotations"]:
        points = np.reshape(entry["segmentation"], (-1, 2))
        entry |= {"iscrowd": 0, "area": truth.annToMask(entry).sum(), "bbox": [*points.min(0), *np.ptp(points, axis=0)]}
    for kind, name in (("bbox", "box_ap"), ("segm", "mask_ap")):
        score = COCOeval(truth, truth.loadRes(str(tmp_path / "coco_results.json")), kind)
        score.params.imgIds = [int(path.stem) for path in paths]
        score.evaluate(), score.accumulate(), score.summarize()
        assert result.metrics[name] == pytest.approx(score.stats[0])
        assert result.metrics[f"{name}50"] > 0.2


@given(st.integers(0, 1000), st.integers(0, 5), st.booleans())
def test_annotations_survive_a_round_trip_through_a_record(seed, count, as_runs):
    random, size, objects = np.random.default_rng(seed), (120, 90), []
    for _ in range(count):
        left, top, width, height = random.integers([0, 0, 20, 20], [60, 40, 60, 50]).tolist()
        box, outline = [left, top, left + width, top + height], [[left, top, left + width, top, left, top + height]]
        outline = segmentation.to_rle(outline, size) if as_runs else outline
        objects.append({"label": "ab"[random.integers(2)], "box": box, "crowd": False, "segmentation": outline})
    contents = {"image": images.to_bytes(Image.new("RGB", size), "PNG")}
    (piece,) = InstancesReader().encode(Example({}, {"objects": objects}), contents, InstancesLabels(["a", "b"]), 64)
    framed = records.frame_record(
        {"image": piece.photo.encoded(), **piece.values}, {"image": records.IMAGE, **InstancesReader.features}
    )
    record = inputs.parse_record(framed[records.HEADER_BYTES : -4], InstancesReader.features)
    boxes = record["boxes"].numpy().reshape(-1, 4)[:, [1, 0, 3, 2]] * (size * 2)
    masks = tf.io.decode_png(record["masks"]).numpy().reshape(-1, MASK_SIDE, MASK_SIDE) / 255
    assert ["ab"[label] for label in record["classes"]] == [found["label"] for found in objects]
    for found, box, mask in zip(objects, boxes, masks[:count], strict=True):
        np.testing.assert_allclose(box, found["box"], atol=1e-4)
        before, after = (
            segmentation.to_mask(outline, size) for outline in (found["segmentation"], paste_mask(mask, box, size))
        )
        assert (before & after).sum() / (before | after).sum() > 0.88
