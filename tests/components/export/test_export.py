from pathlib import Path

import numpy as np
import onnx
import pytest

from striate.components.data import images
from striate.components.data.dataset import read_examples
from striate.components.data.labels import Labels
from striate.components.evaluate import measure
from striate.components.export import quantise
from striate.components.export.convert import write_onnx
from striate.components.export.ensemble import Ensemble
from striate.components.export.parity import verify
from striate.components.inference.model_file import ModelFile
from striate.components.tasks.classification.evaluation import ClassificationEvaluator
from striate.components.tasks.evaluator import open_evaluator
from striate.configs.errors import StriateError


def test_a_file_that_disagrees_with_keras_fails_the_run(learner_for, photos, tmp_path):
    learner, _ = learner_for("classify", photos(tmp_path / "data"))
    write_onnx(Ensemble([learner]), Labels(learner.setup.classes), tmp_path / "m.onnx")
    pictures = [images.read(tmp_path / "data/red/0-0.png")]
    verify(Ensemble([learner]), tmp_path / "m.onnx", pictures)
    learner.model.logits.bias.assign([0.1, 0, 0])
    with pytest.raises(StriateError, match=r"disagrees with Keras.*probabilities"):
        verify(Ensemble([learner]), tmp_path / "m.onnx", pictures)


def test_mobilenet_exports_with_standard_fused_operators(learner_for, photos, tmp_path):
    learner, _ = learner_for("classify", photos(tmp_path / "data"), "model.backbone=mobilenet_v3")
    write_onnx(Ensemble([learner]), Labels(learner.setup.classes), tmp_path / "m.onnx")
    verify(Ensemble([learner]), tmp_path / "m.onnx", [images.read(tmp_path / "data/red/0-0.png")])
    nodes = onnx.load(tmp_path / "m.onnx").graph.node
    assert {node.domain for node in nodes} == {""}
    assert {"HardSigmoid", "Clip"} & {node.op_type for node in nodes} == {"HardSigmoid"}


@pytest.mark.parametrize(
    ("recipe", "task"), [("segment", "semantic"), pytest.param("instances", "instances", marks=pytest.mark.slow)]
)
def test_int8_scores_about_as_well_as_float(recipe, task, scene_runs, scenes, ingested, tmp_path):
    path, data = Path(scene_runs(recipe).onnx), ingested(scenes, task)
    examples, labels = list(read_examples(data, "train")), data.result.labels
    quantise.write_int8(path, tmp_path / "int8.onnx", examples[:16])
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(tmp_path / "int8.onnx").graph.node}

    def score(file):
        evaluator = open_evaluator(file)
        rows = measure.evaluate_all(evaluator, examples, labels)
        return evaluator.scores(rows, labels).metrics[evaluator.main_metric]

    float_score = score(path)
    assert float_score > 0.15
    assert score(tmp_path / "int8.onnx") > float_score - 0.01


@pytest.mark.parametrize(
    ("speed_up", "disagreement", "change", "is_kept"),
    [(2, 0.002, 0.0, True), (1, 0.002, 0.0, False), (2, 0.002, -0.02, False), (2, 0.03, 0.0, False)],
)
def test_int8_is_kept_only_if_faster_and_as_good(speed_up, disagreement, change, is_kept, project, monkeypatch):
    """The last case changes 3% of the answers, which a few validation images do not show in their accuracy."""
    monkeypatch.setattr(
        measure, "latency", lambda predictor, _: 1 / speed_up if predictor.model.path.name == "int8.onnx" else 1
    )
    monkeypatch.setattr(measure, "paired_change", lambda *_: (change, np.full(9, change)))
    monkeypatch.setattr(ClassificationEvaluator, "disagreement", lambda *_: disagreement)
    result = project("export.int8=true")
    assert ("QuantizeLinear" in {node.op_type for node in onnx.load(result.onnx).graph.node}) == is_kept
    assert Path(result.onnx).with_name("model.float32.onnx").exists() == is_kept
    assert ModelFile(result.onnx).labels.classes == ["blue", "green", "red"]


def test_a_detectors_disagreement_is_the_change_in_its_confident_scores(scene_runs):
    evaluator = open_evaluator(Path(scene_runs("instances").onnx))
    boxes = np.array([[0, 0, 10, 10], [20, 20, 30, 30]], float)
    both = {"boxes": boxes, "scores": np.array([0.9, 0.6]), "classes": np.array([0, 1])}
    one = {"boxes": boxes[:1] + 1, "scores": np.array([0.8]), "classes": np.array([0])}
    assert evaluator.disagreement(both, both) == 0
    assert evaluator.disagreement(both, one) == pytest.approx((0.1 + 0.6 + 0.1) / (0.9 + 0.6 + 0.8))
