import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from striate.models.mask_rcnn import anchors, boxes, mask_head, matching, nms, roi_align


def floats(values):
    return tf.constant(values, tf.float32)


def random_boxes(random, shape, side):
    return np.sort(random.uniform(0, side, (*shape, 2, 2)), -2).reshape(*shape, 4).astype(np.float32)


def both_ways(features, regions, level, size, samples):
    image = np.repeat(np.arange(regions.shape[0], dtype=np.int32), regions.shape[1])
    cropped = roi_align.PackedPyramid(features).roi_align(
        tf.reshape(regions, (-1, 4)), tf.reshape(level, [-1]), image, size, samples
    )
    return roi_align.roi_align(features, regions, level, size, samples), cropped


def test_roi_align_matches_a_hand_computed_grid():
    # The map is 5y + x at pixel centres. The box covers 1 to 3, so its bins' centres are pixels 1 and 2.
    ramp = {0: tf.reshape(tf.range(25.0), (1, 5, 5, 1))}
    for pooled in both_ways(ramp, floats([[[1, 1, 3, 3], [0, 0, 1, 5]]]), tf.zeros((1, 2), tf.int32), 2, 1):
        np.testing.assert_allclose(pooled[0, ..., 0], [[6, 7], [11, 12]], atol=1e-5)
        # Rows -0.25 (held at the edge) and 0.25; columns 0.75 and 3.25.
        np.testing.assert_allclose(pooled[1, ..., 0], [[0.75, 3.25], [2, 4.5]], atol=1e-5)


@given(st.integers(0, 1000), st.sampled_from([1, 2]))
def test_training_and_inference_pool_the_same_values(seed, samples):
    random = np.random.default_rng(seed)
    features = {level: floats(random.normal(size=(2, 64 >> level, 96 >> level, 3))) for level in (2, 3, 4, 5)}
    regions, level = floats(random_boxes(random, (2, 5), 64)), tf.constant(random.integers(4, size=(2, 5)), tf.int32)
    np.testing.assert_allclose(*both_ways(features, regions, level, 7, samples), atol=1e-4)


def test_levels_follow_the_papers_formula():
    sides = np.array([10, 111, 112, 223, 224, 448, 2000], np.float32)
    found = roi_align.assign_levels(floats([[0, 0, side, side] for side in sides]), (800, 800), [2, 3, 4, 5])
    assert (found + 2).numpy().tolist() == np.floor(4 + np.log2(sides / 224)).clip(2, 5).tolist()


def test_box_coding_matches_a_hand_computed_case():
    reference, box, weights = floats([0, 0, 10, 20]), floats([0, 10, 20, 20]), (10, 10, 5, 5)
    deltas = [5, 2.5, 5 * np.log(2), 5 * np.log(0.5)]
    np.testing.assert_allclose(boxes.encode(box, reference, weights), deltas, rtol=1e-6)
    np.testing.assert_allclose(boxes.decode(floats(deltas), reference, weights), box, atol=1e-5)


def test_growth_is_clamped_and_padding_stays_finite():
    assert boxes.sizes(boxes.decode(floats([0, 0, 99, 99]), floats([0, 0, 16, 16]), (1,) * 4)).numpy() == pytest.approx(
        1000
    )
    assert np.isfinite(boxes.encode(tf.zeros(4), tf.zeros(4), (1,) * 4)).all()


def test_a_suppressed_box_suppresses_nothing():
    # Neighbours overlap by 7/13; the first and third by 4/16.
    chain = floats([[[0, 0, 10, 10], [0, 3, 10, 13], [0, 6, 10, 16]]])
    assert nms.nms(chain, 0.5).numpy().tolist() == [[True, False, True]]


@given(st.integers(0, 1000))
def test_survivors_equal_tensorflows_greedy_nms(seed):
    candidates = random_boxes(np.random.default_rng(seed), (60,), 30)
    expected = tf.image.non_max_suppression(candidates, np.arange(60, 0, -1, dtype=np.float32), 60, 0.3)
    assert np.flatnonzero(nms.nms(floats(candidates[None]), 0.3)[0]).tolist() == expected.numpy().tolist()


def test_overlapping_boxes_of_different_classes_both_stay():
    same = floats([[[0, 0, 10, 10], [0, 1, 10, 11], [0, 0, 10, 11]]])
    _, scores, classes, count = nms.batched_nms(same, floats([[[0.9, 0], [0.8, 0], [0, 0.7]]]), 4, 0.5, 0.05)
    assert (count.numpy().tolist(), classes[0, :2].numpy().tolist()) == ([2], [0, 1])
    np.testing.assert_allclose(scores, [[0.9, 0.7, 0, 0]])


def test_matching_keeps_each_objects_best_anchor_and_leaves_crowds_and_padding_alone():
    true_objects = matching.Targets(
        floats([[[0, 0, 10, 10], [50, 50, 90, 90], [0, 0, 0, 0]]]),
        tf.zeros((1, 3), tf.int32),
        tf.constant([[True, False, False]]),
        tf.constant([[False, True, False]]),
    )
    # IoU 0.5, IoU 0.4, inside the crowd, and far from everything.
    candidates = floats([[[0, 0, 10, 20], [0, 0, 10, 25], [60, 60, 70, 70], [20, 20, 30, 30]]])
    _, is_positive, is_negative = matching.match(candidates, true_objects, 0.3, 0.7, keep_best=True)
    assert is_positive.numpy().tolist() == [[True, False, False, False]]
    assert is_negative.numpy().tolist() == [[False, False, False, True]]


def test_sampling_caps_positives_and_fills_up_with_negatives():
    kind, draws = np.array([[1] * 6 + [0] * 3 + [-1] * 3]), floats(np.random.default_rng(0).random((1, 12)))
    chosen = matching.sample(tf.zeros((1, 12), tf.int32), tf.constant(kind == 1), tf.constant(kind == 0), draws, 8, 2)
    assert kind[0, chosen.index[0, :5]].tolist() == [1, 1, 0, 0, 0]
    assert chosen.is_used.numpy().tolist() == [[True] * 5 + [False] * 3]


def test_a_mask_target_is_cropped_to_the_proposal():
    full = tf.fill((1, 56, 56), np.uint8(255))
    target = mask_head.mask_targets(full, floats([[0, 0, 10, 10]]), floats([[0, 5, 10, 15]]))[0].numpy()
    np.testing.assert_allclose(target, np.tile([1] * 14 + [0] * 14, (28, 1)), atol=1e-6)


@pytest.mark.parametrize(("low", "high", "aspect"), [(6, 20, 1), (20, 200, 1), (30, 120, 3)])
def test_anchors_fit_the_datas_objects(low, high, aspect):
    random = np.random.default_rng(0)
    sizes = np.exp(random.uniform(np.log(low), np.log(high), (200, 1))) * [aspect**0.5, aspect**-0.5]
    objects = np.hstack([160 - sizes / 2, 160 + sizes / 2]) + np.tile(random.uniform(-40, 40, (200, 2)), 2)
    grid = anchors.grid(anchors.plan(sizes, 3, 5), (320, 320))
    assert np.median(boxes.pairwise_iou(floats(objects), floats(grid)).numpy().max(1)) > 0.55
