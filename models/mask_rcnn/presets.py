"""The sizes of the model's parts."""

from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class ProposalLimits:
    pre_nms: int  # the best anchors, which enter NMS
    post_nms: int  # the proposals that are kept

    def at_least(self, post_nms: int, ratio: int) -> ProposalLimits:
        post_nms = max(self.post_nms, post_nms)
        return ProposalLimits(max(self.pre_nms, ratio * post_nms), post_nms)


@dataclass(frozen=True)
class Preset:
    width: int  # of the pyramid
    is_normalised: bool  # norm layers in the pyramid and box head, which allow a much higher learning rate
    smooths_finest: bool  # a 3 x 3 convolution at stride 4 costs more than the rest of the pyramid together
    anchor_levels: tuple[int, int]  # the finest and coarsest levels that have anchors
    anchor_iou: tuple[float, float]  # background below the first, object from the second
    anchors_sampled: int
    train_proposals: ProposalLimits
    test_proposals: ProposalLimits
    jittered: int  # jittered ground-truth boxes added to the proposals, so that the heads learn from the first step
    regions: int  # sampled in each image for the box head
    positives: int  # at most, among them
    masked: int  # at most, among those, for the mask head
    samples: int  # RoIAlign's sampling ratio
    box_width: int
    box_weight: float  # the weight of the box loss relative to the class loss
    mask_convs: int
    has_context: bool  # the box head also sees the whole image's features and where the box lies
    passes: int  # of the box head in inference; a second pass rescores the refined box

    def for_objects(self, most: int) -> Self:
        """With proposals enough for images of up to `most` objects."""
        train = self.train_proposals.at_least(2 * most, ratio=2)
        test = self.test_proposals.at_least(4 * most, ratio=3)
        return replace(self, train_proposals=train, test_proposals=test)


PRESETS = {
    "lean": Preset(
        width=64,
        is_normalised=True,
        smooths_finest=False,
        anchor_levels=(3, 5),
        anchor_iou=(0.3, 0.55),
        anchors_sampled=256,
        train_proposals=ProposalLimits(300, 100),
        test_proposals=ProposalLimits(400, 100),
        jittered=32,
        regions=96,
        positives=48,
        masked=8,
        samples=1,
        box_width=256,
        box_weight=0.5,
        mask_convs=2,
        has_context=True,
        passes=2,
    ),
    "standard": Preset(
        width=256,
        is_normalised=False,
        smooths_finest=True,
        anchor_levels=(2, 6),
        anchor_iou=(0.3, 0.7),
        anchors_sampled=256,
        train_proposals=ProposalLimits(4000, 1000),
        test_proposals=ProposalLimits(3000, 1000),
        jittered=0,
        regions=512,
        positives=128,
        masked=128,
        samples=2,
        box_width=1024,
        box_weight=1.0,
        mask_convs=4,
        has_context=False,
        passes=1,
    ),
}
