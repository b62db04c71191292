"""A narrow transformer with random weights stands in for DINOv2, except in the test of the whole command."""

import os
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from striate.components import tasks
from striate.components.core import version_files
from striate.components.core.artifact import read_json
from striate.components.core.observer import Observer
from striate.components.data import records
from striate.components.features.placement import Placement
from striate.components.features.source import feature_source
from striate.components.features.step import features
from striate.components.features.store import FeatureStore
from striate.components.train import augment, inputs, weights
from striate.components.train.build import build_learner, setup_for
from striate.components.train.step import train
from striate.configs.errors import StriateError
from striate.configs.loader import load_config
from striate.models.backbones import BACKBONES
from striate.pipeline import gc, run

SETTINGS = ["model.backbone=narrow", "data.image_size=64", "train.steps=6", "train.batch_size=2", "train.validations=1"]


@pytest.fixture(scope="module")
def job(tmp_path_factory, scenes, photos, ingested, preprocessed):
    """Gives a recipe's setup, its records, and a weights file to start from."""
    root = tmp_path_factory.mktemp("features")
    folders = {"classify": photos(root / "photos", 6), "segment": scenes, "instances": scenes}

    def make(recipe, *overrides, folder=None):
        config = load_config(recipe, [*SETTINGS, *overrides])
        shards = preprocessed(ingested(folder or folders[recipe], config.task), 64)
        setup = setup_for(config, shards.result)
        if not (path := root / f"{recipe}.safetensors").exists():
            learner = build_learner(setup, [entry.summary for entry in records.entries(shards, "train")])
            weights.save(path, weights.snapshot(weights.named_weights(learner.backbone)), setup)
        return setup, shards, path

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BACKBONES, "narrow", replace(BACKBONES["dinov2_small"], arguments={"width": 64}))
        yield make


class Terminator(Observer):
    def progress(self, done, total, detail=""):
        if done == 2 and detail.startswith("loss"):
            os.kill(os.getpid(), signal.SIGTERM)


@pytest.mark.parametrize(
    ("recipe", "blocks"),
    [
        ("classify", 3),
        pytest.param("segment", 0, marks=pytest.mark.slow),
        pytest.param("segment", 3, marks=pytest.mark.slow),
        pytest.param("instances", 0, marks=pytest.mark.slow),
    ],
)
def test_a_cached_run_and_a_resumed_one_with_little_cached_give_the_same_weights(
    recipe, blocks, job, tmp_path, monkeypatch
):
    setup, shards, start = job(recipe, f"model.tuned_blocks={blocks}", "augment.views=3")
    # A tie keeps the last weights. The first might win otherwise, and would be equal whatever training did.
    monkeypatch.setattr(tasks.learner_type(setup.task), "validation_metrics", lambda *_: {"score": 0.0})

    def trained(folder, store, **more):
        (tmp_path / folder).mkdir(exist_ok=True)
        assert train(setup, shards, tmp_path / folder, start, store=store, **more).best_step == 6
        return weights.read(tmp_path / folder / version_files.WEIGHTS)[0]

    store = FeatureStore(tmp_path / "store", 1)
    assert features(setup, shards, store, tmp_path, start).postponed == 0
    stored = set(store.files())
    cached = trained("cached", store)
    assert set(store.files()) == stored  # the step had computed all that training read

    no_room = FeatureStore(tmp_path / "none", 0)
    for path in sorted(stored)[::9]:
        path.unlink()
    with pytest.raises(StriateError, match="signal at step 3"):
        trained("uncached", no_room, observer=Terminator())
    np.testing.assert_equal(trained("uncached", store), cached)  # resumed, on a store with gaps
    assert not list(no_room.files())
    changed = {name for name, value in weights.read(start)[0].items() if not np.array_equal(value, cached[name])}
    assert ("blocks.9.mlp.fc1.weight" in changed) == (blocks == 3)
    assert "blocks.8.mlp.fc1.weight" not in changed


