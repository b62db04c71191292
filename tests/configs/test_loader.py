import pytest
from hypothesis import given
from hypothesis import strategies as st

from striate.configs import yaml_text
from striate.configs.errors import InputError
from striate.configs.loader import FIELDS, load_config, recipe_names


def written(tmp_path, text, name="config.yaml"):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


@pytest.mark.parametrize("recipe", recipe_names())
def test_a_resolved_config_loads_back_unchanged(recipe, tmp_path):
    config = load_config(recipe, ["name=007", "train.minutes=2", "gate.class_floors.a.b=0.5"])
    assert load_config(written(tmp_path, yaml_text.dump(config.model_dump(mode="json")))) == config
    assert (config.name, config.gate.class_floors) == ("007", {"a.b": 0.5})


def test_overrides_outrank_a_file_which_outranks_what_it_extends(tmp_path):
    written(tmp_path, "extends: digits\nseed: 1\ntrain: {batch_size: 5, momentum: 0.5}", "base/base.yaml")
    config = load_config(written(tmp_path, "extends: base/base.yaml\nseed: 2\ntrain:\n  batch_size: 6"), ["seed=3"])
    assert (config.seed, config.train.batch_size, config.train.momentum, config.model.backbone) == (3, 6, 0.5, "lenet5")


def test_paths_in_a_file_are_relative_to_that_file(tmp_path):
    assert load_config(written(tmp_path, "data:\n  path: ../photos", "a/c.yaml")).data.path == tmp_path / "photos"


def test_a_new_length_replaces_the_recipes():
    train = load_config("classify", ["train.minutes=0.5"]).train
    assert (train.minutes, train.epochs, train.min_steps) == (0.5, None, None)


def test_a_file_as_windows_saves_it_reads_like_a_clean_one(tmp_path):
    text = "name: no\ndata:\n  # nothing yet\ntrain:\n  learning_rate: 1e-3\n"
    config = load_config(written(tmp_path, b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()))
    assert (config.name, config.train.learning_rate) == ("no", 0.001)


def test_classes_may_map_names_to_colours_in_order(tmp_path):
    data = load_config(written(tmp_path, "task: semantic\ndata:\n  classes: {sky: [0, 0, 255], car: '#ff0000'}")).data
    assert (data.classes, data.colours) == (["sky", "car"], ["#0000ff", "#ff0000"])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epocs=3", "Did you mean train.epochs"),
        ("batch_size=3", "Did you mean train.batch_size"),
        ("train.batch_size=many", "train.batch_size in the command line cannot be 'many'"),
        ("train.learning_rate=nan", "finite"),
        ("train=3", "is a section"),
        ("photos", "key=value"),
        ("data.ignore_label=3", "applies to semantic"),
        ("augment.scale=[2, 1]", "smaller zoom"),
        ("name=a/b", "letters, digits"),
    ],
)
def test_a_bad_setting_is_explained(override, message):
    with pytest.raises(InputError, match=message):
        load_config("classify", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "line 2.*duplicate"),
        ("train.steps: 1\ntrain:\n  steps: 2", "twice"),
        ("extends: other.yaml", "extends itself"),
        ("train:\n\tsteps: 3", "line 2"),
        ("name: " + "[" * 500, "config.yaml"),
        (
            "a: &a [x, x, x, x]\n"
            + "".join(f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefg", "bcdefgh", strict=True)),
            "values",
        ),
        ("- 1", "does not hold settings"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    written(tmp_path, "extends: config.yaml", "other.yaml")
    with pytest.raises(InputError, match=message):
        load_config(written(tmp_path, text))


def test_yaml_cannot_run_code(tmp_path):
    with pytest.raises(InputError):
        load_config(written(tmp_path, f"name: !!python/object/apply:os.mkdir ['{tmp_path}/ran']"))
    assert not (tmp_path / "ran").exists()


@given(st.sampled_from(sorted(FIELDS)), st.text("01-.e[]{}:,'\"#&*!~ abn\n", max_size=12))
def test_any_override_gives_a_config_or_a_message_about_it(key, text):
    try:
        config = load_config("segment", [f"{key}={text}"])
    except InputError as error:
        assert key.rpartition(".")[2] in str(error)
    else:
        assert config.task == "semantic"
