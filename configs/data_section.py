"""The `data` settings: where the data is, and how it is read."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from striate.configs.section import Place, Section, Share, setting


def _as_hex(colour: Any) -> Any:
    if isinstance(colour, list | tuple) and len(colour) == 3:
        return "#" + "".join(f"{int(str(part)):02x}" for part in colour)
    return colour


Colour = Annotated[str, BeforeValidator(_as_hex), Field(pattern="^#[0-9a-fA-F]{6}$")]


def _as_list(value: Any) -> Any:
    """`4,3,2` and `1` are lists too."""
    return value.split(",") if isinstance(value, str) else value


Format = Literal["folders", "csv", "masks", "coco", "yolo", "voc", "labelme", "cvat", "label_studio", "stereo"]
Dedup = Annotated[
    Literal["copies", "exact", "off"],
    BeforeValidator(lambda value: "off" if str(value).lower() in ("false", "no", "none") else value),
]


class Data(Section):
    path: Place | None = setting(None, "The data set's root, or its annotation file. Layout and splits are recognised.")
    train: Place | None = setting(None, "The training split's folder or annotation file, named outright.")
    val: Place | None = setting(None, "The validation split's folder or annotation file.")
    test: Place | None = setting(None, "The test split's folder or annotation file.")
    images: Place | None = setting(None, "The image folder, where an annotation file does not say.")
    format: Format | None = setting(None, "The layout, where it should not be recognised.")
    tfds: str | None = setting(None, "A TensorFlow Datasets name or prepared folder.")
    sample: bool = setting(False, "Use the task's built-in sample when no other data is named.")
    path_column: str | None = setting(None, "The CSV column of image paths.")
    label_column: str | None = setting(None, "The CSV column of labels.")
    group_column: str | None = setting(None, "A CSV column (patient, video) whose rows stay in one automatic split.")
    group_by: str | None = setting(
        None,
        "Keeps images in one automatic split: `folder`, or a regular expression whose match in a path names a group.",
    )
    corrections: Path | None = setting(None, "A CSV that excludes, relabels or accepts files. `check` writes a draft.")
    rename: dict[str, str | None] = setting(
        {}, "New names for classes or mask colours. The same name merges them, and `ignore` leaves one out."
    )
    dedup: Dedup = setting(
        "copies",
        "Which training images are left out for being held out too: proven `copies`, `exact` pixels, or `off`.",
    )
    bands: Annotated[list[int], BeforeValidator(_as_list)] | None = setting(
        None, "The one or three bands of a multi-band image to use, counted from 1."
    )
    pixel_range: Annotated[tuple[float, float], BeforeValidator(_as_list)] | None = setting(
        None, "The values of 16-bit and float images that are black and white. By default from the training images."
    )
    box_format: Literal["xywh", "xyxy"] | None = setting(
        None, "What a COCO or VOC box's numbers are, where they break the format's rule."
    )
    crowds: Literal["ignore", "objects"] | None = setting(
        None, "Whether COCO's iscrowd=1 marks regions to `ignore`, or single `objects`."
    )
    mask_values: Literal["id", "class", "class_and_id"] | None = setting(
        None,
        "What a mask's value is: an object's `id`, the `class` of each connected region, or class * 1000 + n.",
    )
    val_share: Share = setting(0.1, "The share held out for validation, when the data has no such split.", gt=0)
    test_share: Share = setting(0.15, "The share held out for testing, when the data has no such split.", gt=0)
    max_unreadable: Share = setting(0.05, "The share of images, rounded up, that may be set aside as unreadable.")
    image_size: Annotated[int, Field(ge=16, le=4096)] | Literal["auto"] = setting(
        224,
        "The network's input in pixels: the square's side, the training crop's, or the longer side. "
        "`auto` follows the images, their objects and the limits.",
    )
    classes: list[str] | None = setting(
        None,
        "Class names by mask value or YOLO number, or a mapping from names to colours.",
    )
    colours: list[Colour] | None = setting(None, "Each class's colour, as '#rrggbb' or [r, g, b].")
    ignore_label: Annotated[int, Field(ge=0)] | Colour | None = setting(
        None,
        "The mask value or colour that counts for nothing. By default 255, unless masks are binary.",
    )
    max_side: int | None = setting(
        None,
        "Shrink larger images to this longer side. By default, as far as masks or disparities allow.",
        ge=32,
    )

    @property
    def image_folder(self) -> Path | None:
        return Path(self.images) if self.images else None

    @model_validator(mode="before")
    @classmethod
    def _colours_by_name(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(classes := values.get("classes"), dict):
            return values | {"classes": [*classes], "colours": [*classes.values()]}
        return values

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.val_share + self.test_share > 0.9:
            raise ValueError("val_share and test_share leave too little for training; keep their sum at most 0.9")
        if self.classes and len(set(self.classes)) < len(self.classes):
            raise ValueError("classes has a name twice")
        if self.colours and len(set(self.colours)) != len(self.classes or []):
            raise ValueError("colours needs one different colour for each name in classes")
        if self.bands is not None and (len(self.bands) not in (1, 3) or min(self.bands) < 1):
            raise ValueError("bands needs one band or three, counted from 1, as in [4, 3, 2]")
        if self.pixel_range and self.pixel_range[0] >= self.pixel_range[1]:
            raise ValueError("pixel_range needs the lower value first")
        if self.group_by and self.group_column:
            raise ValueError("group_by and group_column both give groups; keep one")
        try:
            re.compile(self.group_by or "")
        except re.error as error:
            raise ValueError(f"group_by is neither `folder` nor a regular expression: {error}") from None
        if self.tfds and (self.path or self.train or self.val or self.test):
            raise ValueError("tfds replaces path, train, val and test; give one or the other")
        return self
