"""No acknowledged stroke, point or name is lost when the server is killed.

Set TOPOTEX_KILL_COUNT for a longer run.
"""

import contextlib
import itertools
import os
import random
import threading

import httpx2

from web.api import ApiClient, create_edit
from web.browser import fork_server

KILL_COUNT = int(os.environ.get("TOPOTEX_KILL_COUNT", 3))
POINT_COUNT = 5000


class Writer:
    """Sends changes until the connection fails, and records those that were acknowledged."""

    def __init__(self, count_id):
        self.count_id, self.counter = count_id, itertools.count()
        self.edit_ids, self.answers, self.name_number = set(), {}, -1

    def send_changes(self, client, round_count=None):
        for number in itertools.islice(self.counter, round_count):
            edit = create_edit(1 + number % 2, [(number % 160, 5), (number % 160, 50)])
            client.post(
                "/api/edits/scribbles?key=img2.png", json={"edits": [edit]}
            ).raise_for_status()
            self.edit_ids.add(edit["id"])
            answer = {"id": self.count_id, "index": number, "value": 1 + number % 2}
            client.post("/api/count/answers", json=answer).raise_for_status()
            self.answers[number] = answer["value"]
            client.patch("/api/label-sets/labels/1", json={"name": str(number)}).raise_for_status()
            self.name_number = number

    def verify_project(self, client):
        stored_ids = {edit["id"] for edit in client.post_edits("img2.png").json()["edits"]}
        assert self.edit_ids <= stored_ids
        answers = client.get_json("count")["answers"]
        assert {index: answers[index] for index in self.answers} == self.answers
        assert int(client.state.labels.read_labels()[1].name) >= self.name_number


def test_acknowledged_changes_survive_kills(client, project_directory):
    client.paint_two_labels()
    client.update_label(1, name="-1")
    client.run_job("apply")
    client.run_job("count", "count", point_count=POINT_COUNT)
    writer, generator = Writer(client.get_json("count")["id"]), random.Random(0)
    for _ in range(KILL_COUNT):
        with fork_server(project_directory) as (process, url):
            base_url = url.partition("/?")[0]
            with httpx2.Client(base_url=base_url, timeout=60, trust_env=False) as connection:
                connection.get(url).raise_for_status()
                writer.send_changes(connection, round_count=1)
                threading.Timer(generator.uniform(0, 0.3), process.kill).start()
                with contextlib.suppress(httpx2.TransportError):
                    writer.send_changes(connection)
        writer.verify_project(ApiClient(project_directory).log_in())
    print(f"{len(writer.edit_ids)} strokes and {len(writer.answers)} points were acknowledged")
