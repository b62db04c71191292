"""Grad-CAM (Selvaraju and others, 2017): which parts of an image led a classifier to its answer."""

import numpy as np
import tensorflow as tf

from striate.models.classifier import Classifier


def grad_cam(model: Classifier, pixels: np.ndarray) -> np.ndarray | None:
    """Heatmaps [B, h, w] in [0, 1] for the top class, on the last feature map. None if there is no gradient."""
    assert model.backbone.top is not None
    features = model.backbone(pixels)[model.backbone.coarsest_level]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(features)
        top_logits = tf.reduce_max(model.logits(model.backbone.top(features)), 1)
    is_map = features.shape.rank == 4  # a user's own network may return a vector
    if not is_map or (gradient := tape.gradient(top_logits, features)) is None:
        return None
    channel_weights = gradient.numpy().mean((1, 2), keepdims=True)
    is_spatial = np.ptp(features, (1, 2), keepdims=True) > 0  # a transformer's class token is the same everywhere
    heat = np.sum(features.numpy() * channel_weights * is_spatial, 3).clip(0)
    return heat / heat.max((1, 2), keepdims=True).clip(1e-12)
