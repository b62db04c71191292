from pathlib import Path

import mlflow
import pytest
import tensorflow as tf


def test_the_log_has_mlflows_curves_even_if_the_training_was_cached(project):
    result = project()
    assert not Path("striate-runs/tensorboard").exists()
    assert project("tracking.tensorboard=true").status == "unchanged"
    project("tracking.tensorboard=true", "seed=1", until="train")
    curves = []
    for path in Path("striate-runs/tensorboard/classify").glob("*/events.out.tfevents.*"):
        events = tf.compat.v1.train.summary_iterator(str(path))
        curves.append(
            [(x.step, value.simple_value) for x in events for value in x.summary.value if value.tag == "loss"]
        )
    client = mlflow.MlflowClient(f"sqlite:///{Path.cwd()}/striate-runs/mlflow.db")
    logged = sorted((point.step, point.value) for point in client.get_metric_history(result.run_id, "loss"))
    assert [[step for step, _ in curve] for curve in curves] == [list(range(1, 21))] * 2
    assert [(step, pytest.approx(value)) for step, value in logged] in curves
