import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from pycocotools.coco import COCO
from sklearn import metrics

from striate.components.data import images, records
from striate.components.data.dataset import read_examples
from striate.components.data.formats.objects import voc
from striate.components.data.labels import Labels
from striate.components.export.convert import write_onnx
from striate.components.export.ensemble import Ensemble
from striate.components.inference.model_file import ModelFile
from striate.components.tasks.predictor import open_predictor
from striate.components.tasks.semantic import SemanticLabels, targets
from striate.components.tasks.semantic.prediction import SemanticPredictor
from striate.configs.errors import InputError
from striate.models.fcn import Upsample
from striate.pipeline import predict

# In order of neither brightness nor value, so that only the index or the config can give the classes' order.
PALETTE = np.array([[250, 250, 0], [0, 0, 90], [200, 0, 0]], np.uint8)
NAMED = {"classes": ["0", "1", "2"], "colours": PALETTE.tolist()}


def with_palette(mask, palette=PALETTE):
    image = Image.fromarray(mask)
    image.putpalette(palette.ravel().tolist())
    return image


def shuffled_palette(mask):
    order = np.random.default_rng(int(mask.sum())).permutation(3)
    return with_palette(np.argsort(order).astype(np.uint8)[mask], PALETTE[order])


def write(root, spell=Image.fromarray, image="images/{}.png", mask="masks/{}.png", count=10, classes=3, seed=0):
    random, masks = np.random.default_rng(seed), {}
    for number in range(count):
        labels = random.integers(classes, size=(4, 5), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
        for name, picture in ((image, Image.fromarray(PALETTE[labels] + np.uint8(number % 5))), (mask, spell(labels))):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            picture.save(root / name.format(number))
        masks[str(root / image.format(number))] = labels
    return masks


def class_maps(data):
    labels = data.result.labels
    return {
        e.path: targets.class_map(e, Path(e.files["mask"]).read_bytes(), (40, 32), 1, labels)
        for e in read_examples(data)
    }


@pytest.mark.parametrize(
    ("spell", "settings"),
    [
        (Image.fromarray, {}),
        (lambda mask: Image.fromarray(mask.astype(np.uint16)), {}),
        (lambda mask: Image.fromarray(mask).convert("RGB"), {}),
        (lambda mask: Image.fromarray(np.array([0, 128, 255], np.uint8)[mask]), {}),
        (with_palette, {}),
        (shuffled_palette, NAMED),
        (lambda mask: Image.fromarray(PALETTE[mask]), NAMED),
        (lambda mask: Image.fromarray(np.array([voc.colour(i) for i in range(3)], np.uint8)[mask]), {}),
    ],
)
def test_every_spelling_of_a_mask_gives_the_same_classes(tmp_path, ingested, spell, settings):
    expected = write(tmp_path, spell)
    np.testing.assert_equal(class_maps(ingested(tmp_path, "semantic", **settings)), expected)


@pytest.mark.parametrize(
    "layouts",
    [
        [("train/{}.png", "trainannot/{}.png"), ("test/{}.png", "testannot/{}.png")],
        [("all/{}.png", "all/{}_mask.png")],
        [("Tile 1/images/{}.png", "Tile 1/masks/{}.png"), ("Tile 2/images/{}.png", "Tile 2/masks/{}.png")],
        [("road_segmentation/img/train/a{}.png", "road_segmentation/labels/train/a{}_gt.png")],
        [("JPEGImages/{}.png", "SegmentationClass/{}.png")],
    ],
)
def test_each_image_finds_its_own_mask(tmp_path, ingested, layouts):
    expected = {}
    for seed, (image, mask) in enumerate(layouts):
        expected |= write(tmp_path, image=image, mask=mask, seed=seed)
    np.testing.assert_equal(class_maps(ingested(tmp_path, "semantic")), expected)


def test_255_is_a_class_in_binary_masks_and_a_border_beside_indexes(tmp_path, ingested):
    expected = write(tmp_path / "a", lambda mask: Image.fromarray(255 * mask), classes=2)
    binary = ingested(tmp_path / "a", "semantic")
    assert binary.result.labels.classes == ["background", "foreground"]
    np.testing.assert_equal(class_maps(binary), expected)
    expected = write(tmp_path / "b", lambda mask: Image.fromarray(np.array([0, 1, 255], np.uint8)[mask]))
    bordered = ingested(tmp_path / "b", "semantic")
    assert bordered.result.labels.classes == ["0", "1"]
    np.testing.assert_equal(
        class_maps(bordered), {path: np.where(mask == 2, 255, mask) for path, mask in expected.items()}
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labelmap.txt", "# label:color_rgb:parts:actions\nsand:250,250,0::\ndeep sea:0,0,90::\nboat:200,0,0::\n"),
        ("class_dict.csv", "\ufeffname;r;g;b\r\nsand;250;250;0\r\ndeep sea;0;0;90\r\nboat;200;0;0\r\n"),
        ("label_colors.txt", "250 250 0\tsand\n0 0 90\tdeep sea\n200 0 0\tboat"),
    ],
)
def test_a_label_file_names_the_colours(tmp_path, ingested, name, text):
    expected = write(tmp_path, lambda mask: Image.fromarray(PALETTE[mask]))
    (tmp_path / name).write_bytes(text.encode())
    data = ingested(tmp_path, "semantic")
    assert data.result.labels.classes == ["sand", "deep sea", "boat"]
    np.testing.assert_equal(class_maps(data), expected)


