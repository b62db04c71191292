"""The page of `striate inspect`."""

import numpy as np
from PIL import Image

from striate.components.analysis.model_summary import Layer
from striate.components.report.page import Section, image_uri, render

DEAD_SHARE = 0.3  # the share of dead units in a layer above which the page warns
MAP_LAYERS = 6
MAPS = 16


def remarks(layers: list[Layer], images: int) -> list[str]:
    """Checks only feature maps: a healthy unit of a dense layer may well be inactive on a few dozen images."""
    return [
        f"{layer.dead_units} of {layer.units} units of {layer.name} never change on these {images} images. "
        "If it was trained here, try a lower train.learning_rate or model.activation=leaky_relu."
        for layer in layers
        if _is_map(layer) and layer.dead_units > DEAD_SHARE * layer.units
    ]


def page(
    title: str,
    figures: dict[str, str],
    table: list[list[str]],
    layers: list[Layer],
    notes: list[str],
    heat_maps: list[tuple[Image.Image, str]],
) -> bytes:
    text = "A multiply-add is two FLOPs. A receptive field, in pixels, leaves out gates that see the whole image."
    sections = [Section("Verdict", items=notes), Section("Layers", text, table=table)]
    if heat_maps:
        pictures = [(image_uri(picture), caption) for picture, caption in heat_maps]
        sections.append(Section("Grad-CAM", "Bright places led to the answer.", pictures=pictures, picture_width=200))
    for first in [layer for layer in layers if layer.kernel.ndim == 4 and layer.kernel.shape[2] == 3][:1]:
        filters = first.kernel.transpose(3, 0, 1, 2)[:128]
        sheet = _tiled(0.5 + filters / (2 * np.abs(filters).max((1, 2, 3), keepdims=True) + 1e-12), 44)
        text = "Well-trained filters are smooth edges and colour patches; noise suggests too little training."
        sections.append(
            Section(
                f"Filters of {first.name}", text, pictures=[(image_uri(sheet, 1100), "")], picture_width=sheet.width
            )
        )
    if maps := list(filter(_is_map, layers)):
        pictures = []
        for index in np.unique(np.linspace(0, len(maps) - 1, MAP_LAYERS).astype(int)):
            planes = maps[index].maps.transpose(2, 0, 1)
            planes = planes[np.argsort(-planes.std((1, 2)))[:MAPS]]
            planes = (planes - planes.min((1, 2), keepdims=True)) / np.ptp(planes, axis=(1, 2), keepdims=True).clip(
                1e-12
            )
            pictures.append((image_uri(_tiled(planes, 64), 1100), maps[index].name))
        sections.append(
            Section("Feature maps", "The liveliest, on the first image.", pictures=pictures, picture_width=MAPS * 66)
        )
    return render("Inspection", title, figures, sections)


def _is_map(layer: Layer) -> bool:
    return layer.maps.ndim == 3 and min(layer.maps.shape[:2]) > 1


def _tiled(tiles: np.ndarray, side: int) -> Image.Image:
    """A grid of images with values in [0, 1], `MAPS` to a row."""
    sheet = Image.new("RGB", (MAPS * (side + 2), -(-len(tiles) // MAPS) * (side + 2)), "white")
    for index, tile in enumerate(tiles):
        picture = Image.fromarray((255 * tile).astype(np.uint8)).resize((side, side), Image.Resampling.NEAREST)
        sheet.paste(picture, (index % MAPS * (side + 2), index // MAPS * (side + 2)))
    return sheet
