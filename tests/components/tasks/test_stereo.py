import struct
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from striate.components.data import images
from striate.components.data.dataset import Example, read_examples
from striate.components.data.formats import stereo_pairs
from striate.components.gate.quality import Comparison, no_worse
from striate.components.tasks.predictor import open_predictor
from striate.components.tasks.stereo.evaluation import StereoEvaluator
from striate.components.train import inputs
from striate.configs.errors import InputError
from striate.configs.schema import Gate
from striate.models import stereo
from striate.models.layers.conv3d import Conv3D
from striate.pipeline import predict, run


@pytest.mark.parametrize(("order", "scale"), [("<", b"-0.003922"), (">", b"1.0")])
def test_a_pfm_is_read_bottom_up_without_its_scale_and_infinity_is_unknown(order, scale):
    data = b"Pf\n2 2\n" + scale + b"\n" + struct.pack(f"{order}4f", 3, np.inf, 1.5, np.nan)
    np.testing.assert_array_equal(stereo_pairs.disparity(data, "d.pfm"), [[1.5, 0], [3, 0]])


@given(st.lists(st.integers(0, 65535), min_size=1, max_size=8))
def test_kittis_png_holds_256_times_the_disparity(codes):
    data = images.to_bytes(Image.fromarray(np.array([codes], np.uint16)), "PNG")
    np.testing.assert_array_equal(stereo_pairs.disparity(data, "d.png")[0] * 256, codes)


def test_an_8_bit_disparity_is_refused_by_name():
    with pytest.raises(InputError, match=r"d\.png has 8 bits"):
        stereo_pairs.disparity(images.to_bytes(Image.new("L", (2, 2)), "PNG"), "d.png")


@pytest.mark.parametrize(
    "files",
    [
        ["left/Piano/im0.png", "left/Piano/im1.png", "left/Piano/disp0GT.pfm"],
        ["training/image_2/07_10.png", "training/image_3/07_10.png", "training/disp_occ_0/07_10.png"],
        ["colored_0/1.png", "colored_1/1.png", "disp_noc/1.png"],
        ["Left/a.JPG", "Right/a.jpg", "Disparity/a.pfm"],
        ["x/3_left.png", "x/3_right.png", "x/3_disp.png"],
    ],
)
def test_layouts_are_paired(files):
    assert [tuple(pair) for pair in stereo_pairs.pairs(files) if pair.right] == [tuple(files)]


def test_kitti_folders_give_the_same_examples_as_middleburys(pairs, tmp_path, ingested):
    for scene in pairs.iterdir():
        codes = (256 * np.asarray(Image.open(scene / "disp0GT.pfm"))).astype(np.uint16)
        views = {"image_2": Image.open(scene / "im0.png"), "image_3": Image.open(scene / "im1.png")}
        for folder, image in (views | {"disp_occ_0": Image.fromarray(codes)}).items():
            (tmp_path / "training" / folder).mkdir(parents=True, exist_ok=True)
            image.save(tmp_path / "training" / folder / f"{scene.name}_10.png")

    def contents(root):
        return {
            (example.hashes["image"], example.hashes["right"], example.split): stereo_pairs.disparity(
                images.contents(example.files["disparity"]), ""
            ).sum()
            for example in read_examples(ingested(root, "stereo"))
        }

    assert contents(tmp_path) == contents(pairs) and len(contents(pairs)) == 20


def test_augmented_views_still_match_at_the_given_disparity_and_share_their_colours(learner_for, pairs):
    learner, entries = learner_for("stereo", pairs, "data.image_size=96")
    assert learner.model.max_disparity == 32  # the nearest card is at 23 pixels
    errors = {0: [], 3: []}
    for example in inputs.Inputs(learner).train_dataset(inputs.Order(entries, 0), 0, 24, range(24)).take(24):
        left, right, truth = (example[name].numpy().astype(float) for name in ("image", "right", "disparity"))
        y, x = np.nonzero((truth > 0) & (truth < learner.window - 4))
        for miss, found in errors.items():
            matched = right[y, np.rint(x + learner.window - truth[y, x] - miss).astype(int)]
            found.append(np.median(np.abs(left[y, x] - matched)))
    assert np.median(errors[0]) < 7 < 25 < np.median(errors[3])


def test_the_cost_volume_peaks_at_a_known_shift():
    right = np.random.default_rng(0).normal(size=(1, 2, 16, 64)).astype(np.float32)
    volume = stereo.cost_volume(tf.constant(right[:, :, 3:13]), tf.constant(right), 6, 2)
    assert volume.shape == (1, 2, 10, 6, 2) and (volume.numpy().sum(4).argmax(3) == 3).all()


