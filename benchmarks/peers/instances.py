"""torchvision's Mask R-CNN with narrow heads, on a frozen DINOv2's cached tokens. The score is pycocotools' mask AP.

Each training photo is seen as it is and mirrored, on a canvas of 320 pixels.
"""

import contextlib
import re
import sys
import time

import dinov2
import harness
import numpy as np
import torch
import torchvision
from dinov2 import WIDTH
from harness import ARGS
from PIL import Image
from pycocotools import coco, cocoeval
from pycocotools import mask as run_lengths
from torch import nn
from torch.nn import functional
from torchvision.models.detection import anchor_utils, faster_rcnn, mask_rcnn

SIDE, BATCH, STEPS = 320, 4, 900
random = np.random.default_rng(ARGS.seed)
with contextlib.redirect_stdout(sys.stderr):
    train, test = (coco.COCO(ARGS.data / split / "annotations.json") for split in ("trainingset", "testset"))
categories = sorted(train.cats)
names = [train.cats[category]["name"] for category in categories]
OTHER_SIDE = {"left": "right", "right": "left"}
twins = torch.tensor([names.index(re.sub("left|right", lambda side: OTHER_SIDE[side[0]], name)) for name in names])
network = dinov2.transformer(dynamic_img_size=True)


class Backbone(dinov2.Pyramid):
    out_channels = WIDTH
    tokens = None  # of the batch that is about to be passed in

    def forward(self, images):
        with harness.fastest_precision():
            levels = [level.float() for level in super().forward(images, self.tokens)]
        return dict(zip("01234", [*levels, levels[-1][..., ::2, ::2]], strict=True))


def fitted(planes):
    """[C, H, W], resized to fit the canvas."""
    size = [round(side * SIDE / max(planes.shape[1:])) for side in planes.shape[1:]]
    return functional.interpolate(planes[None].float(), size, mode="bilinear", antialias=True)[0]


def padded(planes):
    return functional.pad(planes, (0, SIDE - planes.shape[2], 0, SIDE - planes.shape[1]))


def photo(path):
    return fitted(torch.from_numpy(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1)) / 255


def tokens_of(canvas):
    return dinov2.token_maps(network, dinov2.standardise(255 * canvas[None]))


def views(image_id):
    """The canvas and the targets, for the photo and for its mirror image."""
    image = photo(ARGS.data / "trainingset" / train.imgs[image_id]["path"])
    objects = train.imgToAnns[image_id]
    masks = fitted(torch.from_numpy(np.stack([train.annToMask(one) for one in objects]))) > 0.5
    is_visible = torch.minimum(masks.any(1).sum(1), masks.any(2).sum(1)) > 1
    masks, classes = masks[is_visible], torch.tensor([categories.index(x["category_id"]) for x in objects])[is_visible]
    for pixels, shapes, labels in ((image, masks, classes), (image.flip(2), masks.flip(2), twins[classes])):
        boxes = torchvision.ops.masks_to_boxes(shapes) + torch.tensor([0, 0, 1, 1])
        yield padded(pixels), {"masks": padded(shapes.byte()), "boxes": boxes, "labels": labels + 1}


def next_loss():
    chosen = random.choice(len(examples), BATCH)
    model.backbone.tokens = torch.cat([tokens[index] for index in chosen])
    return sum(model(*map(list, zip(*(examples[index] for index in chosen), strict=True))).values())


def predict(image_id):
    info = test.imgs[image_id]
    image = photo(ARGS.data / "testset" / info["path"])
    model.backbone.tokens = tokens_of(padded(image))
    found = model([padded(image)])[0]
    masks = found["masks"][..., : image.shape[1], : image.shape[2]]
    masks = functional.interpolate(masks, (info["height"], info["width"]), mode="bilinear")[:, 0] > 0.5
    return [
        {
            "image_id": image_id,
            "category_id": categories[label - 1],
            "score": float(score),
            "segmentation": run_lengths.encode(np.asfortranarray(mask.numpy().astype(np.uint8))),
        }
        for label, score, mask in zip(found["labels"], found["scores"], masks, strict=True)
    ]


def dense(inputs):
    return nn.Sequential(nn.Linear(inputs, 256), nn.LayerNorm(256), nn.ReLU())


model = mask_rcnn.MaskRCNN(
    Backbone().to(memory_format=torch.channels_last),
    min_size=SIDE,
    max_size=SIDE,
    rpn_anchor_generator=anchor_utils.AnchorGenerator([[16 << level] for level in range(5)], [[0.5, 1, 2]] * 5),
    rpn_pre_nms_top_n_train=300,
    rpn_post_nms_top_n_train=300,
    rpn_pre_nms_top_n_test=300,
    rpn_post_nms_top_n_test=150,
    box_batch_size_per_image=96,
    box_head=nn.Sequential(nn.Flatten(), dense(49 * WIDTH), dense(256)),
    box_predictor=faster_rcnn.FastRCNNPredictor(256, len(categories) + 1),
    mask_head=mask_rcnn.MaskRCNNHeads(WIDTH, [WIDTH] * 2, 1),
    mask_predictor=mask_rcnn.MaskRCNNPredictor(WIDTH, WIDTH, len(categories) + 1),
)
examples = [view for image_id in train.imgs if train.imgToAnns[image_id] for view in views(image_id)]
started = time.monotonic()
tokens = [tokens_of(canvas) for canvas, _ in examples]
harness.train(model, next_loss, STEPS, rate=2e-3, clip=10)
seconds = time.monotonic() - started
found, milliseconds = harness.predictions(predict, test.imgs)
with contextlib.redirect_stdout(sys.stderr):
    judge = cocoeval.COCOeval(test, test.loadRes([entry for entries in found for entry in entries]), "segm")
    judge.evaluate(), judge.accumulate(), judge.summarize()
harness.report(seconds, judge.stats[0], milliseconds)
