"""A verdict holds through rollbacks, kills, other workspaces and a damaged store, and says what it is."""

import shutil
from pathlib import Path

import nights
import pytest
from nights import PETS, STORE, champion, command, night, write


def test_a_rolled_back_model_stays_out_until_a_person_brings_it_back(given):
    first, _ = night(0.8), night(0.9)
    assert command("rollback", "pets").code == 0
    again = night(0.9)
    assert (again.code, champion(), again.kinds) == (3, 1, ["rolled_back"])
    assert Path(again["champion"]["onnx"]).read_bytes() == Path(first["onnx"]).read_bytes()
    assert command("promote", "pets/2").code == 0
    assert (night(0.9)["status"], champion()) == ("unchanged", 2)


@pytest.mark.parametrize("by", ["rollback", "mlflow", "deleting"])
def test_no_setting_brings_rolled_back_weights_back(given, by):
    night(0.8), night(0.9)
    if by == "mlflow":
        nights.client().set_registered_model_alias("pets", "champion", "1")
    else:
        command("rollback", "pets")
    if by == "deleting":
        nights.client().delete_model_version("pets", "2")
    again = night(0.9, "gate.tolerance=0.02")
    assert (again.code, champion(), again.kinds) == (3, 1, ["rolled_back"])


def test_a_killed_run_is_judged_again_after_a_better_promotion(given, monkeypatch):
    night(0.5)
    with nights.killed_at(monkeypatch, lambda method: method == "set_registered_model_alias"):
        night(0.625)
    assert (night(0.984)["status"], champion()) == ("promoted", 3)
    retried = night(0.625)
    assert (retried.code, retried["version"], champion()) == (3, 2, 3)
    assert nights.client().get_model_version("pets", "2").tags["striate.judged_against"] == "3"


def test_history_survives_a_kill_just_after_the_alias_moves(given, monkeypatch):
    night(0.8)
    with nights.killed_at(monkeypatch, lambda _: champion() == 2):
        night(0.9)
    assert [move["version"] for move in command("status", "--json")[0]["promotions"]] == [1, 2]
    assert [night(0.9)["status"] for _ in range(2)] == ["promoted", "unchanged"]
    assert (command("rollback", "pets").code, champion()) == (0, 1)


def test_a_verdict_does_not_outlast_another_workspaces_promotion(given):
    store = f"tracking.uri=sqlite:///{Path(STORE).absolute()}"
    assert night(0.625, "workspace=a", store)["status"] == "promoted"
    assert night(0.984, "workspace=b", store)["status"] == "promoted"
    stale = night(0.625, "workspace=a", store)
    assert (stale.code, champion(STORE)) == (3, 2) and stale["champion"]["version"] == 2
    assert "--tracking-uri sqlite:///" in stale["promote_command"]


def test_a_promotion_while_a_model_is_being_judged_sends_it_back_to_the_gate(given, monkeypatch):
    from striate.pipeline.tracking import register

    store, report = f"tracking.uri=sqlite:///{Path(STORE).absolute()}", register.run_report
    night(0.5, "workspace=a", store)

    def overtaken(*arguments):
        monkeypatch.setattr(register, "run_report", report)
        assert night(0.984, "workspace=b", store)["status"] == "promoted"
        return report(*arguments)

    monkeypatch.setattr(register, "run_report", overtaken)
    late = night(0.625, "workspace=a", store)
    assert (late.code, champion(STORE)) == (3, 3) and late["champion"]["version"] == 3


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"cut")])
def test_a_damaged_copy_of_the_champion_is_fetched_again(given, damage):
    night(0.8), night(0.7)
    for path in Path("striate-runs/models").glob("*/model.onnx"):
        damage(path)
    assert (night(0.9)["status"], champion()) == ("promoted", 3)


def test_a_store_that_has_lost_the_champion_gives_no_verdict(given):
    night(0.8)
    shutil.rmtree("striate-runs/models", ignore_errors=True)
    (stored,) = Path("striate-runs/mlflow").rglob("model.onnx")
    saved = stored.read_bytes()
    for damage in (stored.unlink, lambda: stored.write_bytes(b"cut")):
        damage()
        failed = night(0.9)
        assert (failed.code, failed["status"], failed["reasons"], champion()) == (1, "failed", [], 1)
    stored.write_bytes(saved)
    assert (night(0.9)["status"], champion()) == ("promoted", 2)


def test_without_promotion_a_model_that_passes_waits_as_the_candidate(given):
    waiting = [night(0.8, "gate.promote=false") for _ in range(2)]
    assert [(result.code, result["status"], result["champion"]) for result in waiting] == [(0, "candidate", None)] * 2
    assert night(0.2, "gate.promote=false").code == 3
    assert {alias: int(number) for alias, number in nights.client().get_registered_model("pets").aliases.items()} == {
        "candidate": 1
    }
    assert command("promote", "pets@candidate").printed == "pets@champion is version 1.\n"
    assert list(nights.client().get_registered_model("pets").aliases) == ["champion"]
    assert night(0.8, "gate.promote=false")["status"] == "unchanged"


def test_the_champion_is_unchanged_by_settings_and_new_test_images_but_still_meets_its_floors(given):
    first = night(0.8)
    write("data/test", PETS, 5, seed=2)
    again = night(0.8, "gate.tolerance=0.02")
    assert (again["status"], again["version"]) == ("unchanged", 1)
    assert Path(again["onnx"]).read_bytes() == Path(first["onnx"]).read_bytes()
    assert len(nights.client().search_model_versions()) == 1
    assert night(0.8, "gate.floors.accuracy=0.9").kinds == ["limit"]


def test_every_ending_names_the_champion_and_the_terminal_and_report_say_why(given):
    night(0.9)
    for ending in (night(0.9, "data.path=unmounted"), night(0.9, "--until", "ingest"), night(0.9, "--dry-run")):
        assert ending["champion"]["version"] == 1 and Path(ending["champion"]["onnx"]).is_file()
    refused = night(0.7)
    assert refused["decision"].startswith("Rejected pets version 2, and version 1 stays the champion: it is worse")
    for text in (command("run", *nights.settings(0.7)).printed, Path(refused["report"]).read_text()):
        assert refused["decision"] in text and "striate promote pets/2 --workspace /" in text
