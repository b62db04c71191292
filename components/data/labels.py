"""Data-set-level label metadata, as determined by ingest."""

from dataclasses import asdict, dataclass, fields
from typing import Any, ClassVar, Self

from striate.components.data.rasters import PLAIN, PixelFormat


@dataclass(frozen=True)
class Labels:
    """A task adds its own fields in a subclass. They are stored with the records, the weights and the ONNX file."""

    classes: list[str]
    pixels: PixelFormat = PLAIN
    # The fields that only say how results are shown or scored. Changing one rebuilds no record and trains nothing.
    DISPLAY_FIELDS: ClassVar[tuple[str, ...]] = ()

    @property
    def encoding(self) -> dict[str, Any]:
        """All that records depend on besides the classes, as JSON."""
        skipped = ("classes", "pixels", *self.DISPLAY_FIELDS)
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in skipped}
        return values if self.pixels == PLAIN else values | {"pixels": asdict(self.pixels)}

    @property
    def display(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.DISPLAY_FIELDS}

    @classmethod
    def of(cls, classes: list[str], values: dict[str, Any]) -> Self:
        """From stored values of `encoding` and `display`. Other keys are ignored."""
        known = {field.name: values[field.name] for field in fields(cls) if field.name in values}
        return cls(classes, **known | {"pixels": PixelFormat(**values.get("pixels", {}))})

    def as_json(self) -> dict[str, Any]:
        return {"classes": self.classes, "encoding": self.encoding, "display": self.display}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls.of(stored["classes"], stored["encoding"] | stored["display"])