def test_only_new_pixels_and_new_weights_are_computed_again(job, photos, tmp_path):
    store = FeatureStore(tmp_path / "store", 1)
    data = tmp_path / "data"
    for split, seed in (("train", 0), ("val", 1), ("test", 2)):
        photos(data / split, 2, seed=seed)

    def counts(start=None):
        setup, shards, usual_start = job("classify", "model.tuned_blocks=3", "seed=5", folder=data)
        result = features(setup, shards, store, tmp_path, start or usual_start)
        return result.computed, result.reused

    assert counts() == (12, 0)
    photos(data / "train", 1, ["red"], seed=3)
    (data / "train/blue/0-0.png").rename(data / "train/green/relabelled.png")
    assert counts() == (1, 12)
    values, metadata = weights.read(job("classify")[2])
    for block, expected in ((9, (0, 13)), (8, (13, 0))):  # the first of these is tuned, and so not cached
        values[f"blocks.{block}.ls1.gamma"] = 2 * values[f"blocks.{block}.ls1.gamma"]
        safetensors.numpy.save_file(values, tmp_path / "changed.safetensors", metadata)
        assert counts(tmp_path / "changed.safetensors") == expected


def test_features_computed_during_training_are_never_those_of_a_block_that_has_learnt(job, tmp_path):
    setup, shards, _ = job("classify", "model.tuned_blocks=3")
    entries = records.entries(shards, "train")
    learner = build_learner(setup, [entry.summary for entry in entries])
    source = feature_source(learner, FeatureStore(tmp_path, 1), "float32")
    view = source.eval_view(entries[0])
    assert not source.is_stored(view, source.names)
    learner.backbone.blocks[-1].scale1.assign(np.zeros(64))  # as an update would
    source.train_examples([(entries[0], 0)])
    assert source.is_stored(view, source.names)
    assert not source.is_stored(view, ["embedding"])


def test_a_crop_of_a_map_lies_where_its_pixels_and_labels_do(job, tmp_path, monkeypatch):
    """The stand-in features are each patch's mean colour."""
    setup, shards, _ = job("segment", "augment.views=6", "augment.jitter=0", "augment.pca=0")
    entries = records.entries(shards, "train")
    learner = build_learner(setup, [entry.summary for entry in entries])

    def patch_means(_, pixels, names):
        return dict.fromkeys(names, tf.nn.avg_pool2d(tf.cast(pixels, tf.float32), 16, 16, "VALID"))

    monkeypatch.setattr(type(learner.backbone), "features", patch_means)
    examples = inputs.Inputs(learner, feature_source(learner, FeatureStore(tmp_path), "float32"))
    batch = next(iter(examples.train_dataset(inputs.Order(entries, 0), 0, 32, range(32)).batch(32)))
    np.testing.assert_allclose(batch["features.patches12"], patch_means(None, batch["image"], "x")["x"], atol=1)
    brightest = batch["image"].numpy().max(3)
    assert np.mean((brightest >= 115) == ~np.isin(batch["mask"], (0, 255))) > 0.98  # shapes are the bright things


@given(
    st.tuples(st.integers(0, 4), st.integers(0, 5)), st.tuples(st.integers(-3, 3), st.integers(-3, 3)), st.booleans()
)
def test_a_cropped_placement_shows_that_part_of_the_canvas(corner, shift, flip):
    source = tf.reshape(tf.range(1, 43), (6, 7))

    def canvas_of(placement):
        view = augment.placed_view(tf.constant(placement.as_array()), augment.size_of(source), placement.canvas)
        return view.labels(source, 0).numpy()

    whole = Placement((8, 9), (6, 7), shift, flip)
    expected = canvas_of(whole)[corner[0] : corner[0] + 4, corner[1] : corner[1] + 4]
    np.testing.assert_array_equal(canvas_of(whole.crop(corner, (4, 4))), expected)


def test_the_default_run_caches_dinov2_for_the_next_night_and_gc_keeps_what_that_reads(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos(tmp_path / "data", 10)

    def night():
        result = run("classify", "data.path=data", "model.frozen_stages=5", until="train")
        newest = max(Path("striate-runs/artifacts/features").glob("*/manifest.json"), key=os.path.getmtime)
        return result, read_json(newest)["facts"]

    first, facts = night()
    assert (first.network["backbone"], first.network["image_size"]) == ("dinov2_small", 112)  # the images are tiny
    assert facts["computed"] == first.examples["train"] + first.examples["val"]
    for path in Path("data/red").glob("0-[0-4].png"):
        path.unlink()
    second, facts = night()
    assert (facts["computed"], facts["reused"]) == (0, second.examples["train"] + second.examples["val"])
    gc()
    assert len(list(FeatureStore(Path("striate-runs/features")).files())) == facts["reused"]
