"""Writes the timm logits and tokens that tests/models expects. Run it with the peers' Python."""

import json
from pathlib import Path

import numpy as np
import timm
import torch

MODELS = {
    "resnet18": "resnet18.tv_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenet_v3": "mobilenetv3_large_100.ra_in1k",
    "vgg16": "vgg16.tv_in1k",
    "densenet121": "densenet121.tv_in1k",
}
EVEN = ("vgg16", "densenet121")  # timm's pools drop an odd last row, where Striate's keep it

TESTS = Path(__file__).parents[1] / "tests/models"


def standardised(pixels):
    return torch.from_numpy((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).permute(0, 3, 1, 2).float()


batch = standardised(np.random.default_rng(0).integers(0, 256, (2, 75, 98, 3), np.uint8))
with torch.no_grad():
    logits = {
        name: timm.create_model(source, pretrained=True).eval()(batch[..., :64, :96] if name in EVEN else batch)
        for name, source in MODELS.items()
    }
sampled = {name: values[:, ::20].double().numpy().round(5).tolist() for name, values in logits.items()}
(TESTS / "timm_logits.json").write_text(json.dumps(sampled) + "\n")

# DINOv2 has no logits. These sizes shrink its position grid along both axes, and enlarge it along one.
transformer = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, dynamic_img_size=True).eval()
tokens = {}
for size in ((70, 98), (560, 42)):
    with torch.no_grad():
        values = transformer.forward_features(
            standardised(np.random.default_rng(0).integers(0, 256, (1, *size, 3), np.uint8))
        )
    tokens["{} {}".format(*size)] = values[0, ::7, ::24].double().numpy().round(5).tolist()
(TESTS / "timm_tokens.json").write_text(json.dumps(tokens) + "\n")
