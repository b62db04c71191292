import numpy as np
import pytest

from striate.components.data import images
from striate.components.data.labels import Labels
from striate.components.export.convert import write_onnx
from striate.components.export.ensemble import Ensemble
from striate.components.export.parity import verify
from striate.components.inference.model_file import ModelFile
from striate.components.tasks.instances import parity
from striate.configs.errors import StriateError


def detections(count, slots=100):
    random = np.random.default_rng(0)
    outputs = {
        "boxes": random.uniform(0, 500, (1, slots, 4)),
        "scores": np.linspace(0.9, 0.1, slots)[None],
        "classes": random.integers(3, size=(1, slots)),
        "masks": random.random((1, slots, 4, 4)),
    }
    for values in outputs.values():
        values[:, count:] = 0
    return outputs


def test_the_order_of_detections_does_not_matter():
    swapped = {name: values[:, [1, 0, *range(2, 100)]] for name, values in detections(20).items()}
    assert parity.compare(detections(20), swapped) is None


@pytest.mark.parametrize(("name", "change"), [("boxes", 1), ("scores", 0.01), ("classes", 1), ("masks", 0.05)])
def test_one_wrong_detection_of_forty_fails(name, change):
    wrong = detections(40)
    wrong[name][0, 7] += change
    assert "1 of the 40" in parity.compare(detections(40), wrong)


def test_missing_and_extra_detections_fail():
    assert "from Keras" in parity.compare(detections(5), detections(0))
    assert "from the file" in parity.compare(detections(0), detections(1))


def test_a_detector_that_finds_nothing_is_still_compared(learner_for, scenes, tmp_path):
    learner, _ = learner_for("instances", scenes)
    head = learner.model.box_head
    head.logits.bias.assign([0, 0, 0, 6])  # the last is the background
    path = tmp_path / "m.onnx"
    write_onnx(Ensemble([learner]), Labels(learner.setup.classes), path)
    photo = images.read(scenes / "0.png")
    assert ModelFile(path).run(*photo.batches())["count"] == [0]
    verify(Ensemble([learner]), path, [photo])
    head.deltas.bias.assign([1, 0, 0, 0])
    with pytest.raises(StriateError, match="have no match"):
        verify(Ensemble([learner]), path, [photo])
