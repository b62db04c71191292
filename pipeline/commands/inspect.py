"""`striate inspect`: a layer summary, filters, feature maps and Grad-CAM for a trained network."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from striate.components.core import version_files
from striate.components.core.artifact import read_json
from striate.components.core.libraries import import_tensorflow
from striate.components.data import images
from striate.components.gate.evaluation_file import EvaluationFile
from striate.components.report import drawing
from striate.components.tasks.predictor import Predictor, open_predictor
from striate.configs.errors import InputError
from striate.pipeline.commands.predict import image_files, model_path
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
    """Runs the network on the given images, or else on its test images. The HTML page is written to `out`."""
    path = model_path(model, Workspace(workspace, tracking_uri))
    predictor = open_predictor(path)
    files = version_files.weights_beside(path)
    photos = _photos(predictor, inputs)
    user_code.make_importable(version_files.setup_of(files[0])["model"]["backbone"])
    import_tensorflow()
    from striate.components.analysis import model_summary
    from striate.components.analysis.grad_cam import grad_cam
    from striate.components.report import inspection_page
    from striate.components.train.build import restore_learner
    from striate.models.classifier import Classifier

    learner = restore_learner(files[0])
    views = [
        np.stack([image.resize(learner.probe_size[::-1], Image.Resampling.BILINEAR) for image in view])
        for view in zip(*([photo.image, *photo.others] for photo in photos.values()), strict=True)
    ]
    layers = model_summary.layers(learner, views)
    heat_maps = []
    if isinstance(learner.model, Classifier) and (heats := grad_cam(learner.model, views[0][:EXPLAINED])) is not None:
        # The captions are this network's own predictions, which an ensemble's ONNX file would not give.
        probabilities = learner.serve(views[0][:EXPLAINED])["probabilities"].numpy()
        for (file, photo), heat, row in zip(photos.items(), heats, probabilities, strict=False):
            answer = f"{learner.labels.classes[row.argmax()]} ({row.max():.1%})"
            shown = photo.image.resize(images.scale_size(photo.size, 320 / max(photo.size)))
            heat_maps.append((drawing.overlay_heat_map(shown, heat), f"{answer}\n{Path(file).name}"))
    is_registered = path.with_name(version_files.EVALUATION).exists()
    notes = list(EvaluationFile.read(path.parent).diagnosis) if is_registered else []
    notes += inspection_page.remarks(layers, len(photos)) or ["No layer has many dead units."]
    if len(files) > 1:
        notes.append(f"This is the first of the ensemble's {len(files)} members.")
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


def _photos(predictor: Predictor, inputs: tuple[str | Path, ...]) -> dict[str, images.Photo]:
    """Up to `IMAGES` photos by file name, sampled evenly."""
    results = predictor.model.path.with_name(version_files.RESULTS)
    if inputs:
        inputs_found = predictor.group_views(list(image_files(inputs, None)))
        candidates = [views for views in inputs_found if len(views) == len(predictor.model.input_names)]
    else:
        candidates = [row.get("views", [row["file"]]) for row in read_json(results)] if results.exists() else []
    photos = {}
    problem = "The model's test images are not at hand."
    for views in candidates[:: len(candidates) // IMAGES + 1]:
        try:
            photos[views[0]] = predictor.read(*views, side=1024)
        except images.UnreadableImage as error:
            problem = f"{views[0]} is unreadable: {error}."
    if not photos:
        raise InputError(problem, "Name some images after the model.")
    return photos
