import json
from pathlib import Path

import numpy as np


def test_one_device_two_devices_and_two_workers_give_the_same_weights(
    tmp_path, photos, scenes, pairs, ingested, preprocessed, background, two_workers
):
    data = {
        "classify": ingested(photos(tmp_path / "photos")),
        "segment": ingested(scenes, "semantic"),
        "instances": ingested(scenes, "instances"),
        "stereo": ingested(pairs, "stereo"),
        "autoencode": ingested(scenes, "autoencoder"),
        "multilabel": ingested(scenes, "multilabel"),
    }
    shards = {recipe: preprocessed(found, 64) for recipe, found in data.items()}
    jobs = {recipe: (str(records.folder), records.result.as_json()) for recipe, records in shards.items()}
    (tmp_path / "all.json").write_text(json.dumps(jobs))
    (tmp_path / "no-norm.json").write_text(json.dumps({"classify": jobs["classify"]}))

    def start(name, *settings, jobs="all.json", env=None):
        return background(
            "python", Path(__file__).with_name("few_steps.py"), tmp_path / jobs, tmp_path / name, *settings, env=env
        )

    processes = [
        start("one", "train.batch_size=4"),
        start("devices", "train.batch_size=2", "train.strategy=mirrored"),
        start("accumulated", "train.batch_size=2", "train.accumulate=2", jobs="no-norm.json"),
        *(start(f"worker{rank}", "train.batch_size=2", env=env) for rank, env in enumerate(two_workers())),
    ]
    assert [process.wait(600) for process in processes] == [0] * 5
    expected = np.load(tmp_path / "one.npz")
    first = dict.fromkeys(jobs, "c1") | {"stereo": "features.stem", "autoencode": "decoder.logits"}
    assert all(np.abs(expected[f"{recipe}/{layer}.weight/change"]).max() > 1e-4 for recipe, layer in first.items())
    for other in ("devices", "accumulated", "worker0", "worker1"):
        for name, value in np.load(tmp_path / f"{other}.npz").items():
            rounding = 1e-4 if name.startswith("stereo/") else 1e-5  # its norms sum whole volumes, in another order
            np.testing.assert_allclose(value, expected[name], atol=rounding, err_msg=f"{other}: {name}")
