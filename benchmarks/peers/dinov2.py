"""A frozen DINOv2 ViT-S/14, and the pyramid that the two dense peers build on it."""

import harness
import timm
import torch
from torch import nn
from torch.nn import functional

NAME = "vit_small_patch14_dinov2.lvd142m"
TAPS = [5, 8, 11]  # blocks, counted from 0
WIDTH = 64
STRIDE = 16


def standardise(pixels):
    """From [B, 3, H, W], 0 to 255."""
    mean, std = (255 * torch.tensor(values)[:, None, None] for values in (harness.MEAN, harness.STD))
    return (pixels - mean) / std


def transformer(**options):
    return timm.create_model(NAME, pretrained=True, num_classes=0, **options).eval().requires_grad_(False)


def token_maps(network, images):
    """[B, 3 x 384, H / 16, W / 16], for standardised images whose sides are multiples of 16."""
    size = [14 * side // STRIDE for side in images.shape[2:]]
    shrunk = functional.interpolate(images, size, mode="bilinear", antialias=True)
    with torch.no_grad(), harness.fastest_precision():
        maps = torch.cat(network.forward_intermediates(shrunk, TAPS, norm=True, intermediates_only=True), 1)
    return maps.bfloat16() if harness.HAS_BFLOAT16 else maps


def conv_block(inputs, size):
    return nn.Sequential(nn.Conv2d(inputs, WIDTH, size, padding="same", bias=False), nn.BatchNorm2d(WIDTH), nn.ReLU())


class Pyramid(nn.Module):
    """Maps at strides 4 to 32, top down, from MobileNetV3's frozen early stages and from token maps."""

    def __init__(self):
        super().__init__()
        self.early = timm.create_model("mobilenetv3_large_100.ra_in1k", True, features_only=True, out_indices=[1, 2])
        self.early.blocks = self.early.blocks[:3]
        self.early.requires_grad_(False)
        self.laterals = nn.ModuleList(conv_block(channels, 1) for channels in (24, 40, 384 * len(TAPS), 384))
        self.mixes = nn.ModuleList(conv_block(WIDTH, 3) for _ in self.laterals)

    def forward(self, images, tokens):
        sources = [*self.early(images), tokens, functional.avg_pool2d(tokens[:, -384:], 2, ceil_mode=True)]
        levels = []
        for source, lateral, mix in reversed(list(zip(sources, self.laterals, self.mixes, strict=True))):
            merged = lateral(source)
            if levels:
                merged = merged + functional.interpolate(levels[-1], merged.shape[2:], mode="bilinear")
            levels.append(mix(merged))
        return levels[::-1]
