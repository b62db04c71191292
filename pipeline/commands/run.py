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
    config = config if isinstance(config, Config) else load_config(config, overrides)
    return Run(config, Result(), until, dry_run, baselines).execute()
