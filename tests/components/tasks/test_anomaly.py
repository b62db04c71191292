import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from writers import picture, put

from striate.components.data.dataset import read_examples
from striate.components.tasks.anomaly import memory, synthetic
from striate.components.tasks.anomaly.threshold import is_too_low, threshold_for
from striate.components.tasks.learner import Setup
from striate.components.train import weights
from striate.models.patch_grid import patch_grid
from striate.models.patch_memory import Memory
from striate.pipeline import check, compare, init, predict, run

TINY = ["model.backbone=resnet18", "data.image_size=128"]


def mask_of(root, path):
    mask = root / "data/ground_truth" / path.parent.name / f"{path.stem}_mask.png"
    return np.asarray(Image.open(mask)) > 0 if mask.exists() else np.zeros(Image.open(path).size[::-1], bool)


@pytest.mark.parametrize("count", [3, 4, 8, 18, 19, 40, 300])
@pytest.mark.parametrize("distribution", ["lognormal", "gumbel"])
def test_the_threshold_flags_a_twentieth_of_new_good_images_however_few_there_were(count, distribution):
    """From 19 images on the rate is exact. Below that it depends on the scores' tail, and 2 to 9% is the aim."""
    draws = getattr(np.random.default_rng(count), distribution)(1, 0.1, (1000, count + 50))
    low, high = (0.04, 0.06) if count >= 19 else (0.02, 0.09)
    assert low < np.mean([row[count:] > threshold_for(row[:count]) for row in draws]) < high


def test_validation_images_overrule_a_threshold_only_beyond_chance():
    random = np.random.default_rng(0)
    assert np.mean([is_too_low(0.95, random.random(20)) for _ in range(500)]) < 0.01
    assert np.mean([is_too_low(0.4, random.random(20)) for _ in range(100)]) > 0.95


@given(st.integers(1, 9000), st.integers(1, 9000), st.sampled_from([16, 112, 200, 352]))
def test_the_reader_and_the_network_agree_on_a_bounded_size(height, width, side):
    size = patch_grid(np.array([height, width], np.float32), side, np)
    assert size.tolist() == patch_grid(tf.constant([height, width], tf.float32), side, tf).numpy().tolist()
    assert not (size % 16).any() and size.max() <= 2 * (side + 16) and size.prod() <= 1.2 * (side + 16) ** 2


def test_a_patchs_score_is_its_scaled_distance_to_the_nearest_patch():
    random = np.random.default_rng(0)
    features = (random.normal(size=(3, 5, 4, 16)) * np.linspace(0.2, 2, 16)).astype(np.float16)
    layer = Memory(16, patches=70)
    memory._fill(layer, list(features), seed=0)
    patches = features.reshape(-1, 16).astype(float)
    pca = PCA(8).fit(patches)
    queries = random.normal(size=(30, 16)).astype(np.float32)

    def points_and_residuals(x):
        scales = (pca.explained_variance_[-1] / pca.explained_variance_) ** (memory.WHITENING / 2)
        return pca.transform(x) * scales, np.sum((x - pca.inverse_transform(pca.transform(x))) ** 2, 1)

    (kept, usual_residuals), (points, residuals) = map(points_and_residuals, (patches, queries))
    spread = np.sort(cdist(kept, kept, "sqeuclidean"))[:, 1:5].mean(1) + usual_residuals.mean()
    squares = cdist(points, kept, "sqeuclidean")
    expected = np.sqrt(np.min((squares + residuals[:, None]) / spread**memory.LENIENCE, 1))
    np.testing.assert_allclose(layer(queries), expected, rtol=1e-3)


@pytest.mark.parametrize("layout", ["ground_truth/{kind}/{number}_mask.png", "mask/{kind}/{number}.png"])
def test_each_defect_gets_its_own_kinds_mask(layout, tmp_path, ingested):
    train, test = ("train/", "test/") if layout.startswith("ground") else ("", "")
    for number in range(20):
        put(tmp_path / f"{train}good/{number}.png", picture(number))
    put(tmp_path / f"{test}good/99.png", picture(99))
    expected = {}
    for seed, (kind, number) in enumerate((kind, number) for kind in ("crack", "dent") for number in range(3)):
        image = put(tmp_path / f"{test}{kind}/{number}.png", picture(100 + seed))
        expected[str(image)] = str(put(tmp_path / layout.format(kind=kind, number=number), np.uint8(255 * np.tri(9))))
    examples = list(read_examples(ingested(tmp_path, "anomaly")))
    assert {x.path: x.files["mask"] for x in examples if "mask" in x.files} == expected
    assert Counter(x.target for x in examples if x.split != "test").keys() == {"normal"}
    assert "extends: anomaly" in init(tmp_path, tmp_path / "a.yaml").read_text()


