"""A client for the HTTP API of an in-process application."""

import csv
import io
import time
import uuid

import numpy as np
import skimage.data
from starlette.testclient import TestClient

from topotex.io.read_options import ReadOptions
from topotex.web.app import create_app
from topotex.web.security import Credentials
from topotex.web.state import AppState

SHAPE = (96, 160)  # Of the images that the `project_directory` fixture writes.
LEFT_POINTS, RIGHT_POINTS = [(15, 15), (40, 80)], [(140, 15), (120, 80)]


def create_mosaic(boundary_column, top=0):
    """Return brick to the left of `boundary_column`, and grass to the right."""
    region = slice(top, top + SHAPE[0]), slice(SHAPE[1])
    is_left = np.arange(SHAPE[1]) < boundary_column
    return np.where(is_left, skimage.data.brick()[region], skimage.data.grass()[region])


def create_edit(label, points, *, size=5, shape=SHAPE, page=0, **stroke):
    stroke |= {"id": uuid.uuid4().hex, "label": label, "size": size, "points": points}
    return {"add": stroke, "shape": shape, "page": page, "id": uuid.uuid4().hex}


def parse_table(response):
    assert response.status_code == 200, response.text
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


class ApiClient(TestClient):
    def __init__(self, directory, backbone=None, **options):
        self.state = AppState(directory, None, ReadOptions(**options), backbone)
        self.credentials = Credentials()
        super().__init__(create_app(self.state, self.credentials), "http://localhost:9000")

    def log_in(self):
        assert self.get(f"/?token={self.credentials.token}").status_code == 200
        self.state.directory.wait_for_scan()
        return self

    def get_json(self, path, **query):
        response = self.get(f"/api/{path}", params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def get_project(self):
        self.state.directory.rescan_images()
        return self.get_json("project")

    def post_edits(self, key, *edits, layer="scribbles"):
        query = {} if key is None else {"key": key}
        return self.post(f"/api/edits/{layer}", params=query, json={"edits": edits})

    def paint_two_labels(self, key="img1.png", **options):
        edits = create_edit(1, LEFT_POINTS, **options), create_edit(2, RIGHT_POINTS, **options)
        assert self.post_edits(key, *edits).status_code == 200
        return edits

    def update_label(self, value, set_name="labels", **changes):
        return self.patch(f"/api/label-sets/{set_name}/{value}", json=changes)

    def run_job(self, path, name="segment", expected_state="done", **query):
        assert (response := self.post(f"/api/{path}", params=query)).is_success, response.text
        while self.state.jobs.is_running(name):
            time.sleep(0.01)
        status = self.get_json("project")["jobs"][name]
        assert status["state"] == expected_state, status
        return status

    def get_label_map(self, key, **query):
        """Return the decoded labels of /api/result, or None for an empty response."""
        response = self.get("/api/result", params={"key": key, **query})
        assert response.is_success, response.text
        if response.status_code == 204:
            return None
        width, height, run_count = np.frombuffer(response.content, "<u4", 3).tolist()
        run_ends = np.frombuffer(response.content, "<u4", run_count, 12).astype(int)
        values = np.frombuffer(response.content, "<u2", run_count, 12 + 4 * run_count)
        return np.repeat(values, np.diff(run_ends, prepend=0)).reshape(height, width)

    def download_file(self, path, destination, **query):
        response = self.get(f"/api/download/{path}", params=query)
        assert response.status_code == 200, response.text
        destination.write_bytes(response.content)
        return destination

    def download_table(self):
        return parse_table(self.get("/api/download/table"))
