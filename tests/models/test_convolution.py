import gc
import weakref

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from striate.models.layers.convolution import MIN_PATCH_DEPTH, conv2d


@given(
    st.integers(1, 3), st.sampled_from([1, 3, 5]), st.integers(1, 2), st.booleans(), st.booleans(), st.integers(0, 9)
)
def test_a_learning_convolution_and_its_gradients_follow_the_definition(
    count, side, stride, is_dilated, is_padded, seed
):
    random, dilation = np.random.default_rng(seed), 1 + (is_dilated and stride == 1)
    padding = dilation * (side // 2) * is_padded
    x = tf.constant(random.normal(size=(count, *random.integers(9, 13, 2), MIN_PATCH_DEPTH)), tf.float32)
    kernel = tf.constant(random.normal(size=(side, side, MIN_PATCH_DEPTH, 3)), tf.float32)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, kernel])
        found = conv2d(x, kernel, stride, dilation, padding, is_learning=True)
        wide = tf.pad(x, [[0, 0], [padding] * 2, [padding] * 2, [0, 0]])
        height, width = (length - dilation * (side - 1) for length in wide.shape[1:3])
        expected = sum(
            wide[:, i * dilation :, j * dilation :][:, :height:stride, :width:stride] @ kernel[i, j]
            for i, j in np.ndindex(side, side)
        )
    np.testing.assert_allclose(found, expected, atol=1e-3)
    upstream = tf.constant(random.normal(size=expected.shape), tf.float32)
    for ours, theirs in zip(*(tape.gradient(y, [x, kernel], upstream) for y in (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_a_traced_gradient_does_not_keep_its_graph_and_weights_alive():
    def traced_graph():
        kernel = tf.Variable(tf.ones((3, 3, MIN_PATCH_DEPTH, 2)))

        @tf.function(autograph=False)
        def gradient():
            with tf.GradientTape() as tape:
                y = conv2d(tf.ones((2, 3, 3, MIN_PATCH_DEPTH)), kernel, is_learning=True)
            gc.collect()
            return tape.gradient(y, kernel)

        np.testing.assert_array_equal(gradient(), 2)
        return weakref.ref(gradient.get_concrete_function().graph)

    graph = traced_graph()
    gc.collect()
    assert graph() is None
