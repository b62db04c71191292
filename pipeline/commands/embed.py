"""`striate embed`: a model as a feature extractor."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from striate.components.analysis import embeddings
from striate.components.core import parallel
from striate.components.core.spreadsheets import escape_formula, sheet
from striate.components.data import images
from striate.components.report import drawing
from striate.components.report.page import Section, image_uri, render
from striate.components.tasks.predictor import open_predictor
from striate.configs.errors import InputError, ReadFault
from striate.pipeline.commands.predict import image_files, model_path
from striate.pipeline.store.workspace import DEFAULT, Workspace

FILES = {"embeddings": "embeddings.npy", "table": "embeddings.csv", "report": "embeddings.html"}
SHOWN_CLUSTERS = 40
SHOWN = 12


def embed(
    model: str | Path,
    *inputs: str | Path,
    out: str | Path = "striate-embeddings",
    like: str | Path | None = None,
    neighbours: int = 8,
    clusters: int | None = None,
    workspace: str | Path = DEFAULT,
    tracking_uri: str | None = None,
) -> dict[str, Any]:
    """Writes a row for each readable image to `out`, and returns the paths, cluster sizes and `like`'s neighbours."""
    paths = list(image_files(inputs, Path(out)))
    written = {key: Path(out, name) for key, name in FILES.items()}
    if not written["report"].exists() and (taken := next(filter(Path.exists, written.values()), None)):
        raise InputError(f"{taken} already exists, and Striate did not write it.", "Choose another --out.")
    if neighbours < 1 or (clusters is not None and not 1 <= clusters <= len(paths)):
        raise InputError(
            f"There are {len(paths)} images.", "Ask for 1 or more neighbours, and from 1 to that many clusters."
        )
    predictor = open_predictor(model_path(model, Workspace(workspace, tracking_uri)), threads=1)
    if "embedding" not in predictor.model.output_names:
        raise InputError(
            f"{model} does {predictor.model.task}, and has no embedding.",
            "Name a model of classify, multilabel or autoencode.",
        )

    def vector_of(path: str | Path) -> np.ndarray | str:
        try:
            return predictor.predict(predictor.decode(images.contents(path)))["embedding"]
        except images.UnreadableImage as error:
            return f"{path} is unreadable: {error}."
        except ReadFault as error:
            return f"{path} is unreadable: it cannot be opened ({error.cause})."

    if isinstance(query := vector_of(like) if like else None, str):
        raise InputError(query, "Name another image with --like.")
    by_path = dict(zip(paths, parallel.parallel_map(vector_of, paths), strict=True))
    unreadable = [by_path.pop(path) for path in paths if isinstance(by_path[path], str)]
    if not by_path:
        raise InputError(str(unreadable[0]), "No image could be read.")
    paths = list(by_path)
    vectors = np.stack(list(by_path.values()))
    groups = embeddings.k_means(vectors, min(len(paths), clusters or int(np.clip(np.sqrt(len(paths) / 2), 1, 12))))
    points = embeddings.pca_2d(vectors)
    near = []
    if like and query is not None:
        ranked = embeddings.nearest(vectors, query, neighbours + 1)
        near = [{"file": paths[i], "similarity": x} for i, x in ranked if not Path(like).samefile(paths[i])][
            :neighbours
        ]
    shown = [{"file": str(like), "similarity": 1.0}, *near] if like else []
    page = _page(str(model), paths, vectors, groups, points, shown)
    Path(out).mkdir(parents=True, exist_ok=True)
    written["report"].write_bytes(page)
    np.save(written["embeddings"], vectors)
    with sheet(written["table"], ["file", "cluster", "x", "y"]) as table:
        for path, group, (x, y) in zip(paths, groups.tolist(), points.tolist(), strict=True):
            table.writerow({"file": escape_formula(path), "cluster": group, "x": x, "y": y})
    summary = {"images": len(paths), "dimensions": vectors.shape[1], "clusters": np.bincount(groups).tolist()}
    return summary | {"neighbours": near, "unreadable": unreadable} | {key: str(path) for key, path in written.items()}


def _page(
    title: str,
    paths: list[str],
    vectors: np.ndarray,
    groups: np.ndarray,
    points: np.ndarray,
    near: list[dict[str, Any]],
) -> bytes:
    @functools.cache
    def small(path: str) -> Image.Image:
        return images.preview(path, 128)

    colours = drawing.palette(groups.max() + 1)
    sizes = np.bincount(groups)
    thumbnail_map = embeddings.thumbnail_map(
        points, [colours[group] for group in groups], lambda index: small(paths[index])
    )
    text = "The first two principal components. Frames are coloured by cluster."
    sections = [
        Section(
            "Map",
            text,
            pictures=[(image_uri(thumbnail_map, thumbnail_map.width), "")],
            picture_width=thumbnail_map.width,
        )
    ]
    if near:
        shown = [(image_uri(small(row["file"])), f"{row['similarity']:.3f}\n{Path(row['file']).name}") for row in near]
        sections.insert(
            0, Section("Nearest neighbours", "By cosine similarity to the first.", pictures=shown, picture_width=110)
        )
    for group in np.flatnonzero(sizes)[:SHOWN_CLUSTERS]:
        members = np.flatnonzero(groups == group)
        central = embeddings.nearest(vectors[members], embeddings.l2_normalise(vectors[members]).mean(0), SHOWN)
        shown = [(image_uri(small(path := paths[members[i]])), Path(path).name) for i, _ in central]
        sections.append(
            Section(
                f"Cluster {group}", f"{sizes[group]} images, the most typical first.", pictures=shown, picture_width=80
            )
        )
    figures = {"images": str(len(paths)), "dimensions": str(vectors.shape[1]), "clusters": str(len(sizes))}
    return render("Embeddings", title, figures, sections)
