import shutil
import threading

import pytest

from striate.pipeline.store.workspace import Workspace
from striate.pipeline.tracking import promotions
from striate.pipeline.tracking.registry import WEIGHTS_TAG, Registry


@pytest.fixture
def versions(tmp_path, empty_workspace):
    registry = Registry(Workspace(shutil.copytree(empty_workspace, tmp_path, dirs_exist_ok=True)))
    registry.create_model("pets")
    return [registry.client.create_model_version("pets", str(tmp_path), tags={WEIGHTS_TAG: name}) for name in "abcd"]


def test_of_verdicts_against_one_champion_only_one_moves_the_alias(tmp_path, versions):
    registry, start = Registry(Workspace(tmp_path)), threading.Barrier(len(versions))
    before, winners = promotions.standing(registry, "pets"), []

    def promote(version):
        start.wait()
        try:
            promotions.move(registry, version, before, "gate", "better")
        except promotions.ChampionChanged:
            return
        winners.append(int(version.version))

    threads = [threading.Thread(target=promote, args=[version]) for version in versions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert winners == [int(registry.client.get_model_version_by_alias("pets", "champion").version)]
    assert [move.version for move in promotions.standing(registry, "pets").history] == winners
