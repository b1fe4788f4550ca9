"""Write one file of each stored kind in the current formats, with its expected results.

Run `python tests/stored/make_fixtures.py format-N` once for each new format. Never rewrite or
remove the directory of a released one.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import PIL.Image
import skimage.data

import topotex as tx
from topotex.web.annotations import Edit, Stroke
from topotex.web.state import AppState
from topotex.workflows.measure.point_samples import create_sample


def write_fixtures(directory):
    (directory / "images").mkdir()
    textures = skimage.data.brick(), skimage.data.grass(), skimage.data.immunohistochemistry()
    for name, pixels in zip(("brick", "grass", "tissue"), textures, strict=True):
        for top in (0, 64):
            PIL.Image.fromarray(pixels[top : top + 64, :64]).save(
                directory / f"images/{name}{top}.png"
            )
    query, mosaic = directory / "query.png", directory / "mosaic.png"
    PIL.Image.fromarray(textures[2][128:192, :64]).save(query)
    PIL.Image.fromarray(np.hstack([textures[0][:96, :96], textures[1][:96, :96]])).save(mosaic)

    answers, paths = {}, sorted((directory / "images").iterdir())
    for method in ("extended", "si"):
        with tx.TextureIndex(directory / f"{method}.db", method) as index:
            index.add(paths)
            matches = {
                match.path.name: match.distance for match in index.search(query, rerank=False)
            }
        with closing(sqlite3.connect(index.path, isolation_level=None)) as connection:
            connection.execute("UPDATE folders SET absolute = ?", [b"/collection/images"])
            connection.execute("VACUUM")
        classifier = tx.TextureClassifier(method)
        classifier.fit(tx.describe_many(paths, method), [path.name[:5] for path in paths])
        classifier.save(directory / f"{method}.model")
        row = tx.describe(query, method)
        np.save(directory / f"{method}-row.npy", row)
        answers[method] = {"matches": matches, "novelty": classifier.novelty([row])[0]}

    detector = tx.AnomalyDetector().fit([textures[1][top : top + 64, :64] for top in (0, 64, 128)])
    detector.save(directory / "anomaly.model")
    score = detector.compute_anomaly_score(directory / "images/brick0.png")
    answers["anomaly"] = {"threshold": detector.threshold, "score": score}

    state = AppState(directory, directory / "work")
    for label, x in ((1, 40), (2, 150)):
        stroke = Stroke(id=str(label), label=label, diameter=7, points=[(x, 10), (x + 9, 85)])
        edit = Edit(added_stroke=stroke, shape=(96, 192), page=0)
        state.scribbles.journals.sync_edits(mosaic.name, 0, None, [edit])
    state.labels.update_label(1, name="brick")
    state.scribbles.schedule_export(mosaic.name, state.labels).result()
    model = tx.SegmentationModel().fit([mosaic], [state.scribbles.get_scribbles(mosaic.name, 0)])
    model.save(state.workspace.model_path)
    PIL.Image.fromarray(model.predict(mosaic)).save(directory / "labels.png")

    results = directory / "batch"
    (result,) = tx.segment_files(mosaic, model, results).results
    sample = create_sample(results, 20)
    answers["batch"] = {"pixel_counts": result.areas.pixels, "sample": sample.identifier}
    (directory / "answers.json").write_text(json.dumps(answers, indent=2) + "\n")
    # Remove the disposable files, and the temporary directory's path.
    for name in ("digests.json", "lock"):
        (results / ".topotex-batch" / name).unlink(missing_ok=True)
    journal = results / ".topotex-batch/journal.jsonl"
    journal.write_text(journal.read_text().replace(str(directory), "/collection"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_fixtures(Path(temporary_directory))
        shutil.copytree(
            temporary_directory, Path(__file__).parent / sys.argv[1], dirs_exist_ok=True
        )
