import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from striate.components.inference.model_file import ModelFile
from striate.configs.errors import InputError
from striate.pipeline import embed


def test_embeddings_are_the_models_and_clusters_and_neighbours_follow_colour(colour_run, tmp_path):
    result, root = colour_run
    query = root / "data/red/0-0.png"
    (broken := tmp_path / "broken.png").write_text("no")
    found = embed(result.onnx, root / "data", broken, out=tmp_path / "out", like=query, clusters=3)
    rows = list(csv.DictReader(Path(found["table"]).read_text("utf-8-sig").splitlines()))
    expected = ModelFile(result.onnx).run(np.asarray(Image.open(rows[7]["file"]))[None])["embedding"][0]
    np.testing.assert_allclose(np.load(found["embeddings"])[7], expected, atol=1e-5)
    assert len({(row["cluster"], Path(row["file"]).parent.name) for row in rows}) == 3 and found["clusters"] == [20] * 3
    near = [Path(row["file"]) for row in found["neighbours"]]
    assert len(near) == 8 and query not in near and {path.parent.name for path in near} == {"red"}
    assert len(found["unreadable"]) == 1
    assert embed(result.onnx, query, out=tmp_path / "out")["clusters"] == [1]


def test_embed_keeps_a_users_file_and_refuses_a_model_without_embeddings(colour_run, scene_runs, scenes, tmp_path):
    with pytest.raises(InputError, match="has no embedding"):
        embed(scene_runs("segment").onnx, scenes, out=tmp_path)
    (tmp_path / "embeddings.npy").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        embed(colour_run[0].onnx, scenes, out=tmp_path)
