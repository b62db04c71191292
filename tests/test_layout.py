import re
import subprocess
import sys
from collections import Counter

import pytest

from striate.configs import reference
from striate.pipeline.store.code_key import ROOT, imports_of

MAY_IMPORT = {
    "configs": set(),
    "models": set(),
    "components": {"configs", "models"},
    "pipeline": {"configs", "models", "components"},
}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    names = {name for path in (ROOT / folder).rglob("*.py") for name in imports_of(path) if name.startswith("striate.")}
    assert {name.split(".")[1] for name in names} - MAY_IMPORT[folder] == {folder}


def test_no_folder_has_more_than_twelve_modules():
    modules = [path for folder in MAY_IMPORT for path in (ROOT / folder).rglob("*.py") if path.stem[0] != "_"]
    counts = Counter(path.parent.relative_to(ROOT).as_posix() for path in modules)
    assert {folder: count for folder, count in counts.items() if count > 12} == {}


def test_every_source_file_that_the_docs_name_exists():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    pattern = rf"(?<![\w/])(?:{'|'.join(MAY_IMPORT)}|tests|benchmarks)/[a-z0-9_/]+\.py"
    named = {path for page in pages for path in re.findall(pattern, page.read_text())}
    assert named and [path for path in named if not (ROOT / path).exists()] == []


def test_configs_beam_workers_predict_and_serve_never_import_tensorflow():
    script = """
import sys
import striate.components.preprocess.shards, striate.pipeline.commands.predict, striate.pipeline.commands.run
import striate.pipeline.commands.serve
from striate.components import tasks
from striate.configs.tasks import TASKS
for task in TASKS:
    tasks.reader_for(task), tasks.predictor_type(task), tasks.evaluator_type(task)
print(sorted({"tensorflow", "keras"} & sys.modules.keys()))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_serving_any_task_needs_none_of_the_libraries_that_the_serving_image_lacks():
    script = """
import sys
import striate.pipeline.commands.predict, striate.pipeline.commands.serve
from striate.components import tasks
from striate.configs.tasks import TASKS
for task in TASKS:
    tasks.predictor_type(task)
print(sorted({"tensorflow_datasets", "google_crc32c", "apache_beam", "scipy", "ruamel", "fsspec"} & sys.modules.keys()))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_the_config_reference_is_current():
    assert (ROOT / "docs" / "config.md").read_text().endswith(reference.tables()), (
        "run: python -m striate.configs.reference"
    )
