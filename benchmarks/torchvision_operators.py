"""Compares RoIAlign, NMS, box coding and mask pasting with torchvision's, on random inputs.

usage: python benchmarks/torchvision_operators.py PYTHON_WITH_TORCHVISION
"""

import subprocess
import sys
import tempfile

import numpy as np

random = np.random.default_rng(0)
FEATURES = random.normal(size=(1, 25, 40, 8)).astype(np.float32)
BOXES, OTHERS = np.sort(random.uniform(0, [100, 160], (2, 200, 2, 2)), 2).reshape(2, 200, 4).astype(np.float32)
DELTAS = random.normal(0, 3, (200, 4)).astype(np.float32)
MASKS = random.random((200, 7, 7)).repeat(4, 1).repeat(4, 2).astype(np.float32)
XY = [1, 0, 3, 2]


def theirs(path):
    import torch
    from torchvision import ops
    from torchvision.models.detection._utils import BoxCoder

    boxes, others, deltas = (torch.from_numpy(x[:, XY].copy()) for x in (BOXES, OTHERS, DELTAS))
    planes, coder = torch.from_numpy(FEATURES).permute(0, 3, 1, 2), BoxCoder((10, 10, 5, 5))
    results = {
        f"roi_align {n}": ops.roi_align(planes, [boxes], 7, 0.25, n, aligned=True).permute(0, 2, 3, 1) for n in (1, 2)
    }
    results |= {"nms": ops.nms(boxes, -torch.arange(200.0), 0.4), "encode": coder.encode_single(boxes, others)[:, XY]}
    results["decode"] = coder.decode_single(deltas, boxes)[:, XY]
    # torchvision's own pasting rounds boxes to whole pixels, so the reference is grid_sample, as in detectron2.
    y, x = torch.meshgrid(torch.arange(100) + 0.5, torch.arange(160) + 0.5, indexing="ij")
    grid = (torch.stack([x, y], 2) - boxes[:, None, None, :2]) / (boxes[:, 2:] - boxes[:, :2])[:, None, None] * 2 - 1
    results["paste"] = (
        torch.nn.functional.grid_sample(torch.from_numpy(MASKS)[:, None], grid, align_corners=False)[:, 0] >= 0.5
    )
    np.savez(path, **{name: value.numpy() for name, value in results.items()})


def ours(expected):
    import tensorflow as tf

    from striate.components.data import segmentation
    from striate.components.tasks.instances.paste_masks import paste_mask
    from striate.models.mask_rcnn import boxes, nms, roi_align

    features, regions, zeros = {2: tf.constant(FEATURES)}, tf.constant(BOXES), tf.zeros(200, tf.int32)
    results = {
        "encode": boxes.encode(regions, OTHERS, (10, 10, 5, 5)),
        "decode": boxes.decode(DELTAS, regions, (10, 10, 5, 5)),
    }
    for n in (1, 2):
        results[f"roi_align {n}, training"] = roi_align.roi_align(features, regions[None], zeros[None], 7, n)
        results[f"roi_align {n}, inference"] = roi_align.PackedPyramid(features).roi_align(regions, zeros, zeros, 7, n)
    results["nms"] = np.flatnonzero(nms.nms(regions[None], 0.4)[0])
    for name, value in results.items():
        np.testing.assert_allclose(value, reference := expected[name.partition(",")[0]], rtol=1e-4, atol=1e-3)
        print(f"{name}: differs by at most {np.max(np.abs(value - reference) / np.maximum(1, np.abs(reference))):.1e}")
    masks = [
        segmentation.to_mask(paste_mask(mask, box[XY], (160, 100)), (160, 100))
        for mask, box in zip(MASKS, BOXES, strict=True)
    ]
    print(f"paste: {np.sum(masks != expected['paste'])} of {np.size(masks):,} pixels differ")


if sys.argv[1] == "--theirs":
    theirs(sys.argv[2])
else:
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        subprocess.run([sys.argv[1], __file__, "--theirs", file.name], check=True)
        ours(np.load(file.name))
