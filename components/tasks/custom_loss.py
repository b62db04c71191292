"""A user's own loss: `train.loss=MODULE:FUNCTION`."""

import importlib

import keras
import tensorflow as tf

from striate.configs.errors import InputError

CURE = "It must take targets and logits of one shape, [B, C] or [B, h, w, C], and return [B] or [B, h, w]."


def custom_loss(path: str, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Each example's loss [B]. `targets` are distributions over the classes, and all zero where nothing is labelled."""
    module, _, name = path.partition(":")
    try:
        function = getattr(importlib.import_module(module), name)
        # A Keras loss object would reduce over the batch, and divide by the replica count as well.
        values = function.call(targets, logits) if isinstance(function, keras.Loss) else function(targets, logits)
        values = tf.cast(values, tf.float32)
    except Exception as error:  # whatever the user's code raises
        cause = " ".join(str(error).split())[:400]
        raise InputError(f"train.loss={path} cannot be used: {type(error).__name__}: {cause}.", CURE) from error
    if values.shape.rank == 0:  # the batch's mean, which gives the same gradient
        return tf.fill(targets.shape[:1], values)
    if values.shape.is_compatible_with(targets.shape[:1]):
        return values
    if not values.shape.is_compatible_with(targets.shape[:-1]):
        raise InputError(f"train.loss={path} returns the shape {values.shape} for logits of {logits.shape}.", CURE)
    labelled_share = tf.reduce_sum(targets, -1)
    return tf.reduce_mean(values * labelled_share, (1, 2))
