import json

from striate.pipeline import cli, inspect


def test_inspect_describes_every_task(colour_run, scene_runs, stereo_run, tmp_path, capsys):
    words = [
        "inspect",
        "colours@champion",
        "--workspace",
        colour_run[1] / "runs",
        "--json",
        "--out",
        tmp_path / "a.html",
    ]
    assert cli.main([*map(str, words)]) == 0
    assert json.loads(capsys.readouterr().out)["parameters"] == 456 + 2416 + 48120 + 10164 + 255  # LeNet-5 on RGB
    assert all(title in (tmp_path / "a.html").read_text() for title in ("Grad-CAM", "Filters of c1", "Feature maps"))
    for result, layer in (
        (scene_runs("segment"), "head.logits"),
        (scene_runs("instances"), "mask."),
        (stereo_run, "up2"),
    ):
        assert any(
            row["name"].startswith(layer) and row["flops"]
            for row in inspect(result.onnx, out=tmp_path / "b.html")["layers"]
        )
