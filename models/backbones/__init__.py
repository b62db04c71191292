"""The backbone table. Reading it does not import TensorFlow."""

import importlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from striate.models.backbones.base import Backbone, Options


@dataclass(frozen=True)
class Entry:
    module: str  # has `build(options, **arguments)`
    imagenet: str | None = None  # the Hugging Face repository of its weights
    arguments: dict[str, Any] = field(default_factory=dict)
    quantises: bool = False  # whether int8 is worth trying by default


BACKBONES = {
    "lenet5": Entry("striate.models.backbones.lenet"),
    "mobilenet_v3": Entry("striate.models.backbones.mobilenet", "timm/mobilenetv3_large_100.ra_in1k"),
    "resnet18": Entry("striate.models.backbones.resnet", "timm/resnet18.tv_in1k", {"depth": 18}, True),
    "resnet34": Entry("striate.models.backbones.resnet", "timm/resnet34.tv_in1k", {"depth": 34}, True),
    "resnet50": Entry("striate.models.backbones.resnet", "timm/resnet50.a1_in1k", {"depth": 50}, True),
    "resnet101": Entry("striate.models.backbones.resnet", "timm/resnet101.a1_in1k", {"depth": 101}, True),
    "resnet152": Entry("striate.models.backbones.resnet", "timm/resnet152.a1_in1k", {"depth": 152}, True),
}


def build_backbone(name: str, options: "Options") -> "Backbone":
    entry = BACKBONES[name]
    return importlib.import_module(entry.module).build(options, **entry.arguments)
