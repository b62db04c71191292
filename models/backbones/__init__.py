"""The backbone table. Reading it does not import TensorFlow."""

import importlib
import re
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from striate.models.backbones.base import Backbone, BackboneOptions


@dataclass(frozen=True)
class Entry:
    module: str  # has `build(options, **arguments)`
    imagenet: str | None = None  # the Hugging Face repository of its weights
    arguments: dict[str, Any] = field(default_factory=dict)
    quantises: bool = False  # whether int8 is worth trying by default
    has_pyramid: bool = True
    activation: str = "relu"  # the activation that its published weights were trained with
    is_transformer: bool = False  # its frozen blocks are computed once, and cached
    early_stages: str | None = None  # the backbone that lends it the finer levels of a pyramid, with their weights
    cpu_bfloat16: bool = True  # whether bfloat16 is faster than float32, on a CPU that has it


FAST_BACKBONE = "mobilenet_v3"  # for when a transformer cannot be afforded
DEPTH = 12  # a transformer's blocks


def _dinov2(size: str, width: int) -> Entry:
    repository = f"timm/vit_{size}_patch14_dinov2.lvd142m"
    module = "striate.models.backbones.dinov2"
    return Entry(module, repository, {"width": width}, True, is_transformer=True, early_stages="mobilenet_v3")


BACKBONES = {
    "alexnet": Entry("striate.models.backbones.classic.alexnet"),
    "densenet121": Entry("striate.models.backbones.densenet", "timm/densenet121.tv_in1k"),
    "dinov2_base": _dinov2("base", 768),
    "dinov2_small": _dinov2("small", 384),
    "filter_bank": Entry("striate.models.backbones.fixed", arguments={"filters": True}, has_pyramid=False),
    "googlenet": Entry("striate.models.backbones.classic.googlenet"),
    "lenet5": Entry("striate.models.backbones.classic.lenet"),
    "mobilenet_v3": Entry(
        "striate.models.backbones.mobilenet",
        "timm/mobilenetv3_large_100.ra_in1k",
        activation="hard_swish",
        cpu_bfloat16=False,
    ),
    "pixels": Entry("striate.models.backbones.fixed", arguments={"filters": False}, has_pyramid=False),
    "resnet18": Entry("striate.models.backbones.resnet", "timm/resnet18.tv_in1k", {"depth": 18}, True),
    "resnet20": Entry("striate.models.backbones.resnet", None, {"depth": 20}),
    "resnet34": Entry("striate.models.backbones.resnet", "timm/resnet34.tv_in1k", {"depth": 34}, True),
    "resnet50": Entry("striate.models.backbones.resnet", "timm/resnet50.a1_in1k", {"depth": 50}, True),
    "resnet101": Entry("striate.models.backbones.resnet", "timm/resnet101.a1_in1k", {"depth": 101}, True),
    "resnet152": Entry("striate.models.backbones.resnet", "timm/resnet152.a1_in1k", {"depth": 152}, True),
    "small_cnn": Entry("striate.models.backbones.small_cnn"),
    "vgg16": Entry("striate.models.backbones.classic.vgg", "timm/vgg16.tv_in1k", {"depth": 16}),
    "vgg19": Entry("striate.models.backbones.classic.vgg", "timm/vgg19.tv_in1k", {"depth": 19}),
}
# MODULE:FUNCTION, for a custom network or loss.
IMPORT_PATH = re.compile(r"(?P<module>\w+(\.\w+)*):(?P<function>\w+)")


class BackboneError(Exception):
    """A user's own network cannot be used. Its arguments are the cause and the cure."""


def entry_for(name: str) -> Entry:
    if own := IMPORT_PATH.fullmatch(name):
        return Entry("striate.models.backbones.custom", arguments=own.groupdict())
    return BACKBONES[name]


def build_backbone(name: str, options: BackboneOptions) -> Backbone:
    entry = entry_for(name)
    return importlib.import_module(entry.module).build(replace(options, name=name), **entry.arguments)
