"""torchvision's Mask R-CNN with narrow heads and few regions, at 320 pixels. The score is pycocotools' mask AP."""

import contextlib
import sys
from collections import OrderedDict

import harness
import numpy as np
import torch
import torchvision
from harness import ARGS
from PIL import Image
from pycocotools import coco, cocoeval
from pycocotools import mask as run_lengths
from torchvision.models.detection import anchor_utils, faster_rcnn, mask_rcnn
from torchvision.ops import feature_pyramid_network

SIDE, WIDTH = 320, 64
random = np.random.default_rng(ARGS.seed)
with contextlib.redirect_stdout(sys.stderr):
    train, test = (coco.COCO(ARGS.data / split / "annotations.json") for split in ("trainingset", "testset"))
categories = sorted(train.cats)


class Pyramid(torch.nn.Module):
    out_channels = WIDTH

    def __init__(self):
        super().__init__()
        self.body = harness.backbone(3, features_only=True, out_indices=[1, 2, 3, 4])
        if not ARGS.borrow:
            harness.timm.utils.freeze(self.body, ["conv1", "bn1", "layer1"])
            harness.timm.layers.freeze_batch_norm_2d(self.body)
        pooled = feature_pyramid_network.LastLevelMaxPool()
        self.fpn = torchvision.ops.FeaturePyramidNetwork(self.body.feature_info.channels(), WIDTH, pooled)

    def forward(self, images):
        return self.fpn(OrderedDict((str(level), x) for level, x in enumerate(self.body(images))))


def photo(path):
    return torch.from_numpy(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1) / 255


def example(image_id):
    objects = [(train.annToMask(found), found["category_id"]) for found in train.imgToAnns[image_id]]
    objects = [(mask, category) for mask, category in objects if min(mask.any(0).sum(), mask.any(1).sum()) > 1]
    masks = torch.from_numpy(np.stack([mask for mask, _ in objects]))
    return photo(ARGS.data / "trainingset" / train.imgs[image_id]["path"]), {
        "masks": masks,
        "boxes": torchvision.ops.masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1]),
        "labels": torch.tensor([categories.index(category) + 1 for _, category in objects]),
    }


def loss_of(image_ids):
    images, targets = zip(*map(example, image_ids), strict=True)
    with harness.fastest_precision():
        return sum(model(list(images), list(targets)).values())


def predict(image_id):
    found = model([photo(ARGS.data / "testset" / test.imgs[image_id]["path"])])[0]
    return [
        {
            "image_id": image_id,
            "category_id": categories[label - 1],
            "score": float(score),
            "segmentation": run_lengths.encode(np.asfortranarray((mask[0] > 0.5).numpy().astype(np.uint8))),
        }
        for label, score, mask in zip(found["labels"], found["scores"], found["masks"], strict=True)
    ]


model = mask_rcnn.MaskRCNN(
    Pyramid(),
    min_size=SIDE,
    max_size=SIDE,
    rpn_anchor_generator=anchor_utils.AnchorGenerator([[16 << level] for level in range(5)], [[0.5, 1, 2]] * 5),
    rpn_pre_nms_top_n_train=300,
    rpn_post_nms_top_n_train=300,
    rpn_pre_nms_top_n_test=300,
    rpn_post_nms_top_n_test=150,
    box_batch_size_per_image=64,
    box_head=faster_rcnn.TwoMLPHead(WIDTH * 49, 256),
    box_predictor=faster_rcnn.FastRCNNPredictor(256, len(categories) + 1),
    mask_head=mask_rcnn.MaskRCNNHeads(WIDTH, [WIDTH] * 4, 1),
    mask_predictor=mask_rcnn.MaskRCNNPredictor(WIDTH, WIDTH, len(categories) + 1),
).to(memory_format=torch.channels_last)
labelled = [image_id for image_id in train.imgs if train.imgToAnns[image_id]]
training = harness.train(
    torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-3 if ARGS.borrow else 3e-4, fused=True),
    harness.cosine,
    iter(lambda: random.choice(labelled, 2).tolist(), None),
    loss_of,
    clip=10,
)
model.eval()
found, milliseconds = harness.predictions(predict, test.imgs)
with contextlib.redirect_stdout(sys.stderr):
    judge = cocoeval.COCOeval(test, test.loadRes([entry for entries in found for entry in entries]), "segm")
    judge.evaluate(), judge.accumulate(), judge.summarize()
harness.report(training, judge.stats[0], milliseconds)
