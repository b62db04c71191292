import json
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from writers import put

from striate.components.data.dataset import read_examples
from striate.components.tasks.anomaly.threshold import threshold_for
from striate.components.train import weights
from striate.configs.errors import InputError
from striate.pipeline import init, predict, run


@pytest.mark.parametrize(
    ("folders", "odd"),
    [
        (["train/good", "test/good", "test/crack", "ground_truth/crack"], {"crack"}),
        (["train/shirt", "test/shirt", "test/boot"], {"boot"}),
        (["train", "test/OK", "test/bent"], {"bent"}),
        (["train/monday", "test/tuesday"], set()),
        (["train/defect_free", "test/defect_free", "test/defective"], {"defective"}),
        (["monday", "tuesday"], set()),
        (["front_labels", "back_labels"], set()),
    ],
)
def test_only_held_out_folders_beside_an_ordinary_one_are_anomalies(folders, odd, tmp_path, photos, ingested):
    for seed, folder in enumerate(folders):
        photos(tmp_path, 8, [folder], seed)
    kinds = Counter(example.target for example in read_examples(ingested(tmp_path, "autoencoder")))
    assert kinds.keys() == odd | {"normal"} and all(kinds[name] == 8 for name in odd)


def test_defects_among_the_training_images_are_refused(tmp_path, photos, ingested):
    with pytest.raises(InputError, match="'defects' would be learnt as ordinary"):
        ingested(photos(tmp_path / "train", 4, ["good", "defects"]).parent, "autoencoder")


def test_in_anomalibs_layout_only_the_good_images_are_learnt(tmp_path, photos, ingested):
    photos(tmp_path / "part", 20, ["good"])
    for seed, folder in enumerate(["colour", "crack"], 1):
        for path in photos(tmp_path / "part", 3, [folder], seed).glob(f"{folder}/*"):
            put(tmp_path / "part/mask" / folder / path.name, np.uint8(255 * np.tri(20, 24)))
    found = Counter(
        (x.split, Path(x.path).parent.name, x.target) for x in read_examples(ingested(tmp_path, "autoencoder"))
    )
    assert {key for key in found if key[1] == "good"} == {
        (split, "good", "normal") for split in ("train", "val", "test")
    }
    assert {key: n for key, n in found.items() if key[1] != "good"} == {("test", x, x): 3 for x in ("colour", "crack")}


def test_init_knows_an_unlabelled_folder_and_stereo_scenes(tmp_path, photos, pairs):
    assert "extends: autoencode" in init(photos(tmp_path, 9, ["flat"]) / "flat", tmp_path / "a.yaml").read_text()
    assert "extends: stereo" in init(pairs, tmp_path / "b.yaml").read_text()


def test_anomalies_are_flagged_by_a_threshold_from_validation_images(autoencoder_run, tmp_path):
    result, root = autoencoder_run
    assert result.status == "promoted" and result.metrics["auroc"] == result.metrics["detection_rate"] == 1
    lines = next(root.glob("runs/artifacts/ingest/*/examples.jsonl")).read_text().splitlines()
    validation = [example["files"]["image"] for example in map(json.loads, lines) if example["split"] == "val"]
    found = list(predict(result.onnx, *validation))
    assert len(found) < 19 and found[0]["threshold"] == pytest.approx(
        threshold_for(np.array([row["anomaly_score"] for row in found]))
    )
    assert all(row["is_anomaly"] for row in predict(result.onnx, root / "data/test/blue", out=tmp_path))
    assert len(list(tmp_path.glob("*.reconstruction.jpg"))) == len(list(tmp_path.glob("*.overlay.jpg"))) == 8


def test_the_score_is_the_rms_error_of_the_reconstruction(autoencoder_run):
    image = np.asarray(Image.open(next(autoencoder_run[1].glob("data/test/blue/*"))).resize((32, 32)))[None]
    made, code, score = onnxruntime.InferenceSession(autoencoder_run[0].onnx).run(None, {"image": image})
    assert code.shape == (1, 32) and score == pytest.approx(np.sqrt(np.mean((made / 255 - image / 255) ** 2)), abs=2e-3)


@pytest.mark.slow
def test_the_encoder_starts_a_classifier_and_the_sample_never_replaces_it(photos, quick, tmp_path):
    data = f"data.path={photos(tmp_path / 'data', 20)}"
    workspace = f"workspace={tmp_path / 'runs'}"
    result = run("autoencode", data, workspace, "train.steps=40")
    start = ["model.backbone=small_cnn", "model.weights=autoencode@champion", "model.frozen_stages=5"]
    tuned = run("classify", data, workspace, *quick, *start)
    before, after = (weights.read(Path(found.onnx).with_name("weights.safetensors"))[0] for found in (result, tuned))
    np.testing.assert_array_equal(before["conv3.weight"], after["conv3.weight"])
    assert tuned.metrics["accuracy"] > 0.9
    on_sample = run("autoencode", workspace, "data.image_size=32", "train.steps=2")
    assert on_sample.status == "rejected" and "built-in sample" in on_sample.decision
