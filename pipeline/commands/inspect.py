"""`striate inspect`: is this network trained well?"""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from striate.components.core import version_files
from striate.components.core.artifact import read_json
from striate.components.data import images
from striate.components.evaluate.step import open_scorer
from striate.components.report import drawing
from striate.components.tasks.scorer import Scorer
from striate.configs.errors import InputError
from striate.pipeline.commands.predict import image_files, model_path
from striate.pipeline.engine.console import import_tensorflow_quietly
from striate.pipeline.store import user_code
from striate.pipeline.store.workspace import DEFAULT, Workspace

IMAGES = 32
EXPLAINED = 10


def inspect(
    model: str | Path,
    *inputs: str | Path,
    out: str | Path | None = None,
    workspace: str | Path = DEFAULT,
    tracking_uri: str | None = None,
) -> dict[str, Any]:
    """Shows the network the images named, or else its test images. `out` receives the page."""
    path = model_path(model, Workspace(workspace, tracking_uri))
    scorer = open_scorer(path)
    files = version_files.all_weights(path.parent)
    if not files[0].exists() or path.name not in (version_files.MODEL, version_files.FLOAT_MODEL):
        raise InputError(
            f"{path} is not in the folder of a run, with its weights.", "Name it as NAME@alias or NAME/version."
        )
    photos = _photos(scorer, inputs)
    user_code.hashes(version_files.setup_of(files[0])["model"]["backbone"])  # makes it importable
    import_tensorflow_quietly()
    from striate.components.analysis import model_summary
    from striate.components.export import step as export
    from striate.components.report import inspection_page

    learner = export.restore_learner(files[0])
    views = [
        np.stack([image.resize(learner.probe_size[::-1], Image.Resampling.BILINEAR) for image in view])
        for view in zip(*([photo.image, *photo.others] for photo in photos.values()), strict=True)
    ]
    layers = model_summary.layers(learner, views)
    heat_maps = []
    if explained := learner.grad_cam(views[0][:EXPLAINED]):
        for (file, photo), answer, heat in zip(photos.items(), *explained, strict=False):
            shown = photo.image.resize(images.scale_size(photo.size, 320 / max(photo.size)))
            heat_maps.append((drawing.overlay_heat_map(shown, heat), f"{answer}\n{Path(file).name}"))
    evaluation = read_json(place) if (place := path.with_name(version_files.EVALUATION)).exists() else {}
    notes = evaluation.get("diagnosis", []) + (
        inspection_page.remarks(layers, len(photos)) or ["No layer has many dead units."]
    )
    notes += [f"This is the first of the ensemble's {len(files)} members."] * (len(files) > 1)
    summary: dict[str, Any] = {
        "parameters": model_summary.parameters(learner.model),
        "flops": sum(layer.flops for layer in layers),
        "input_size": list(learner.probe_size),
        "images": len(photos),
        "notes": notes,
        "layers": [{key: x for key, x in vars(layer).items() if key not in ("maps", "kernel")} for layer in layers],
    }
    if out:
        figures = {"parameters": f"{summary['parameters']:,}", "GFLOPs": f"{summary['flops'] / 1e9:.3g}"}
        title = "{}: {} at {} x {} pixels, on {} images.".format(
            model, learner.setup.model.backbone, *learner.probe_size, len(photos)
        )
        Path(out).write_bytes(inspection_page.page(title, figures, table(summary), layers, notes, heat_maps))
    return summary


def table(summary: dict[str, Any]) -> list[list[str]]:
    """The layers and their total, under a header."""
    rows = [["layer", "output", "parameters", "FLOPs", "receptive field", "dead units"]]
    for layer in summary["layers"]:
        counts = [f"{layer['parameters']:,}", f"{layer['flops']:,}", str(layer["receptive_field"] or "all")]
        rows.append(
            [layer["name"], "x".join(map(str, layer["shape"])), *counts, "{dead_units} of {units}".format(**layer)]
        )
    return [*rows, ["total", "", f"{summary['parameters']:,}", f"{summary['flops']:,}", "", ""]]


def _photos(scorer: Scorer, inputs: tuple[str | Path, ...]) -> dict[str, images.Photo]:
    """By file, spread evenly over those there are."""
    results = scorer.model.path.with_name(version_files.RESULTS)
    if inputs:
        inputs_found = scorer.group_views(list(image_files(inputs, None)))
        candidates = [views for views in inputs_found if len(views) == len(scorer.model.input_names)]
    else:
        candidates = [row.get("views", [row["file"]]) for row in read_json(results)] if results.exists() else []
    photos = {}
    problem = "The model's test images are not at hand."
    for views in candidates[:: len(candidates) // IMAGES + 1]:
        try:
            photos[views[0]] = scorer.read(*views, side=1024)
        except images.UnreadableImage as error:
            problem = f"{views[0]} is unreadable: {error}."
    if not photos:
        raise InputError(problem, "Name some images after the model.")
    return photos
