import dataclasses
import os
import signal

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from striate.components.core import version_files
from striate.components.core.observer import Observer
from striate.components.train import inputs, weights
from striate.components.train.build import setup_for
from striate.components.train.devices import Devices
from striate.components.train.loop import Loop
from striate.components.train.step import train
from striate.components.train.train_step import TrainStep
from striate.configs.errors import InputError, StriateError
from striate.configs.loader import load_config


@pytest.fixture(scope="module")
def shards(tmp_path_factory, photos, ingested, preprocessed):
    return preprocessed(ingested(photos(tmp_path_factory.mktemp("photos"))), 16)


@pytest.fixture
def trained(shards, quick, tmp_path):
    def run(*overrides, folder="a", records=shards, **more):
        config = load_config("classify", [*quick, *overrides])
        (tmp_path / folder).mkdir(exist_ok=True)
        result = train(setup_for(config, records.result), records, tmp_path / folder, **more)
        return result, weights.read(tmp_path / folder / version_files.WEIGHTS)[0]

    return run


class Terminator(Observer):
    def progress(self, done, total, detail=""):
        if done == 12:
            os.kill(os.getpid(), signal.SIGTERM)


def test_resumed_run_ends_with_the_same_weights(trained, tmp_path):
    settings = ["train.ema=0.9", "augment.mixup=0.4", "augment.rotation=10", "train.label_smoothing=0.1"]
    result, expected = trained(*settings)
    for folder, is_damaged in (("b", False), ("c", True)):
        with pytest.raises(StriateError, match="signal at step 13"):
            trained(*settings, folder=folder, observer=Terminator())
        if is_damaged:
            os.truncate(max((tmp_path / folder).glob("checkpoint-*")), 1000)
        resumed, actual = trained(*settings, folder=folder)
        assert all(np.array_equal(actual[name], value) for name, value in expected.items())
        assert resumed.history == result.history


def test_a_signal_saves_a_checkpoint_when_steps_are_read_ten_at_a_time_as_on_a_gpu(trained, monkeypatch, tmp_path):
    class TerminatorAtTen(Observer):
        def progress(self, done, total, detail=""):
            if done == 10:
                os.kill(os.getpid(), signal.SIGTERM)

    set_up = Loop.__init__

    def as_on_a_gpu(loop, *arguments):
        set_up(loop, *arguments)
        loop.devices.on_gpu = True

    monkeypatch.setattr(Loop, "__init__", as_on_a_gpu)
    with pytest.raises(StriateError, match="signal at step 20"):
        trained("train.steps=40", observer=TerminatorAtTen())
    assert list(tmp_path.glob("a/checkpoint-*20*"))


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["segment", "instances", "stereo", "autoencode", "multilabel"])
def test_every_task_resumes_exactly(recipe, scenes, pairs, ingested, preprocessed, quick, tmp_path):
    config = load_config(recipe, [*quick, "train.batch_size=2", "data.image_size=64"])
    records = preprocessed(ingested(pairs if recipe == "stereo" else scenes, config.task), 64)

    def finished(folder, **more):
        (tmp_path / folder).mkdir(exist_ok=True)
        train(setup_for(config, records.result), records, tmp_path / folder, **more)
        return weights.read(tmp_path / folder / version_files.WEIGHTS)[0]

    with pytest.raises(StriateError, match="signal at step 13"):
        finished("a", observer=Terminator())
    np.testing.assert_equal(finished("a"), finished("b"))


def test_minutes_become_a_step_count_that_gives_the_same_model_again(trained):
    result, timed = trained("train.steps=null", "train.minutes=0.04", "train.validations=1")
    _, counted = trained(f"train.steps={result.steps}", "train.validations=1", folder="b")
    assert all(np.array_equal(timed[name], value) for name, value in counted.items())


def test_every_epoch_shows_each_example_once():
    order = inputs.Order(list(range(7)), seed=0)
    first, second = ([order[position] for position in range(start, start + 7)] for start in (0, 7))
    assert sorted(first) == sorted(second) == list(range(7))
    assert first != second


def test_a_loss_that_is_not_finite_stops_the_run_with_its_step_and_examples(trained):
    with pytest.raises(StriateError, match=r"not finite at step \d+, on photo\.png"):
        trained("train.learning_rate=1e30", name_of=lambda _: "photo.png")


def test_early_stopping_keeps_the_best_weights(trained, monkeypatch):
    validated = []
    validate = Loop._validate

    def recording(loop, *arguments):
        validated.append(weights.snapshot(weights.named_weights(loop.train_step.learner.model)))
        return validate(loop, *arguments)

    monkeypatch.setattr(Loop, "_validate", recording)
    result, kept = trained("train.steps=400", "train.validations=100", "train.patience=2", "train.learning_rate=0.3")
    scores = [point["val_score"] for point in result.history if "val_score" in point]
    best = max(range(len(scores)), key=lambda index: (scores[index], index))
    assert len(validated) == len(scores) > best + 1 and result.steps < 400
    np.testing.assert_equal(kept, validated[best])
    assert not np.array_equal(kept["c1.weight"], validated[-1]["c1.weight"])


