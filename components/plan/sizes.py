"""The input sizes that a data set calls for."""

import math

from striate.components.plan.survey import Survey
from striate.configs.schema import Config

USUAL_SIZE = 224
CLASSIFIER_SIZES = (224, 196, 168, 140, 112)  # multiples of a transformer's patch
PATCH_MEMORY_SIZES = (320, 256, 208, 160, 112)  # an anomaly detector's, as the side of a square of the same area
MAX_ENLARGEMENT = 3  # of a small image, for either
DETECTOR_SIZES = (4096, 3072, 2048, 1536, 1280, 1024, 768, 640, 512, 448, 384, 320, 256)
MIN_DETECTOR_SIZE = 320  # unless time or latency forbid it
OBJECT_PIXELS = 24  # three quarters of the objects are to be at least this large
GENEROUS_OBJECT_PIXELS = 40  # for a run with time to spare
MAX_DETECTOR_ENLARGEMENT = 1.3
MAX_WHOLE_SIZE = 1024  # a detector's larger inputs are cut into tiles
MIN_TILE = 384
TILE_OBJECTS = 4  # tiles overlap by a quarter, which is to hold a large object


def ladder(config: Config, data: Survey) -> list[int]:
    """The size that suits the data, and then smaller ones for when that costs too much."""
    if config.data.image_size != "auto":
        return [config.data.image_size]
    if config.unit in ("image", "patch"):
        usual = CLASSIFIER_SIZES if config.unit == "image" else PATCH_MEMORY_SIZES
        return [size for size in usual if size <= max(MAX_ENLARGEMENT * max(data.size), usual[-1])]
    if config.unit == "object":
        return [size for size in DETECTOR_SIZES if size <= _for_objects(config, data, OBJECT_PIXELS)]
    return [USUAL_SIZE]


def larger(config: Config, data: Survey) -> int:
    """The size for a run with time to spare."""
    if config.data.image_size == "auto" and config.unit == "object":
        return _for_objects(config, data, GENEROUS_OBJECT_PIXELS)
    return ladder(config, data)[0]


def _for_objects(config: Config, data: Survey, pixels: int) -> int:
    """The smallest size that shows small objects at about `pixels`, as far as the images have that much detail."""
    longest = max(data.size)
    detail = longest if longest > MAX_WHOLE_SIZE else min(MAX_DETECTOR_ENLARGEMENT * longest, MAX_WHOLE_SIZE)
    wanted = max(min(pixels / (data.small_object or 1), detail), MIN_DETECTOR_SIZE)
    size = min((size for size in DETECTOR_SIZES if size >= 0.95 * wanted), default=DETECTOR_SIZES[0])
    return size if tile(config, data, size) else min(size, MAX_WHOLE_SIZE)


def tile(config: Config, data: Survey, image_size: int) -> int:
    """A detector's tiles' side. 0 if images are to be taken whole, as when some objects are too large for tiles."""
    if config.model.tile_size is not None:
        return config.model.tile_size
    if config.unit != "object" or config.data.image_size != "auto" or image_size <= MAX_WHOLE_SIZE:
        return 0
    large_object = (data.large_object or 1) * min(image_size, max(data.size))
    side = max(MIN_TILE, 32 * math.ceil(TILE_OBJECTS * large_object / 32))
    return side if side <= MAX_WHOLE_SIZE else 0
