"""Fixed features for baselines: raw pixels, and a bank of classic filters."""

import functools

import numpy as np
import tensorflow as tf

from striate.models.backbones.base import Backbone, BackboneOptions
from striate.models.backbones.staged import StagedBackbone
from striate.models.layers.containers import Sequential
from striate.models.layers.functional import adaptive_avg_pool, flatten

# Larger images are average-pooled to these sides.
PIXEL_SIDE = 32
FILTER_SIDE = 64
CELLS = 7  # along each side of the output
RADIUS = 5  # of every filter, from its centre
WAVELENGTHS = (4, 8)
WAVE_DIRECTIONS = 4
BINS = 9
CHANNELS = 3 + 2 + len(WAVELENGTHS) * WAVE_DIRECTIONS + BINS


def build(options: BackboneOptions, filters: bool) -> Backbone:
    side = min(options.image_size, FILTER_SIDE if filters else PIXEL_SIDE)
    shrink = functools.partial(adaptive_avg_pool, rows=side, columns=side)
    if not filters:
        return StagedBackbone(options, [(Sequential(shrink), 3)], Sequential(flatten), 3 * side**2)
    return StagedBackbone(
        options, [(Sequential(shrink, responses), CHANNELS)], Sequential(flatten), CHANNELS * CELLS**2
    )


def kernels() -> np.ndarray:
    """[y, x, colour, filter]: a Gaussian of each colour; then, on grey, Sobel's x and y, and Gabor's even and odd."""
    y, x = np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : RADIUS + 1]

    def gaussian(stddev: float) -> np.ndarray:
        window = np.exp(-(x**2 + y**2) / (2 * stddev**2))
        return window / window.sum()

    sobel = np.pad(np.outer([1, 2, 1], [-1, 0, 1]) / 8, RADIUS - 1)
    waves = [
        (np.exp(2j * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / length), gaussian(0.35 * length))
        for length in WAVELENGTHS
        for angle in np.arange(WAVE_DIRECTIONS) * np.pi / WAVE_DIRECTIONS
    ]
    gabors = np.array([(wave - np.sum(wave * window)) * window for wave, window in waves])  # zero DC response
    grey = np.stack([sobel, sobel.T, *gabors.real, *gabors.imag], 2)[:, :, None].repeat(3, 2) / 3
    return np.concatenate([gaussian(1.0)[..., None, None] * np.eye(3), grey], 3).astype(np.float32)


def responses(pixels: tf.Tensor) -> tf.Tensor:
    """Per cell: blurred colour, x and y edge magnitude, Gabor energy, and a histogram of oriented gradients."""
    padded = tf.pad(tf.cast(pixels, tf.float32), [[0, 0], [RADIUS, RADIUS], [RADIUS, RADIUS], [0, 0]], "REFLECT")
    gabors = len(WAVELENGTHS) * WAVE_DIRECTIONS
    colour, gradient, even, odd = tf.split(tf.nn.conv2d(padded, kernels(), 1, "VALID"), [3, 2, gabors, gabors], 3)
    angles = np.arange(BINS) * np.pi / BINS
    edge = float(np.cos(np.pi / BINS))
    along = tf.abs(tf.nn.conv2d(gradient, np.array([[[np.cos(angles), np.sin(angles)]]], np.float32), 1, "VALID"))
    # Each gradient votes, weighted by its magnitude, for the bins within one bin width of its orientation.
    votes = tf.nn.relu(along - edge * tf.sqrt(tf.reduce_sum(gradient * gradient, 3, keepdims=True) + 1e-12))
    histograms = adaptive_avg_pool(votes, CELLS, CELLS) / (1 - edge)
    histograms *= tf.math.rsqrt(tf.reduce_sum(histograms * histograms, 3, keepdims=True) + 1e-3)
    maps = tf.concat([colour, tf.abs(gradient), tf.sqrt(even * even + odd * odd + 1e-12)], 3)
    return tf.cast(tf.concat([adaptive_avg_pool(maps, CELLS, CELLS), histograms], 3), pixels.dtype)
