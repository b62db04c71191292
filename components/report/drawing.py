"""Results drawn on photos."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Colours = Sequence[Sequence[int]]


def palette(count: int) -> list[list[int]]:
    """Hues a golden angle apart, so that neighbours in the list never look alike."""
    shades = [(0.85, 0.95), (0.6, 0.7), (0.45, 1.0)]
    return [[round(255 * part) for part in colorsys.hsv_to_rgb(0.6 + i * 0.382, *shades[i % 3])] for i in range(count)]


def palette_image(labels: np.ndarray, colours: Colours) -> Image.Image:
    """A palette image whose indexes are the labels. Those without a colour are black."""
    image = Image.fromarray(labels.astype(np.uint8, copy=False))
    image.putpalette([part for colour in colours for part in colour] + [0, 0, 0] * (256 - len(colours)))
    return image


def overlay_labels(image: Image.Image, labels: np.ndarray, colours: Colours) -> Image.Image:
    return Image.blend(
        image, palette_image(labels, colours).resize(image.size, Image.Resampling.NEAREST).convert("RGB"), 0.5
    )


def heat_map(values: np.ndarray) -> Image.Image:
    """[H, W] from 0 to 1, in the `inferno` colour map."""
    from matplotlib import colormaps

    colours = colormaps["inferno"](np.arange(256), bytes=True)[:, :3]
    return palette_image(255 * np.nan_to_num(values).clip(0, 1), colours.tolist()).convert("RGB")


def overlay_heat_map(image: Image.Image, heat: np.ndarray) -> Image.Image:
    """Upsamples a heatmap in [0, 1] and blends it over a photo."""
    stretched = Image.fromarray(heat.astype(np.float32)).resize(image.size, Image.Resampling.BILINEAR)
    return Image.blend(image, heat_map(np.asarray(stretched)), 0.6)


def side_by_side(pictures: list[Image.Image]) -> Image.Image:
    sheet = Image.new("RGB", (sum(picture.width + 4 for picture in pictures) - 4, pictures[0].height), "white")
    for index, picture in enumerate(pictures):
        sheet.paste(picture, (index * (picture.width + 4), 0))
    return sheet


def draw_boxes(
    image: Image.Image, boxes: np.ndarray, masks: Sequence[np.ndarray | None], captions: list[str], colours: Colours
) -> Image.Image:
    """Each object's mask, box and caption. A mask, from 0 to 1, is stretched over its box."""
    image = image.copy()
    draw = ImageDraw.Draw(image)
    font = ImageFont.load_default(max(10, max(image.size) // 55))
    for box, mask, colour in zip(boxes.round().astype(int).tolist(), masks, colours, strict=True):
        size = (box[2] - box[0], box[3] - box[1])
        if mask is not None and min(size) > 0:
            stretched = Image.fromarray((255 * mask).astype(np.uint8)).resize(size, Image.Resampling.BILINEAR)
            image.paste(tuple(colour), box, stretched.point(lambda level: 115 if level > 127 else 0))
    for box, caption, colour in zip(boxes.tolist(), captions, colours, strict=True):
        draw.rectangle(box, outline=tuple(colour), width=max(1, max(image.size) // 500))
        draw.text((box[0] + 2, box[1]), caption, "white", font, stroke_width=1, stroke_fill="black")
    return image
