import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import writers
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from writers import picture, put

from striate.components.data.dataset import read_examples
from striate.components.data.formats import label_lists
from striate.components.tasks.classification import shallow
from striate.components.tasks.multilabel.evaluation import best_threshold
from striate.configs.errors import InputError
from striate.pipeline import init, predict

NAMES = ["blight", "mite", "rust"]
LISTS = [[name for bit, name in enumerate(NAMES) if number >> bit & 1] for number in range(8)] * 4


def flags(names, yes="1", no="0", separator=","):
    return separator.join(yes if name in names else no for name in NAMES)


TABLES = {
    "columns": ("path,blight,mite,rust", flags),
    "columns, as a German spreadsheet saves them": (
        "\ufeffPath;blight;mite;rust",
        lambda x: flags(x, "WAHR", "FALSCH", ";"),
    ),
    "columns of crosses": ("path,blight,mite,rust", lambda names: flags(names, "x", "")),
    "columns beside notes": ("path,note,blight,mite,rust", lambda names: f"fine,{flags(names, '1.0', '0.0')}"),
    "columns as NumPy saves them": ("path,blight,mite,rust", lambda names: flags(names, f"{1:.18e}", f"{0:.18e}")),
    "semicolons": ("path,labels", "; ".join),
    "commas": ("path,tags", lambda names: f'"{", ".join(names)}"'),
    "spaces": ("image,labels", " ".join),
    "Python lists": ("path,labels", lambda names: f'"{names}"'),
}


def write_table(root, header, cells, name="labels.csv"):
    separator = ";" if ";" in header else ","
    for number in range(len(LISTS)):
        put(root / f"{number}.png", picture(number))
    rows = [f"{number}.png{separator}{cells(names)}" for number, names in enumerate(LISTS)]
    return put(root / name, "\r\n".join([header, *rows]))


def lists_of(data):
    return [
        x.target for x in sorted(read_examples(data), key=lambda example: int(Path(example.path).stem.split("_")[-1]))
    ]


@pytest.mark.parametrize("form", TABLES)
def test_each_form_of_table_gives_the_same_labels_and_names_this_recipe(form, tmp_path, ingested):
    table = write_table(tmp_path / "data", *TABLES[form])
    assert lists_of(ingested(table, "multilabel")) == LISTS
    assert "extends: multilabel" in init(table.parent, tmp_path / "a.yaml").read_text()
    if form != "commas":  # a classifier does not look for a column of tags
        with pytest.raises(InputError, match="`multilabel`"):
            ingested(table)


def test_roboflows_unlabeled_column_is_no_label(tmp_path, ingested):
    header = "filename, Unlabeled, blight, mite, rust"
    write_table(tmp_path, header, lambda names: f" {int(not names)}, {flags(names, separator=', ')}", "_classes.csv")
    assert lists_of(ingested(tmp_path, "multilabel")) == LISTS


@pytest.mark.parametrize("cell", ["", "2", "maybe", "#N/A"])
def test_a_cell_that_is_neither_yes_nor_no_is_named(cell, tmp_path, ingested):
    table = write_table(tmp_path, *TABLES["columns"])
    put(table, table.read_text().replace("\n5.png,1,0,1", f"\n5.png,1,{cell},1"))
    with pytest.raises(InputError, match=r"labels\.csv.* 7 .*under mite"):
        ingested(table, "multilabel")


def test_a_label_that_is_often_marked_uncertain_is_not_dropped_in_silence(tmp_path, ingested):
    table = write_table(tmp_path, *TABLES["columns"])
    put(table, table.read_text().replace(".png,1,", ".png,-1,"))
    with pytest.raises(InputError, match="'-1' under blight"):
        ingested(table, "multilabel")


@pytest.mark.parametrize("layout", ["coco", "yolo", "voc"])
def test_an_images_labels_are_the_classes_of_its_objects(layout, tmp_path, ingested):
    boxes = [[2 + 10 * place, 2, 10 + 10 * place, 12] for place in range(6)]
    items = [
        writers.Item("train" if number < 24 else "test", str(number), [*zip(names * 2, boxes, strict=False)], number)
        for number, names in enumerate(LISTS)
    ]
    getattr(writers, layout)(tmp_path, items)
    assert lists_of(ingested(tmp_path, "multilabel")) == LISTS


@given(st.lists(st.from_regex(r"[a-zé]+( [a-z]+)?", fullmatch=True), max_size=4), st.sampled_from([", ", ";", " | "]))
def test_a_list_in_a_cell_is_split_into_its_names(names, separator):
    assert label_lists.split(separator.join(names)) == label_lists.split(str(names)) == names


def test_the_probe_is_a_logistic_regression_for_each_class():
    random = np.random.default_rng(0)
    features = random.normal(3, 1, (400, 6)).astype(np.float32)
    truth = np.float32(features[:, :3] + random.normal(0, 1, (400, 3)) > [3, 4, 5])
    fitted = shallow.fit_labels(features, truth, truth.mean(0))
    points = (features - features.mean(0)) / np.sqrt(features.var(0) + 0.1 * features.var(0).mean())
    expected = [LogisticRegression(C=0.03).fit(points, column).decision_function(points) for column in truth.T]
    np.testing.assert_allclose(
        features @ fitted["scores.weight"] + fitted["scores.bias"], np.transpose(expected), atol=0.05
    )


def test_a_threshold_follows_its_class_unless_the_class_is_too_rare():
    probabilities = np.linspace(0, 1, 200)
    assert [best_threshold(probabilities > cut, probabilities) for cut in (0.2, 0.7)] == pytest.approx(
        [0.2, 0.7], abs=0.05
    )
    assert best_threshold(probabilities > 0.992, probabilities) == 0.5


def test_the_metrics_are_scikit_learns_at_the_thresholds_in_the_file(multilabel_run):
    result, root = multilabel_run
    session = onnxruntime.InferenceSession(result.onnx)
    assert [output.name for output in session.get_outputs()] == ["probabilities", "embedding"]
    thresholds = json.loads(session.get_modelmeta().custom_metadata_map["thresholds"])
    table = dict(line.split(",", 1) for line in (root / "labels.csv").read_text().splitlines())
    files = [row["file"] for row in json.loads(Path(result.onnx).with_name("test_results.json").read_text())]
    names = table["path"].split(",")
    truth = np.array([table[Path(file).name].split(",") for file in files], int)
    found = list(predict(result.onnx, *files))
    probabilities = np.array([[row["probabilities"][name] for name in names] for row in found])
    given = probabilities >= [thresholds[name] for name in names]
    assert given.tolist() == [[name in row["labels"] for name in names] for row in found]
    assert result.status == "promoted" and result.metrics["mean_ap"] > 0.95
    assert result.metrics == pytest.approx(
        {
            "mean_ap": metrics.average_precision_score(truth, probabilities),
            "macro_f1": metrics.f1_score(truth, given, average="macro"),
            "micro_f1": metrics.f1_score(truth, given, average="micro"),
            "exact_match": metrics.accuracy_score(truth, given),
        }
    )
