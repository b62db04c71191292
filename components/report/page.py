"""A page as data, and its rendering. All text is escaped; pictures are embedded."""

import base64
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from striate.components.data import images


@dataclass
class Section:
    title: str
    text: str = ""
    items: list[str] = field(default_factory=list)
    table: list[list[Any]] = field(default_factory=list)  # the first row is the header
    charts: list[str] = field(default_factory=list)  # data URIs
    pictures: list[tuple[str, str]] = field(default_factory=list)  # data URI and caption
    picture_width: int = 160


def data_uri(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def image_uri(image: Image.Image, side: int = 320) -> str:
    small = image.resize(images.within(image.size, side), Image.Resampling.BILINEAR, reducing_gap=2)
    return data_uri(images.to_bytes(small, "JPEG", quality=85), "jpeg")


def thumbnail(path: str, side: int = 320) -> str:
    return image_uri(images.preview(path, side), side)


def render(title: str, subtitle: str, figures: dict[str, str], sections: list[Section], lead: str = "") -> bytes:
    import jinja2

    template = jinja2.Template((Path(__file__).parent / "page.html").read_text(), autoescape=True, trim_blocks=True)
    page = template.render(title=title, lead=lead, subtitle=subtitle, figures=figures, sections=sections)
    return page.encode(errors="replace")  # a file name need not be valid text
