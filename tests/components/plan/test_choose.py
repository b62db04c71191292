import pytest
from hypothesis import given
from hypothesis import strategies as st

from striate.components.core.artifact import digest
from striate.components.core.hardware import Machine
from striate.components.plan.choose import Cached, Planner
from striate.components.plan.costs import Costs
from striate.components.plan.survey import SAMPLE, Survey
from striate.configs.loader import load_config

CPU = Machine(cores=2, has_bfloat16=True, has_gpu=False)
PHOTOS = Survey(train=1000, val=100, size=(480, 640), small_object=0.1, large_object=0.4)


@pytest.fixture(autouse=True, scope="module")
def reference_speed():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Machine, "float32_speed", lambda _: 1.0)
        yield


def chosen(recipe, *overrides, data=PHOTOS, machine=CPU, cached=None):
    return Planner(load_config(recipe, overrides), data, machine, cached).choose()[0]


@pytest.mark.parametrize(("recipe", "size"), [("classify", 224), ("segment", 224), ("instances", 320)])
def test_without_limits_it_is_the_small_transformer_and_with_a_tight_one_mobilenet_at_the_same_size(recipe, size):
    assert chosen(recipe).describe().startswith(f"dinov2_small at {size} pixels")
    for limit in ("gate.max_megabytes=30", "train.minutes=0.01", "model.weights=none"):
        assert chosen(recipe, limit).describe() == f"mobilenet_v3 at {size} pixels"


def test_a_gpu_tunes_all_of_the_larger_transformer():
    choice = chosen("segment", machine=Machine(8, False, True))
    assert (choice.backbone, choice.tuned_blocks) == ("dinov2_base", 12)


def test_without_bfloat16_the_choice_follows_the_measured_speed(monkeypatch):
    choices = []
    for speed in (4, 1, 0.01):
        monkeypatch.setattr(Machine, "float32_speed", lambda _, speed=speed: speed)
        choices.append(chosen("multilabel", "train.minutes=2.5", machine=Machine(2, False, False)))
    networks = [(choice.backbone, choice.tuned_blocks) for choice in choices]
    assert networks == [("dinov2_small", 3), ("dinov2_small", 0), ("mobilenet_v3", None)]


def test_an_anomaly_detector_learns_nothing_even_on_a_gpu_and_shrinks_to_fit_a_latency():
    choice = chosen("anomaly", machine=Machine(8, False, True))
    assert (choice.backbone, choice.image_size, choice.tuned_blocks, choice.views) == ("dinov2_small", 320, 0, 0)
    assert chosen("anomaly", "gate.max_latency_ms=40").describe().startswith("dinov2_small at 256")


def test_what_the_settings_state_is_obeyed_whatever_the_limits():
    settings = ["model.backbone=dinov2_base", "data.image_size=300", "model.tuned_blocks=6", "augment.views=5"]
    choice = chosen("classify", *settings, "train.minutes=0.1", "gate.max_latency_ms=1")
    assert choice.describe() == "dinov2_base at 300 pixels, with its last 6 blocks learning and 5 views of each image"
    assert chosen("classify", "model.backbone=resnet18", "gate.max_latency_ms=1").describe() == "resnet18 at 224 pixels"


@given(
    st.sampled_from(["classify", "segment", "instances"]),
    st.floats(0.05, 100),
    st.floats(1, 2000),
    st.integers(20, 10**5),
)
def test_looser_limits_never_give_a_smaller_network_and_a_transformer_fits_them(recipe, minutes, latency, count):
    data = PHOTOS.model_copy(update={"train": count})
    limits = [[f"train.minutes={minutes * factor}", f"gate.max_latency_ms={latency * factor}"] for factor in (1, 2)]
    tight, loose = (chosen(recipe, *own, data=data) for own in limits)
    ranks = ["mobilenet_v3", "dinov2_small", "dinov2_base"]
    assert (ranks.index(tight.backbone), tight.image_size) <= (ranks.index(loose.backbone), loose.image_size)
    if tight.backbone != "mobilenet_v3":
        assert Costs(tight, load_config(recipe), data, CPU).latency_ms < latency


@pytest.mark.parametrize("recipe", ["classify", "segment", "instances"])
def test_a_choice_written_into_the_config_is_made_again_on_any_machine(recipe):
    config = load_config(recipe, ["train.minutes=5"])
    choice = chosen(recipe, "train.minutes=5")
    assert Planner(choice.applied_to(config), PHOTOS, Machine(64, False, True)).choose()[0] == choice


def test_features_that_are_cached_cost_no_time():
    assert chosen("classify", "train.minutes=0.1").backbone == "mobilenet_v3"
    choice = chosen("classify", "train.minutes=0.1", cached=Cached(chosen("classify"), new_share=0.01))
    assert choice.describe().startswith("dinov2_small at 224 pixels, with its blocks frozen")


@pytest.mark.parametrize(
    ("image", "small", "large", "expected"),
    [
        ((600, 1000), 40, 150, (640, 0)),  # 40 pixels become 26
        ((3000, 4000), 400, 2000, (320, 0)),
        ((3000, 4000), 32, 80, (3072, 384)),
        ((3000, 4000), 32, 2000, (1024, 0)),  # no tile would hold the large objects
        ((200, 300), 4, 10, (384, 0)),  # more pixels would show no more
    ],
)
def test_a_detectors_size_and_tiles_follow_its_objects(image, small, large, expected):
    data = Survey(train=100, val=10, size=image, small_object=small / max(image), large_object=large / max(image))
    choice = chosen("instances", data=data)
    assert (choice.image_size, choice.tile_size) == expected


@pytest.mark.parametrize("count", [50, 5000])
@pytest.mark.parametrize("new_share", [0, 0.3, 1])
def test_two_surveys_estimate_the_share_of_new_images(count, new_share):
    def of(numbers):
        return PHOTOS.model_copy(update={"train": count, "lowest_hashes": sorted(map(digest, numbers))[:SAMPLE]})

    first = round(new_share * count)
    assert of(range(first, first + count)).share_new_since(of(range(count))) == pytest.approx(new_share, abs=0.08)


def test_a_segmenter_caches_nothing_if_most_of_it_would_never_be_read_or_could_not_be_kept():
    many = PHOTOS.model_copy(update={"train": 50_000})
    for choice in (
        chosen("segment", "train.steps=5"),
        chosen("segment", "train.minutes=5", data=many),
        chosen("segment", data=many),
    ):
        assert (choice.backbone, choice.views) == ("dinov2_small", 0)
    assert chosen("segment", "features.max_gigabytes=0") == chosen("segment")


@pytest.mark.parametrize("recipe", ["classify", "segment", "instances"])
def test_with_the_same_limits_neither_a_full_cache_nor_a_warm_start_changes_the_choice(recipe):
    first = chosen(recipe, "train.minutes=5")
    assert chosen(recipe, "train.minutes=5", cached=Cached(first, new_share=0)) == first
    assert chosen(recipe, "train.minutes=5", f"model.backbone={first.backbone}", "model.weights=a/1") == first
