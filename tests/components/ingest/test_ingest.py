import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from striate.components.core.artifact import Artifact
from striate.components.data import splits
from striate.components.data.dataset import Example, read_examples
from striate.components.ingest.image_history import ImageHistory
from striate.components.ingest.step import ingest
from striate.configs.schema import Data


def listing(data):
    return sorted((example.id, example.target, example.split) for example in read_examples(data))


def drawn(labels):
    examples = [Example({"image": str(i)}, label, pixel_hash=str(i)) for i, label in enumerate(labels)]
    splits.assign(examples, 0.1, 0.15, lambda example: [example.target])
    return examples


@given(st.lists(st.sampled_from("abcdefg"), min_size=10, max_size=60))
def test_every_class_trains_and_no_split_is_empty(labels):
    examples = drawn(labels)
    assert {example.target for example in examples if example.split == "train"} == set(labels)
    assert {example.split for example in examples} == {"train", "val", "test"}
    large = {label for label in labels if labels.count(label) >= 7}
    assert {example.target for example in examples if example.split == "test"} >= large


def test_examples_stay_put_as_the_data_grows():
    before, after = ([example.split for example in drawn("ab" * count)] for count in (1000, 1500))
    assert after[:2000] == before
    assert after.count("test") / 3000 == pytest.approx(0.15, abs=0.02)


@pytest.mark.parametrize(
    ("name", "split"),
    [
        *[(name, "train") for name in ("Train", "trainingset", "train2017", "seg_train", "training_set")],
        *[(name, "val") for name in ("valid", "validation", "instances_val2017")],
        *[(name, None) for name in ("trainval", "train_val", "contest", "valley", "latest")],
    ],
)
def test_split_names_are_recognised(name, split):
    assert splits.split_named(name) == split


def test_given_splits_are_kept_through_wrapping_folders_and_clutter(tmp_path, photos, ingested):
    photos(tmp_path / "archive [1]" / "Train" / "Train", 10)
    photos(tmp_path / "archive [1]" / "testing", 3, ["red"], seed=1)
    photos(tmp_path / "__MACOSX" / "archive [1]", 1)
    photos(tmp_path / "archive [1]" / "Train" / ".ipynb_checkpoints", 1)
    data = ingested(tmp_path)
    assert data.result.labels.classes == ["blue", "green", "red"]
    assert (data.result.examples["test"], sum(data.result.examples.values())) == (3, 33)


def test_train_can_be_a_class_of_vehicle(tmp_path, photos, ingested):
    assert ingested(photos(tmp_path, 6, ["train", "car"])).result.labels.classes == ["car", "train"]


def test_splits_named_outright_are_kept(tmp_path, photos, ingested):
    data = ingested(train=photos(tmp_path / "a"), test=photos(tmp_path / "b", 2, seed=1))
    assert {example.path.split("/")[-3] for example in read_examples(data, "test")} == {"b"}


def test_a_training_copy_of_a_test_image_is_left_out(tmp_path, photos, ingested):
    photos(tmp_path / "train"), photos(tmp_path / "test", 2, seed=1)
    copy = shutil.copy(tmp_path / "test/red/1-0.png", tmp_path / "train/red/copy.png")
    data = ingested(tmp_path)
    assert str(copy) not in [example.path for example in read_examples(data)]
    assert [finding.kind for finding in data.result.findings if str(copy) in finding.files] == ["leak"]


@pytest.mark.parametrize(
    "spell",
    [
        lambda rows: "path,label\n" + "\n".join(f"{path},{label}" for path, label in rows),
        lambda rows: "\ufeffMy photos;\r\n\r\nLabel;File Name\r\n" + "\r\n;\r\n".join(f'"{b}";{a}' for a, b in rows),
        lambda rows: "image\tclass\n" + "\n".join(f"C:\\old\\{a.replace('/', chr(92))}\t {b} " for a, b in rows),
    ],
)
def test_a_manifest_gives_the_same_examples_as_folders(tmp_path, photos, ingested, spell):
    photos(tmp_path, 6, ["007", "NA", "no"])
    expected = listing(ingested(tmp_path))
    rows = [(f"{path.parent.name}/{path.name}", path.parent.name) for path in tmp_path.glob("*/*.png")]
    (tmp_path / "labels.csv").write_bytes(spell(rows).encode())
    assert listing(ingested(tmp_path / "labels.csv")) == listing(ingested(tmp_path)) == expected


def test_a_group_stays_within_one_split(tmp_path, photos, ingested):
    rows = [f"{path},{path.parent.name},{i % 12}" for i, path in enumerate(photos(tmp_path, 20).glob("*/*.png"))]
    (tmp_path / "a.csv").write_text("\n".join(["path,label,patient", *rows]))
    examples = list(read_examples(ingested(tmp_path / "a.csv", group_column="patient")))
    assert len({(example.group, example.split) for example in examples}) == 12


def test_a_prepared_tensorflow_dataset_keeps_its_labels_and_splits(tmp_path, ingested):
    import tensorflow_datasets as tfds

    from striate.components.data import images

    class Shades(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"picture": tfds.features.Image(), "kind": tfds.features.ClassLabel(names=["light", "dark"])}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {"train": self._generate_examples(range(20)), "test": self._generate_examples(range(20, 26))}

        def _generate_examples(self, numbers):
            for number in numbers:
                yield (
                    number,
                    {"picture": np.full((8, 8, 3), number + 200 * (1 - number % 2), np.uint8), "kind": number % 2},
                )

    builder = Shades(data_dir=tmp_path)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    data = ingested(tfds=str(builder.data_dir))
    assert data.result.examples["test"] == 6
    for example in read_examples(data):
        assert (images.read(example.path).image.getpixel((0, 0))[0] > 100) == (example.target == "light")


def test_one_class_is_an_obstacle(tmp_path, photos, ingested):
    assert "only one class to train on, 'red'" in ingested(photos(tmp_path, classes=["red"])).result.error


def test_a_class_that_only_the_test_split_has_is_reported(tmp_path, photos, ingested):
    photos(tmp_path / "train"), photos(tmp_path / "test", 1, ["grey"], seed=1)
    assert [finding.kind for finding in ingested(tmp_path).result.findings] == ["untrained_class"]


def test_photos_that_are_shrunk_and_recompressed_in_place_keep_their_splits(tmp_path, real_data):
    for name in ("daisy", "roses"):
        (tmp_path / "data" / name).mkdir(parents=True)
        for path in sorted((real_data / "flowers/train" / name).iterdir())[:40]:
            shutil.copyfile(path, tmp_path / "data" / name / path.name)
    history, previous, nights = ImageHistory(tmp_path / "images.db"), None, []
    for out in (tmp_path / "first", tmp_path / "second"):
        out.mkdir()
        facts = ingest("classification", Data(path=tmp_path / "data"), out, None, history, previous)
        previous = Artifact(out, "", facts)
        nights.append({example.path: example.split for example in read_examples(previous)})
        for path in nights[0]:
            Image.open(path).reduce(2).save(path, quality=70)
    assert nights[0] == nights[1]
