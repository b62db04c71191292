"""A nightly Airflow 3 DAG with a task for each step. Each task finds the steps before it in the cache."""

from datetime import UTC, datetime

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, chain

# `features` runs within the task `train`, since the two share `train.minutes`.
STEPS = ("ingest", "preprocess", "train", "export", "evaluate", "register")

with DAG(
    "striate", schedule="0 2 * * *", start_date=datetime(2027, 1, 1, tzinfo=UTC), catchup=False, max_active_runs=1
):
    chain(
        *(
            BashOperator(
                task_id=step,
                bash_command=f"/opt/striate/bin/striate run striate.yaml --until {step}",
                cwd="/srv/striate",
                retries=3,
                skip_on_exit_code=3,  # the gate rejected the model, which a retry would not change
            )
            for step in STEPS
        )
    )
