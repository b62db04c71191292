"""`striate predict`: apply a model to files, one after another."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from striate.components.core import parallel, version_files
from striate.components.core.files import is_image, stamp, walk
from striate.components.data import images
from striate.components.inference.result_files import coco_image_ids, write_results
from striate.components.tasks.predictor import Predictor, open_predictor
from striate.configs.errors import InputError, ReadFault
from striate.pipeline.store.workspace import DEFAULT, Workspace
from striate.pipeline.tracking.registry import Registry


def predict(
    model: str | Path,
    *inputs: str | Path,
    out: str | Path | None = None,
    annotations: str | Path | None = None,
    workspace: str | Path = DEFAULT,
    tracking_uri: str | None = None,
) -> Iterator[dict[str, Any]]:
    """Yields each image's `file` with its result, or with an `error` if it is unreadable. `out` receives files."""
    return PredictionJob(model, list(inputs), out, Workspace(workspace, tracking_uri)).results(annotations)


def model_path(model: str | Path, workspace: Workspace) -> Path:
    if Path(model).is_file():
        return Path(model)
    return Registry(workspace).folder_of(str(model)) / version_files.MODEL


@functools.lru_cache(1)
def _open_cached(path: Path, _stamp: str, threads: int) -> Predictor:
    """Loading takes ten times as long as predicting, so a loop that calls `predict` keeps its model."""
    return open_predictor(path, threads)


def image_files(inputs: Iterable[str | Path], out: Path | None) -> dict[str, Path]:
    """Each image among the files and folders, with a unique stem for its results below `out`."""
    files = {}
    taken: set[Path] = set()
    for given in map(Path, inputs):
        if not given.exists():
            raise InputError(f"{given} does not exist.", "Name image files or folders.")
        if out and given.is_dir() and out.resolve().is_relative_to(given.resolve()):
            raise InputError(
                f"--out {out} lies in {given}, so results would mix with the images.", "Choose another folder."
            )
        for path in filter(is_image, walk(given)) if given.is_dir() else [str(given)]:
            name = Path(path).relative_to(given if given.is_dir() else given.parent)
            stem = name.with_suffix("")
            copy = 1
            while stem in taken:
                stem = name.with_name(f"{name.stem}-{(copy := copy + 1)}")
            taken.add(stem)
            files[path] = stem
    if not files:
        raise InputError(f"There are no images in {', '.join(map(str, inputs))}.", "Name image files or folders.")
    return files


class PredictionJob:
    def __init__(
        self, model: str | Path, inputs: list[str | Path], out: str | Path | None, workspace: Workspace
    ) -> None:
        self.out = Path(out) if out else None
        self.files = image_files(inputs, self.out)
        if self.out:
            self._protect(self.out)
        # With many images, one thread per image is faster than all cores on each. 0 threads means all cores.
        path = model_path(model, workspace).resolve()
        threads = 1 if len(self.files) > parallel.THREADS else 0
        self.predictor = _open_cached(path, stamp(str(path)), threads)

    def _protect(self, out: Path) -> None:
        """Results may replace earlier results, but never an input or a mask that happens to have the same name."""
        is_ours = (out / "predictions.jsonl").exists()
        for path, stem in self.files.items():
            if (target := Path(f"{out / stem}.png")).exists() and (not is_ours or target.samefile(path)):
                raise InputError(f"{target} already exists, and a result might replace it.", "Choose another --out.")

    def results(self, annotations: str | Path | None = None) -> Iterator[dict[str, Any]]:
        """`annotations` is a COCO file whose image ids the results should carry."""
        image_ids = coco_image_ids(Path(annotations)) if annotations else {}
        results = parallel.parallel_map(self._result, self.predictor.group_views(list(self.files)))
        return write_results(results, self.predictor, self.out, image_ids) if self.out else results

    def _result(self, views: list[str]) -> dict[str, Any]:
        path = views[0]
        if lacking := self.predictor.model.input_names[len(views) :]:
            return {"file": path, "error": f"its {lacking[0]} view is missing"}
        try:
            photo = images.combine_views([self.predictor.decode(images.contents(view)) for view in views])
        except images.UnreadableImage as error:
            return {"file": path, "error": str(error)}
        except ReadFault as error:
            return {"file": path, "error": f"it cannot be opened ({error.cause})"}
        prediction = self.predictor.predict(photo)
        if self.out:
            (self.out / self.files[path]).parent.mkdir(parents=True, exist_ok=True)
            self.predictor.save(prediction, photo, self.out / self.files[path])
        return {"file": path, **self.predictor.describe(prediction)}
