import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from striate.components.data.colour import ColourStats
from striate.components.data.flip_pairs import flipped_classes
from striate.components.train import augment
from striate.configs.schema import Augment
from striate.models.layers.resizing import resize

# Krizhevsky's statistics of ImageNet.
IMAGENET = ColourStats(
    mean=[0.485, 0.456, 0.406],
    covariance=[],
    eigenvalues=[0.2175, 0.0188, 0.0045],
    eigenvectors=[[0.5675, 0.5808, 0.5836], [0.7192, -0.0045, -0.6948], [0.4009, -0.8140, 0.4203]],
)


def seed_of(number):
    return tf.constant([number, 0], tf.int64)


def test_the_colour_shift_is_about_three_grey_levels_along_the_first_component():
    shifts = tf.map_fn(
        lambda seed: augment.pca_shift(IMAGENET, 0.1, seed), tf.stack(augment.seeds(seed_of(0), 1500)), tf.float32
    )
    assert shifts.numpy().std(0) == pytest.approx([3.2] * 3, abs=0.2)
    assert np.corrcoef(shifts.numpy().T).min() > 0.97


def test_without_jitter_every_pixel_gets_the_same_shift():
    pixels = np.random.default_rng(0).integers(50, 200, (8, 8, 3)).astype(np.float32)
    change = augment.colour_jitter(tf.constant(pixels), IMAGENET, Augment(jitter=0), seed_of(2)).numpy() - pixels
    assert change.any()
    assert not change.std((0, 1)).any()


def test_resizing_is_antialiased_like_pillows():
    pixels = np.random.default_rng(0).integers(0, 256, (90, 130, 3), np.uint8)
    expected = Image.fromarray(pixels).resize((32, 24), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(resize(pixels[None], (24, 32))[0], expected, atol=1.01)


@given(st.integers(0, 10_000))
def test_images_masks_and_boxes_stay_aligned(number):
    mask = np.zeros((50, 70), np.uint8)
    mask[15:35, 20:44] = 1
    view = augment.random_view(
        tf.constant([50.0, 70.0]), tf.ones(2), (64, 64), Augment(scale=(0.6, 1.5), aspect=1.3), seed_of(number)
    )
    photo, labels = view.image(np.stack([255 * mask] * 3, 2)), view.labels(tf.constant(mask), 255)
    top, left, bottom, right = view.boxes(tf.constant([[15.0, 20, 35, 44]]))[0].numpy()
    y, x = np.mgrid[:64, :64] + 0.5
    assert np.array_equal(labels == 1, (y >= top) & (y < bottom) & (x >= left) & (x < right))
    turned = [
        augment.random_rotation(photo, 30, seed_of(number)),
        augment.random_rotation(labels[..., None], 30, seed_of(number), 255),
    ]
    for image, classes in ((photo, labels.numpy()), (turned[0], turned[1].numpy()[..., 0])):
        is_bright, is_object = image[..., 0].numpy() > 127, classes == 1
        assert is_bright[ndimage.binary_erosion(is_object)].all()
        assert not is_bright[~ndimage.binary_dilation(is_object | (classes == 255))].any()


def test_padding_is_unlabelled():
    view = augment.View((4, 4), tf.ones(2), tf.constant([1.0, 2.0]))
    assert view.labels(tf.ones((2, 2), tf.uint8), 255).numpy().tolist() == [
        [255] * 4,
        *[[255, 255, 1, 1]] * 2,
        [255] * 4,
    ]


def test_sided_classes_swap_and_others_do_not():
    classes = ["back_left_door", "back_right_door", "LeftEye", "RightEye", "upright", "bright light", "turn left"]
    assert flipped_classes(classes) == [1, 0, 3, 2, 4, 5, -1]


def test_a_flipped_example_gets_its_twins_label(tmp_path, photos, learner_for):
    learner, _ = learner_for("classify", photos(tmp_path, 5, ["left", "right"]), "augment.scale=[1, 1]")
    pixels = np.zeros((20, 20, 3), np.uint8)
    pixels[:, :10] = 255
    examples = [
        learner.train_transform({"image": tf.constant(pixels), "label": tf.constant(0, tf.int64)}, seed_of(n))
        for n in range(12)
    ]
    assert {(int(example["label"]), bool(example["image"][32, 12, 0] > 128)) for example in examples} == {
        (0, True),
        (1, False),
    }
