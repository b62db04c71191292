import re
import shlex
import shutil
from pathlib import Path

import pytest

from striate.pipeline import cli
from striate.pipeline.store.code_key import ROOT

SHORT = ["model.backbone=lenet5", "model.weights=none", "data.image_size=32", "train.steps=2", "train.validations=1"]


@pytest.mark.parametrize(
    ("cut", "exit_codes"),
    [(["--until", "preprocess"], [0]), pytest.param(SHORT, [0, 3], marks=pytest.mark.slow)],  # 3 is the gate's refusal
)
def test_the_readmes_commands_run(cut, exit_codes, tmp_path, photos, scenes, pairs, quick, monkeypatch):
    """Runs are cut short. `run digits`, `serve` and `ui` have tests of their own, and are only parsed here."""
    monkeypatch.chdir(tmp_path)
    photos(Path("photos"), 20)
    for name, source in {
        "streets": scenes,
        "parts": scenes,
        "scenes": pairs,
        "good_parts": tmp_path / "photos/red",
    }.items():
        Path(name).symlink_to(source)
    Path("tags.csv").write_text(
        "path,labels\n" + "\n".join(f"{x},{x.parent.name};photo" for x in Path().glob("photos/*/*"))
    )
    shutil.copy("photos/red/0-0.png", "cat.jpg")
    commands = [
        shlex.split(line, True)
        for line in re.findall(r"^(?:uv run )?striate (.*)", (ROOT / "README.md").read_text(), re.M)
    ]
    assert len(commands) > 10
    for words in commands:
        if words[0] in ("serve", "ui") or "digits" in words:
            cli.build_parser().parse_args(words)
        elif words[0] == "run" and "classify" not in words:
            assert cli.main([*words, *cut]) in exit_codes, words
        else:
            assert cli.main([*words, *quick * (words[0] in ("run", "check"))]) == 0, words


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for target, anchor in re.findall(r"]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            assert not anchor or f"# {anchor}" in re.sub(r"(?<=\w) ", "-", (page.parent / target).read_text().lower())
