"""`striate sweep`: Optuna over config keys. Trials train and validate only; the best goes on to be tested."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from striate.components.core.artifact import digest
from striate.components.core.observer import History
from striate.configs.errors import Diverged, InputError, Pruned, StriateError
from striate.configs.loader import FIELDS, load_config
from striate.configs.schema import Config
from striate.pipeline.engine.console import Console
from striate.pipeline.engine.runner import Run
from striate.pipeline.tracking.registry import Registry
from striate.pipeline.tracking.tracker import public_settings

RANGE = re.compile(r"(?P<low>[\d.e+-]*\d)\.\.(?P<high>\d[\d.e+-]*)(?P<log>:log)?")
# Scores would not be comparable if trials had different data or went to different places.
FIXED = re.compile(
    r"name|task|workspace|(gate|tracking|export|preprocess)\..*|data\.(?!image_size).*|train\.val_examples"
)
DONE = (TrialState.COMPLETE, TrialState.PRUNED)


def sweep(config: str | Path | Config, *overrides: str, vary: Iterable[str], trials: int = 10) -> dict[str, Any]:
    """`vary` holds `key=a,b,c`, `key=low..high` or `key=low..high:log`. The same call again resumes."""
    space = dict(map(_distribution, vary))
    console = Console()

    def configured(params: dict[str, Any]) -> Config:
        return load_config(config, [*overrides, *(f"{key}={value}" for key, value in params.items())])

    for key, values in space.items():
        for value in values.choices if isinstance(values, CategoricalDistribution) else (values.low, values.high):
            configured({key: value})  # a bad value should stop the sweep now, not in an hour
    base = Run(configured({}), until="preprocess")
    base.execute()
    assert base.data
    registry = base.steps.registry
    name = digest([public_settings(base.config), str(space), base.data.result.fingerprint])
    with base.workspace.locked("sweep"):
        study = optuna.create_study(
            storage=f"sqlite:///{base.workspace.root / 'sweeps.db'}",
            study_name=name,
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2),
            load_if_exists=True,
        )
        for interrupted in study.get_trials(states=[TrialState.RUNNING]):  # it resumes from its checkpoint
            study.tell(interrupted.number, state=TrialState.FAIL)
            study.enqueue_trial(interrupted.params)
        parent = _parent_run(registry, base.config.name, study)
        while (done := len(study.get_trials(states=DONE))) < trials:
            study.sampler = optuna.samplers.TPESampler(seed=base.config.seed + len(study.trials), n_startup_trials=5)
            trial = study.ask({**space})
            console.say(
                f"Trial {done + 1} of {trials}: {' '.join(f'{key}={value}' for key, value in trial.params.items())}"
            )
            _run_trial(study, trial, configured(trial.params), parent)
        if not study.get_trials(states=[TrialState.COMPLETE]):
            raise StriateError("No trial finished.", "Try lower learning rates.")
        console.say(f"Best: {study.best_params}, with the validation score {study.best_value:.4f}.")
        result = Run(configured(study.best_params), parent_run=parent, shows_findings=False).execute()
        with registry.reachable():
            registry.client.log_metric(parent, "val_score", study.best_value)
            registry.client.set_terminated(parent)
        listed = [
            {"settings": t.params, "state": t.state.name.lower(), "val_score": t.value}
            for t in study.get_trials(states=DONE)
        ]
        return {"sweep_run_id": parent, "trials": listed, "best": study.best_params, "result": result}


def _distribution(text: str) -> tuple[str, CategoricalDistribution | FloatDistribution | IntDistribution]:
    key, _, values = (part.strip() for part in text.partition("="))
    if FIXED.fullmatch(key):
        raise InputError(
            f"{key} cannot vary, since trials must be scored alike.", "Vary model, augment or train settings."
        )
    if match := RANGE.fullmatch(values):
        try:
            if (
                match["low"].isdigit()
                and match["high"].isdigit()
                and key in FIELDS
                and "float" not in str(FIELDS[key].annotation)
            ):
                return key, IntDistribution(int(match["low"]), int(match["high"]), log=bool(match["log"]))
            return key, FloatDistribution(float(match["low"]), float(match["high"]), log=bool(match["log"]))
        except ValueError as error:
            raise InputError(f"{text} is not a range: {error}") from None
    if len(choices := re.findall(r"\[[^]]*]|[^,\s][^,]*", values)) < 2:
        raise InputError(
            f"{text} gives nothing to choose from.", "Write key=a,b,c or key=low..high or key=low..high:log."
        )
    return key, CategoricalDistribution(choices)


def _parent_run(registry: Registry, name: str, study: optuna.Study) -> str:
    if "run_id" not in study.user_attrs:
        with registry.reachable():
            experiment = registry.experiment(name)
            study.set_user_attr("run_id", registry.client.create_run(experiment, run_name="sweep").info.run_id)
    return study.user_attrs["run_id"]


def _run_trial(study: optuna.Study, trial: optuna.Trial, config: Config, parent: str) -> None:
    reported = 0

    def watch(history: History) -> None:
        nonlocal reported
        for score in [point["val_score"] for point in history if "val_score" in point][reported:]:
            trial.report(score, reported)
            reported += 1
            if trial.should_prune():
                raise Pruned("The sweep stopped this trial, which validated worse than most.")

    run = Run(config, until="train", notifies=False, shows_findings=False, parent_run=parent, on_history=watch)
    try:
        run.execute()
    except Pruned, Diverged:
        study.tell(trial, state=TrialState.PRUNED)
        return
    assert run.trained
    history = run.trained.result.history
    study.tell(trial, max(point["val_score"] for point in history if "val_score" in point))
    if (tracker := run.steps.tracker) and tracker.run_id:
        tracker.deliver()
        tracker.end("trial")