def test_the_soft_argmin_ignores_a_distant_rival():
    logits = np.log(np.array([[[[0.3, 1e-9, 1e-9, 1e-9, 0.45, 0.15]]]], np.float32))
    assert stereo.soft_argmin(tf.constant(logits)).numpy().item() == pytest.approx(4.25)


@pytest.mark.parametrize(("stride", "up"), [(1, False), (2, False), (2, True)])
def test_3d_gradients_equal_tensorflows_own(stride, up):
    random, layer = np.random.default_rng(0), Conv3D("c", 3, 5, "train", stride, up)
    x = tf.constant(random.normal(size=(2, 4, 6, 8, 3)), tf.float32)
    skip = tf.zeros((2, 8, 12, 16, 5)) if up else None
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        found, kernel = layer(x, skip, training=True), layer.kernel.value
        y = (
            tf.nn.conv3d_transpose(x, kernel, skip.shape, 2)
            if up
            else tf.nn.conv3d(x, kernel, [1, *[stride] * 3, 1], "SAME")
        )
        expected = tf.nn.relu(tf.nn.batch_normalization(y, *tf.nn.moments(y, (0, 1, 2, 3)), None, None, 1e-5))
        weights = random.normal(size=y.shape).astype(np.float32)
        totals = [tf.reduce_sum(z * weights) for z in (found, expected)]
    for ours, theirs in zip(*(tape.gradient(total, [x, kernel]) for total in totals), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-3)


def test_metrics_count_known_pixels_only_and_the_gate_wants_them_low(tmp_path):
    Image.fromarray(np.array([[10, 10, np.inf], [10, 10, 10]], np.float32)).save(tmp_path / "d.pfm")
    example, evaluator = Example({"image": "", "disparity": str(tmp_path / "d.pfm")}), StereoEvaluator(None)
    photo = images.decode(images.to_bytes(Image.new("RGB", (3, 2)), "PNG"))
    rough, exact = (
        [evaluator.evaluate_image({"disparity": np.array(values)}, photo, example, None)]
        for values in ([[10, 11.5, 99], [7.5, 14, 12]], [[10] * 3] * 2)
    )
    assert evaluator.scores(rough, None).metrics == {"end_point_error": 2, "bad_1": 0.8, "bad_2": 0.4, "bad_3": 0.2}
    assert no_worse(Gate(), Comparison(evaluator, None, 20 * exact, 20 * rough)).passed
    assert no_worse(Gate(), Comparison(evaluator, None, 20 * rough, 20 * exact)).kind == "worse"


def test_a_short_run_matches_pairs_of_any_size_and_predict_writes_what_the_file_gives(stereo_run, pairs, tmp_path):
    assert stereo_run.status == "promoted" and stereo_run.metrics["bad_2"] < 0.3
    session, scene = onnxruntime.InferenceSession(stereo_run.onnx), pairs / "scene0"
    views = {
        name: np.asarray(Image.open(scene / file))[None] for name, file in (("left", "im0.png"), ("right", "im1.png"))
    }
    assert session.run(None, {name: x[:, :37, :51].repeat(2, 0) for name, x in views.items()})[0].shape == (2, 37, 51)
    assert [result["file"] for result in predict(stereo_run.onnx, scene, out=tmp_path)] == [str(scene / "im0.png")]
    np.testing.assert_allclose(Image.open(tmp_path / "im0.disparity.pfm"), session.run(None, views)[0][0], atol=1e-3)
    with pytest.raises(InputError, match="no stereo pair"):
        list(predict(stereo_run.onnx, scene / "im0.png"))
    assert "right view is missing" in list(predict(stereo_run.onnx, scene, pairs / "scene1/im0.png"))[1]["error"]
    Image.new("RGB", (9, 9)).save(tmp_path / "other.png")
    assert "differ in size" in next(predict(stereo_run.onnx, scene / "im1.png", tmp_path / "other.png"))["error"]


def test_a_pair_beyond_max_side_gets_disparities_in_its_own_pixels(stereo_run, pairs, tmp_path):
    predictor = open_predictor(Path(stereo_run.onnx))
    for name in ("im0.png", "im1.png"):
        Image.open(pairs / "scene1" / name).resize((384, 192)).save(tmp_path / name)
    found = predictor.predict(images.read(tmp_path / "im0.png", tmp_path / "im1.png"))["disparity"]
    assert predictor.model.labels.max_side == 128
    assert np.median(np.abs(found[1::3, 1::3] - 3 * np.asarray(Image.open(pairs / "scene1/disp0GT.pfm")))) < 3


def test_a_floor_on_an_error_is_refused(tmp_path):
    with pytest.raises(InputError, match="ceilings"):
        run("stereo", "gate.floors.bad_2=0.2", f"workspace={tmp_path}")
