import keras
import numpy as np
import pytest
import tensorflow as tf

from striate.components.train.optimiser import Optimiser, learning_rate
from striate.configs.schema import Train

START = [[1.0, -2.0]]


def after(gradients, scale_loss=False, multiple=1.0, **settings):
    weight = tf.Variable(START)
    optimiser = Optimiser(Train(**settings), {"w": weight}, {"w": multiple}, scale_loss)
    optimiser.start_averages()
    for step, gradient in enumerate(gradients):
        tf.function(optimiser.apply, autograph=False)([tf.constant([gradient])], tf.constant(0.1), tf.constant(step))
    return weight.numpy()[0], optimiser


def test_adamw_equals_keras():
    gradients, weight = [[0.5, -1.0], [0.1, 2.0], [-3.0, 0.2]], keras.Variable(START)
    reference = keras.optimizers.AdamW(0.1, weight_decay=0.2, epsilon=1e-8)
    for gradient in gradients:
        reference.apply([tf.constant([gradient])], [weight])
    np.testing.assert_allclose(after(gradients, weight_decay=0.2)[0], weight.numpy()[0], atol=1e-5)


@pytest.mark.parametrize(
    ("gradients", "settings", "expected"),
    [
        ([[1.0, 0.0], [1.0, 0.0]], {}, [1 - 0.1 - 0.19, -2]),
        ([[1.0, 0.0]], {"multiple": 0.5}, [0.95, -2]),
        ([[0.0, 0.0]], {"weight_decay": 0.5}, [0.95, -1.9]),
        ([[0.0, 0.0]], {"l2": 0.5}, [0.9, -1.8]),
        ([[0.0, 0.0]], {"l1": 0.5}, [0.95, -1.95]),
        ([[30.0, 40.0]], {"clip_norm": 5}, [0.7, -2.4]),
        ([[4096.0, 0.0]], {"scale_loss": True}, [0.9, -2]),
    ],
)
def test_sgd_matches_a_hand_computed_update(gradients, settings, expected):
    np.testing.assert_allclose(after(gradients, optimizer="sgd", **settings)[0], expected, atol=1e-6)


def test_an_overflow_in_float16_skips_the_update_and_halves_the_scale():
    weight, optimiser = after([[np.inf, 1.0]], scale_loss=True)
    assert (weight.tolist(), optimiser.loss_scale.numpy()) == (START[0], 2048)


def test_the_average_follows_the_weights():
    _, optimiser = after([[10.0, 0.0]], optimizer="sgd", ema=0.05)
    assert optimiser.averages["w"].numpy()[0] == pytest.approx([0.05, -2])


@pytest.mark.parametrize(("schedule", "late"), [("cosine", 0.1464), ("linear", 0.25), ("step", 0.1), ("constant", 1)])
def test_the_rate_warms_up_and_then_decays(schedule, late):
    settings = Train(learning_rate=1, warmup_steps=10, schedule=schedule)
    assert [learning_rate(settings, step, 110, 1) for step in (0, 4, 10, 85)] == pytest.approx(
        [0.1, 0.5, 1, late], abs=1e-4
    )


def test_the_rate_follows_the_global_batch():
    assert [learning_rate(Train(learning_rate=1, optimizer=name), 10, 99, 4) for name in ("sgd", "adamw")] == [4, 2]
