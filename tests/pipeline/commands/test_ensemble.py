from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from striate.components.data import images
from striate.components.export.ensemble import Ensemble
from striate.components.inference.model_file import ModelFile
from striate.components.tasks.predictor import open_predictor
from striate.configs.errors import InputError
from striate.pipeline import ensemble, run

BATCH = np.random.default_rng(0).integers(0, 256, (2, 32, 48, 3), np.uint8)


def test_an_ensemble_is_the_mean_of_its_members_and_passes_the_gate(project, photos):
    members = [project(f"seed={seed}", "train.steps=6") for seed in range(3)]
    arguments = ("classify/1", "classify/2", "classify/3", "gate.tolerance=0.3")  # six test images cannot show more
    result = ensemble(*arguments)
    assert (result.status, result.version) == ("promoted", 4)
    own, found = [ModelFile(member.onnx).run(BATCH) for member in members], ModelFile(result.onnx).run(BATCH)
    np.testing.assert_allclose(found["probabilities"], np.mean([x["probabilities"] for x in own], 0), atol=1e-5)
    np.testing.assert_allclose(found["embedding"], np.concatenate([x["embedding"] for x in own], 1), atol=1e-3)
    assert result.metrics["accuracy"] >= np.mean([member.metrics["accuracy"] for member in members])
    assert ensemble(*arguments).status == "unchanged"
    assert ensemble("classify/1", "classify/2", "gate.floors.accuracy=1.1").status == "rejected"
    with pytest.raises(InputError, match="two or more different"):
        ensemble("classify/4", "classify@champion")
    photos(Path("more"), seed=1)
    with pytest.raises(InputError, match="learnt from the test images"):
        ensemble("classify/1", "classify/2", "data.path=more", "data.test=data")


@pytest.mark.slow
def test_flips_and_crops_average_twelve_views(project):
    plain, blended = (ModelFile(project(*more).onnx) for more in ([], ["export.flip=true", "export.crops=true"]))
    views = [BATCH, *(BATCH[:, y : y + 28, x : x + 42] for y, x in ((2, 3), (0, 0), (0, 6), (4, 0), (4, 6)))]
    each = [plain.run(np.ascontiguousarray(view[:, :, ::way])) for view in views for way in (1, -1)]
    for name, values in blended.run(BATCH).items():
        np.testing.assert_allclose(values, np.mean([x[name] for x in each], 0), atol=1e-4)


def test_classes_are_matched_by_name_and_swap_sides_in_the_mirror():
    def member(classes):
        """Says left_hand for bright pixels in the left half, and right_hand for those in the right."""

        def probabilities(image):
            lit, is_left = image[..., 0].numpy() > 0, np.arange(4) < 2
            maps = {"left_hand": lit & is_left, "right_hand": lit & ~is_left, "wall": ~lit}
            return {"probabilities": tf.constant(np.stack([maps[name] for name in classes], 3), tf.float32)}

        setup = SimpleNamespace(classes=classes)
        same = {name: lambda outputs, *_: outputs for name in ("align", "postprocess")}

        def unflip(outputs):
            return {"probabilities": outputs["probabilities"][:, :, ::-1]}

        return SimpleNamespace(setup=setup, soft_outputs=probabilities, unflip=unflip, **same)

    members = [member(["wall", "left_hand", "right_hand"]), member(["right_hand", "wall", "left_hand"])]
    found = Ensemble(members, flip=True).serve(tf.constant([[[[1], [0], [0], [0]]]]))["probabilities"]
    np.testing.assert_array_equal(found[0, 0], [[0, 1, 0], [1, 0, 0], [1, 0, 0], [1, 0, 0]])


@pytest.mark.slow
def test_segmenters_with_different_decoders_and_sizes_are_averaged(scenes, tmp_path):
    common = [f"data.path={scenes}", f"workspace={tmp_path}", "model.backbone=lenet5", "model.weights=none"]
    common += ["train.validations=1"]
    first = run("segment", *common, "data.image_size=96", "train.steps=60")
    run("segment", *common, "name=b", "model.decoder=fcn32s", "data.max_side=96", "data.image_size=64", "train.steps=2")
    result = ensemble("segment/1", "b/1", "name=both", "export.flip=true", workspace=tmp_path)
    photo = images.read(scenes / "0.png")
    alone, together = (open_predictor(Path(x.onnx)).predict(photo)["labels"] for x in (first, result))
    assert 0.8 < np.mean(alone == together) < 1