def test_head_only_training_leaves_the_backbone_alone_and_matches_classes_by_name(
    trained, tmp_path, photos, ingested, preprocessed
):
    _, first = trained()
    more = preprocessed(ingested(photos(tmp_path / "more", classes=["amber", "blue", "green", "red"])), 16)
    settings = [
        "model.weights=a.safetensors",
        "model.frozen_stages=5",
        "train.learning_rate=1e-9",
        "train.head_warmup=false",
    ]
    _, second = trained(*settings, folder="b", records=more, weights_file=tmp_path / "a" / version_files.WEIGHTS)
    assert all(np.array_equal(second[name], value) for name, value in first.items() if not name.startswith("head."))
    np.testing.assert_allclose(second["head.logits.weight"][:, 1:], first["head.logits.weight"], atol=1e-6)


@pytest.mark.parametrize("classes", [["red", "blue"], ["red", "green", "blue"]])
def test_head_warm_up_classifies_before_the_first_update(classes, trained, tmp_path, photos, ingested, preprocessed):
    trained("train.steps=1")
    values, _ = weights.read(tmp_path / "a" / version_files.WEIGHTS)
    in_torch_order = {
        name: np.ascontiguousarray(x.transpose(3, 2, 0, 1) if x.ndim == 4 else x.T) for name, x in values.items()
    }
    safetensors.numpy.save_file(in_torch_order, tmp_path / "timm.safetensors")
    records = preprocessed(ingested(photos(tmp_path / "data", 20, classes)), 16)
    result, _ = trained(
        "model.weights=t.safetensors",
        "train.steps=1",
        folder="b",
        records=records,
        weights_file=tmp_path / "timm.safetensors",
    )
    assert result.history[0]["val_accuracy"] == 1


def test_weights_of_another_network_are_refused(trained, tmp_path):
    safetensors.numpy.save_file({"x": np.zeros(1)}, tmp_path / "x.safetensors")
    with pytest.raises(InputError, match="does not fit the backbone lenet5"):
        trained("model.weights=x.safetensors", weights_file=tmp_path / "x.safetensors")


def first_update(learner, entries, change=lambda batch: batch):
    train_step = TrainStep(learner, Devices(learner.setup.train, learner.setup.model.backbone))
    size = train_step.global_batch
    batch = next(
        iter(inputs.Inputs(learner).train_dataset(inputs.Order(entries, 0), 0, size, range(size)).batch(size, True))
    )
    return train_step.update(change(batch), tf.constant(0, tf.int64), tf.constant(1e-3), tf.constant(False))


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("classify", ["augment.mixup=0.2"]),
        ("segment", []),
        ("instances", []),
        pytest.param("segment", ["model.backbone=dinov2_small"], marks=pytest.mark.slow),
        pytest.param("instances", ["model.preset=standard"], marks=pytest.mark.slow),
        pytest.param("stereo", ["data.image_size=32"], marks=pytest.mark.slow),
        ("autoencode", []),
        ("multilabel", []),
    ],
)
def test_the_step_compiles_once_under_xla_in_mixed_precision(
    recipe, overrides, learner_for, scenes, photos, pairs, tmp_path
):
    data = photos(tmp_path) if recipe == "classify" else pairs if recipe == "stereo" else scenes
    learner, entries = learner_for(
        recipe, data, "train.xla=true", "train.batch_size=2", *overrides, policy="mixed_bfloat16"
    )
    if "model.preset=standard" in overrides:  # the same operators, on few enough regions for a CPU
        learner.model.preset = dataclasses.replace(learner.model.preset, regions=8, positives=4, masked=2)
    before, train_step = (
        weights.snapshot(weights.named_weights(learner.model)),
        TrainStep(learner, Devices(learner.setup.train, learner.setup.model.backbone)),
    )
    batches = inputs.Inputs(learner).train_dataset(inputs.Order(entries, 0), 0, 2, range(2)).batch(2, True)
    assert all(spec.shape.is_fully_defined() for spec in batches.element_spec.values())
    for step, batch in zip(range(2), batches, strict=False):
        assert train_step.update(
            batch, tf.constant(step, tf.int64), tf.constant(1e-3 / (step + 1)), tf.constant(False)
        )["is_usable"]
    assert train_step.update.experimental_get_tracing_count() == 1
    first_kernel = "blocks.0.attn.qkv.weight" if "model.backbone=dinov2_small" in overrides else "c1.weight"
    assert not np.array_equal(before[first_kernel], weights.named_weights(learner.model)[first_kernel])


def test_a_batch_without_a_labelled_pixel_has_zero_loss(learner_for, scenes):
    result = first_update(*learner_for("segment", scenes), lambda batch: batch | {"mask": 0 * batch["mask"] + 255})
    assert result["is_usable"]
    assert not result["pixels"].numpy().any()
    assert not result["dice"].numpy().any()


@pytest.mark.parametrize("recipe", ["classify", "segment", pytest.param("instances", marks=pytest.mark.slow)])
def test_bfloat16_on_a_cpu_computes_nearly_what_float32_does(recipe, learner_for, scenes, photos, tmp_path):
    data, losses = photos(tmp_path) if recipe == "classify" else scenes, []
    for policy in ("float32", "mixed_bfloat16"):
        settings = ["model.backbone=mobilenet_v3", "model.weights=imagenet", "train.batch_size=2", "data.image_size=96"]
        learner, entries = learner_for(recipe, data, *settings, policy=policy)
        weights.load(learner, weights.published_file("mobilenet_v3"))
        result = first_update(learner, entries)
        assert result.pop("is_usable")
        losses.append(sum(np.sum(values) for values in result.values()))
    assert losses[1] == pytest.approx(losses[0], rel=0.1)
    batch = next(iter(inputs.Inputs(learner).eval_dataset(entries, 2, range(2)).batch(2, True)))
    assert all(np.isfinite(values).all() for values in learner.eval_step(batch).values())
