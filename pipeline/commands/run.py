"""`striate run`: take a config through the whole pipeline."""

from pathlib import Path

from striate.configs.loader import load_config
from striate.configs.schema import Config
from striate.pipeline.engine.result import Result
from striate.pipeline.engine.runner import Run


def run(
    config: str | Path | Config,
    *overrides: str,
    until: str | None = None,
    dry_run: bool = False,
    baselines: bool = False,
) -> Result:
    """Takes a recipe's name, a YAML file or a Config through the pipeline. Bad input raises StriateError."""
    return Run(load_config(config, overrides), until=until, dry_run=dry_run, baselines=baselines).execute()