def as_jpeg(path):
    Image.open(path).save(path.with_suffix(".jpg"))
    path.unlink()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: Image.open(path).resize((20, 20)).save(path), r"masks/3\.png is 20 x 20.*40 x 32.\nExport"),
        (Path.unlink, r"images/3\.png has no mask.\nAdd"),
        (lambda path: Image.new("L", (40, 32), 77).save(path), r"masks/3\.png holds the value 77.*\n.*ignore_label=77"),
        (as_jpeg, r"masks/3\.jpg is blurred.*\nExport masks as PNG"),
        (
            lambda path: images.decode(
                images.to_bytes(with_palette(np.asarray(Image.open(path))).convert("RGB"), "JPEG")
            ).image.save(path),
            r"masks/3\.png is blurred",
        ),
    ],
)
def test_a_faulty_mask_is_named_with_its_cure(tmp_path, ingested, preprocessed, damage, message):
    write(tmp_path)
    damage(tmp_path / "masks" / "3.png")
    with pytest.raises(InputError, match=message):
        preprocessed(ingested(tmp_path, "semantic"))


def test_large_images_are_stored_in_tiles_and_coarse_ones_shrunk(tmp_path, ingested, preprocessed):
    for kind, block in (("fine", 3), ("coarse", 500)):
        for number in range(4):
            mask = ((np.indices((700, 1500)) + number) // block).sum(0).astype(np.uint8) % 2
            for folder, pixels in (("images", 100 * mask + number), ("masks", mask)):
                (tmp_path / kind / folder).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(tmp_path / kind / folder / f"{number}.png")
    for kind, sizes in (("fine", [[750, 700]] * 2), ("coarse", [[512, 239]])):
        shards = preprocessed(ingested(tmp_path / kind, "semantic", val_share=0.01, test_share=0.01))
        assert [entry.summary["size"] for entry in records.entries(shards, "val")] == sizes


def test_tiles_cover_a_large_image_exactly_and_stay_small():
    seen = []

    def run(batch):
        seen.append(batch.shape[1:3])
        return {"labels": batch[..., 0]}

    pixels = np.random.default_rng(0).integers(0, 9, (1700, 2117, 3), np.uint8)
    labels = SemanticLabels([*"abcdefghi"])
    predictor = SemanticPredictor(SimpleNamespace(labels_as=lambda _: labels, run=run, metadata={}))
    assert np.array_equal(
        predictor.predict(images.Photo(Image.fromarray(pixels), (2117, 1700), 1, False, False, b""))["labels"],
        pixels[..., 0],
    )
    assert np.max(seen) <= 1056


def test_a_transposed_convolution_starts_as_bilinear_interpolation():
    x = np.random.default_rng(0).normal(size=(2, 5, 6, 3)).astype(np.float32)
    np.testing.assert_allclose(
        Upsample("up", 3, 4)(x)[:, 2:-2, 2:-2], tf.image.resize(x, (20, 24))[:, 2:-2, 2:-2], atol=1e-5
    )


@pytest.mark.parametrize(
    "overrides",
    [
        ["model.decoder=fcn32s"],
        ["model.decoder=fcn16s"],
        ["model.decoder=fcn8s"],
        ["model.decoder=dilated", "model.backbone=resnet18", "model.output_stride=16"],
        ["data.max_side=100"],
    ],
)
def test_onnx_labels_equal_kerass_at_an_odd_size(overrides, learner_for, scenes, tmp_path):
    learner, _ = learner_for("segment", scenes, *overrides)
    bias, sample = learner.model.head.logits.bias, np.asarray(images.read(scenes / "0.png").image)[None]
    bias.assign(np.zeros(4))
    bias.assign(-np.median(learner.model(sample), (0, 1, 2)))  # or an untrained network gives one label throughout
    write_onnx(Ensemble([learner]), Labels(learner.setup.classes), tmp_path / "m.onnx")
    batch = np.stack([images.read(scenes / f"{number}.png").image.resize((517, 333)) for number in (0, 1)])
    labels = ModelFile(tmp_path / "m.onnx").run(batch)["labels"]
    assert len(np.unique(labels)) > 1
    assert np.mean(labels == learner.serve(tf.constant(batch))["labels"].numpy()) > 0.999


def test_a_runs_metrics_equal_scikit_learns_on_the_predicted_files(scene_runs, scenes, ingested, tmp_path):
    result, coco = scene_runs("segment"), COCO(scenes / "scenes.json")
    paths = [Path(example.path) for example in read_examples(ingested(scenes, "semantic"), "test")]
    described = list(predict(result.onnx, *paths, out=tmp_path))
    true, found = np.zeros((len(paths), 128, 192), int), np.stack([Image.open(tmp_path / path.name) for path in paths])
    for index, path in enumerate(paths):
        for annotation in coco.imgToAnns[int(path.stem)]:
            true[index][coco.annToMask(annotation) > 0] = result.classes.index(
                coco.cats[annotation["category_id"]]["name"]
            )
    assert result.status == "promoted"
    assert result.metrics["mean_iou"] == pytest.approx(
        metrics.jaccard_score(true.ravel(), found.ravel(), average="macro")
    )
    assert result.metrics["pixel_accuracy"] == pytest.approx(metrics.accuracy_score(true.ravel(), found.ravel()))
    assert described == [json.loads(line) for line in (tmp_path / "predictions.jsonl").read_text().splitlines()]
    assert Image.open(tmp_path / f"{paths[0].stem}.overlay.jpg").size == (192, 128)


def test_binary_masks_saved_in_two_ways_are_refused(tmp_path, ingested):
    write(tmp_path, classes=2)
    Image.open(tmp_path / "masks/3.png").point(lambda value: 255 * value).save(tmp_path / "masks/3.png")
    with pytest.raises(InputError, match=r"with 1, but .*3\.png with 255"):
        ingested(tmp_path, "semantic")


def test_black_and_white_jpeg_masks_are_cut_at_mid_grey(tmp_path, ingested):
    expected = write(tmp_path, lambda mask: Image.fromarray(255 * mask), mask="masks/{}.jpg", classes=2)
    np.testing.assert_equal(class_maps(ingested(tmp_path, "semantic")), expected)


def test_a_split_named_outright_finds_the_masks_beside_it(tmp_path, ingested):
    expected = write(tmp_path, image="images/a/{}.png", mask="masks/a/{}.png")
    write(tmp_path, image="images/b/{}.png", mask="masks/b/{}.png", seed=1)
    np.testing.assert_equal(class_maps(ingested(task="semantic", train=tmp_path / "images/a")), expected)


def test_a_far_larger_image_is_shrunk_if_it_is_one_scene_and_not_if_it_is_a_mosaic(scene_runs, scenes):
    """Through the predictor, which tiles this mosaic, and through the bare file."""
    predictor = open_predictor(Path(scene_runs("segment").onnx))
    chips = [np.asarray(Image.open(scenes / f"{number}.png")) for number in range(60)]
    labels = [predictor.model.run(chip[None])["labels"][0].astype(np.uint8) for chip in chips]

    def enlarged(pixels, method):
        return np.asarray(Image.fromarray(pixels[0]).resize((1920, 1280), method))

    def mosaic(parts):
        return np.vstack([np.hstack([parts[(9 * row + column) % 60] for column in range(9)]) for row in range(9)])

    cases = [(enlarged(chips, Image.BICUBIC), enlarged(labels, Image.NEAREST)), (mosaic(chips), mosaic(labels))]
    for pixels, expected in cases:
        photo = predictor.decode(images.to_bytes(Image.fromarray(pixels), "PNG"))
        for actual in (predictor.predict(photo)["labels"], predictor.model.run(pixels[None])["labels"][0]):
            assert np.mean(actual[expected > 0] == expected[expected > 0]) > 0.85
