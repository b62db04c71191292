"""One random labelled set, written in every layout among decoys, is read back the same."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import writers
from hypothesis import given, settings
from hypothesis import strategies as st
from writers import HEIGHT, WIDTH, Item, picture, put

from striate.components import tasks
from striate.components.data.formats.place import Place
from striate.components.tasks.semantic import targets
from striate.configs.errors import InputError
from striate.configs.schema import Data

NAMES = ["cat", "no", "007", "grün äpfel", "null", "1.50"]


@st.composite
def labelled_sets(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    classes = draw(st.lists(st.sampled_from(NAMES), min_size=2, max_size=4, unique=True))
    pattern, items = draw(st.sampled_from(["{}", "frame_{:04}", "shot {}.v2"])), []
    for split, count in (("train", draw(st.integers(4, 7))), ("val", 2), ("test", draw(st.integers(2, 4)))):
        for number in range(count):
            objects = []
            for slot in range(random.integers(1, 4)):
                left, top = 20 * slot + random.integers(1, 8), random.integers(1, 20)
                box = [left, top, left + random.integers(4, 12), top + random.integers(4, 25)]
                objects.append((classes[(number + slot) % len(classes)], [int(value) for value in box]))
            items.append(Item(split, pattern.format(number), objects, len(items)))
    return items


def put_decoys(root, items, images):
    """Inside the data: clutter, and other files. Beside it: labels and images with the very same names."""
    put(root / "README.txt", "Taken in May.\n")
    put(root / "notes.json", {"images": len(items)})
    put(root / "runs/args.yaml", "epochs: 3\n")
    put(root / "runs/results.csv", "epoch,loss\n1,0.5\n")
    for path in images:
        put(Path(path).parent / ".ipynb_checkpoints" / Path(path).name, picture(900))
        put(root / "__MACOSX" / Path(path).relative_to(root), b"\0")
    others = [item._replace(objects=[("decoy", [1, 1, 9, 9])], seed=1000 + item.seed) for item in items]
    for above in root.parents[:2]:
        for write in (writers.masks, writers.yolo, writers.coco):
            write(above, others)
        put(above / "classes.txt", "decoy\nbait\nlure\ntrap\nsnare")


def read(task, root):
    """Each readable image's split and labels."""
    reader, place = tasks.reader_for(task), Place(root)
    examples = reader.read(place)
    for example in examples:
        example.hashes["image"] = example.path
    labels, found = reader.label(examples, Data(), place.log), {}
    for example in (example for example in examples if Path(example.path).exists()):
        if task == "semantic":
            mask = Path(example.files["mask"]).read_bytes() if "mask" in example.files else None
            label = np.array(labels.classes)[targets.class_map(example, mask, (WIDTH, HEIGHT), 1, labels)].tolist()
        elif task == "instances":
            label = [(one["label"], np.round(one["box"], 2).tolist()) for one in example.target["objects"]]
        else:
            label = example.target
        assert found.setdefault(example.path, (example.split, label)) == (example.split, label)
    return found


def expected(task, item):
    if task != "semantic":
        return item.split, item.objects if task == "instances" else item.objects[0][0]
    names = np.full((HEIGHT, WIDTH), "background", object)
    for name, (left, top, right, bottom) in item.objects:
        names[top:bottom, left:right] = name
    return item.split, names.tolist()


CASES = [(task, write) for task, layouts in writers.LAYOUTS.items() for write in layouts]


@pytest.mark.parametrize(("task", "write"), CASES)
@settings(max_examples=3)
@given(labelled_sets())
def test_a_set_is_read_back_and_deleting_a_file_changes_no_other_example(task, write, items):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "projects", "data")
        written = write(root, items)
        own_files = [path for path in root.rglob("*") if path.is_file()]
        put_decoys(root, items, written)
        wanted = {path: expected(task, item) for path, item in written.items()}
        assert read(task, root) == wanted

        stems = {item.name for item in items} | {f"{item.split}_{item.name}" for item in items}
        for path in (path for path in own_files if path.stem in stems):
            content = path.read_bytes()
            path.unlink()
            (owner,) = (
                image
                for image, item in written.items()
                if Path(image).stem == path.stem and item.split in str(path.relative_to(root))
                if path.parent.name not in NAMES or image == str(path)
            )
            try:
                found = read(task, root)
            except InputError as error:
                assert f"{owner} has no mask" in str(error)
            else:
                assert found.pop(owner, None) in (None, (written[owner].split, [])), path
                assert found == {image: label for image, label in wanted.items() if image != owner}, path
            path.write_bytes(content)


@pytest.mark.parametrize(("task", "write"), [case for case in CASES if case[1] not in (writers.folders, writers.voc)])
def test_a_folder_of_previews_with_the_same_names_takes_no_label(task, write, tmp_path):
    items = [Item(s, str(n), [("ab"[n % 2], [2, 2, 20, 20])], n) for s in ("train", "test") for n in range(4)]
    written = write(tmp_path, items)
    writers.put_images(tmp_path, items, "previews/{name}.png")
    Path(next(iter(written))).unlink()
    assert read(task, tmp_path) == {path: expected(task, item) for path, item in list(written.items())[1:]}