def test_init_knows_a_flat_folder_by_its_name(tmp_path, photos):
    folder = photos(tmp_path, 9, ["good_parts"]) / "good_parts"
    assert "extends: anomaly" in init(folder, tmp_path / "a.yaml").read_text()


def test_a_fixed_cameras_numbered_photos_are_not_taken_for_a_video(real_data, ingested):
    assert ingested(real_data / "bottle", "anomaly").result.findings == []


def test_too_few_good_images_are_refused(tmp_path, photos, ingested):
    assert "at the very least five" in ingested(photos(tmp_path, 4, ["good"]), "anomaly").result.error
    assert not ingested(photos(tmp_path, 5, ["good"]), "anomaly").result.error


def test_the_metrics_are_scikit_learns_on_the_files_own_outputs(anomaly_run):
    result, root = anomaly_run
    session = onnxruntime.InferenceSession(result.onnx)
    paths = sorted(root.glob("data/test/*/*"))
    scores, maps = session.run(["anomaly_score", "anomaly_map"], {"image": np.stack([*map(Image.open, paths)])})
    masks = np.stack([mask_of(root, path) for path in paths])
    assert maps.shape == masks.shape and scores.shape == (len(paths),)
    assert result.status == "promoted" and result.metrics["auroc"] > 0.95 and result.metrics["pixel_auroc"] > 0.95
    assert result.metrics["auroc"] == pytest.approx(roc_auc_score(masks.any((1, 2)), scores))
    assert result.metrics["pixel_auroc"] == pytest.approx(roc_auc_score(masks.ravel(), maps.ravel()), abs=1e-3)


@pytest.mark.parametrize("scale", [1, 12])
def test_a_defect_is_outlined_in_the_photos_own_pixels(scale, anomaly_run, tmp_path):
    result, root = anomaly_run
    for path in root.glob("data/test/stain/*"):
        image = Image.open(path)
        image.resize((scale * image.width, scale * image.height)).save(tmp_path / "a.jpg", quality=95)
        (found,) = predict(result.onnx, tmp_path / "a.jpg", out=tmp_path / path.stem)
        y, x = scale * np.argwhere(mask_of(root, path)).mean(0)
        left, top, right, bottom = found["defects"][0]["box"]
        assert left < x < right and top < y < bottom and right - left < found["width"] / 2
        assert {file.name for file in (tmp_path / path.stem).glob("a.*")} == {"a.heat.jpg", "a.overlay.jpg"}


def test_check_lists_a_defect_among_the_good_images(anomaly_run, tmp_path):
    good = shutil.copytree(anomaly_run[1] / "data/train/good", tmp_path / "data/train/good")
    shutil.copytree(anomaly_run[1] / "data/test/good", tmp_path / "data/test/good")
    planted = shutil.copy(anomaly_run[1] / "data/test/stain/000.png", good / "planted.png")
    found = check("anomaly", f"data.path={tmp_path / 'data'}", f"workspace={tmp_path / 'runs'}", "data.image_size=160")
    assert [finding["files"] for finding in found["findings"] if finding["kind"] == "suspect_defect"] == [
        [str(planted)]
    ]


def test_without_defects_the_gate_stops_a_model_that_sees_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    synthetic.write(Path("data"), {"good": 100})
    first = run("anomaly", "data.path=data", *TINY)
    assert first.status == "promoted" and first.metrics["synthetic_auroc"] > 0.8 and "auroc" not in first.metrics
    values, metadata = weights.read(Path(first.onnx).with_name("weights.safetensors"))
    values["conv1.weight"] *= 0
    weights.save(Path("blind.safetensors"), values, Setup.model_validate_json(metadata["setup"]))
    second = run("anomaly", "data.path=data", *TINY, "model.weights=blind.safetensors")
    assert second.status == "rejected" and second.metrics["synthetic_auroc"] == 0.5
    assert "synthetic_auroc" in str(compare("anomaly/1", "anomaly/2"))


@pytest.mark.slow
@pytest.mark.parametrize(("recipe", "settings"), [("anomaly", []), ("multilabel", ["train.steps=10"])])
def test_without_data_the_run_says_that_it_is_generated(recipe, settings, tmp_path):
    result = run(recipe, f"workspace={tmp_path}", *settings)
    assert result.status == "promoted" and "generated" in str(result.findings)
