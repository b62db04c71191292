import os

import numpy as np
import pytest

from striate.components.core.artifact import digest
from striate.components.features.store import FeatureStore

VALUES = np.arange(5000, dtype=np.float16).reshape(50, 100)  # 10 kB
KEYS = [digest(number) for number in range(4)]


def test_an_array_comes_back_in_another_process(tmp_path):
    assert FeatureStore(tmp_path, 1).write(KEYS[0], VALUES)
    store = FeatureStore(tmp_path)
    for _ in range(2):
        np.testing.assert_array_equal(store.read(KEYS[0]), VALUES, strict=True)
    assert store.read(KEYS[1]) is None


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"\x3c", b"\x3d")]
)
def test_a_damaged_file_counts_as_missing(damage, tmp_path):
    store = FeatureStore(tmp_path, 1)
    store.write(KEYS[0], VALUES)
    (path,) = store.files()
    path.write_bytes(damage(path.read_bytes()))
    assert store.read(KEYS[0]) is None


def test_nothing_is_written_past_the_budget(tmp_path):
    assert FeatureStore(tmp_path, 25e-6).write(KEYS[0], VALUES)
    store = FeatureStore(tmp_path, 25e-6)
    assert [store.write(key, VALUES) for key in KEYS[1:]] == [True, False, False]
    assert len(list(store.files())) == 2


def test_room_is_made_from_what_was_used_longest_ago_and_is_not_wanted(tmp_path):
    store = FeatureStore(tmp_path, 45e-6)
    for age, key in zip((40, 30, 20, 10), KEYS, strict=True):
        store.write(key, VALUES)
        os.utime(tmp_path / key[:2] / key, (1e9 - age, 1e9 - age))
    (tmp_path / "ab").mkdir(exist_ok=True)
    (tmp_path / "ab/notes.txt").write_text("a user's")
    store.make_room(10_000, wanted={KEYS[0]})
    assert {path.name for path in store.files()} == {KEYS[0], KEYS[2], KEYS[3]}
    store.make_room(1e9, wanted={KEYS[0]})
    assert [path.name for path in store.files()] == [KEYS[0]]
    assert (tmp_path / "ab/notes.txt").exists()
