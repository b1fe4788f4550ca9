"""Authentication, request limits and path confinement."""

import hmac
import stat

import pytest

from topotex.web.session import open_session
from web.api import LEFT_POINTS, ApiClient, create_edit


@pytest.mark.parametrize("path", ["/", "/static/main.js", "/api/project", "/nothing", "/?token=é"])
def test_every_path_requires_the_token(project_directory, path):
    assert ApiClient(project_directory).get(path).status_code == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.com"},
        {"Host": "localhost.example.com:9000"},
        {"Origin": "http://localhost:9001"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_other_hosts_and_origins_are_rejected(client, headers):
    assert client.get("/api/project", headers={"Origin": "http://localhost:9000"}).is_success
    assert client.get("/api/project", headers=headers).status_code == 403


def test_tab_of_another_project_is_rejected(client):
    assert client.get("/api/project", headers={"X-Project-Id": client.state.id}).is_success
    assert client.get("/api/project", headers={"X-Project-Id": "other"}).status_code == 421


def test_paths_outside_the_directory_are_not_served(client, project_directory, tmp_path):
    (tmp_path / "outside").mkdir()
    (external_path := tmp_path / "outside/a.png").hardlink_to(project_directory / "img1.png")
    (project_directory / "link.png").symlink_to(external_path)
    (project_directory / "linked").symlink_to(external_path.parent)
    external_keys = "../outside/a.png", "%2E%2E/outside/a.png", str(external_path), "link.png"
    for key in (*external_keys, "linked/a.png", "a%00.png", ""):
        assert client.get("/api/thumbnail", params={"key": key}).status_code == 404
        for layer in ("scribbles", "exclusions"):
            response = client.post_edits(key, create_edit(1, LEFT_POINTS), layer=layer)
            assert response.status_code == 404
    client.paint_two_labels()
    client.run_job("apply")
    assert len(client.download_table()) == 3


def test_upload_size_is_limited(client):
    assert client.post("/api/search", headers={"Content-Length": str(10**9)}).status_code == 413
    assert client.post("/api/search", content=iter([b"x"])).status_code == 411
    assert "cannot read a.png" in client.post("/api/search?name=a.png", content=b"text").text


def test_token_and_cookie_expire_with_the_server(client, project_directory):
    restarted = ApiClient(project_directory)
    restarted.credentials.key, restarted.cookies = client.credentials.key, client.cookies
    assert restarted.get("/api/project").status_code == 401
    response = restarted.get("/api/session", params={"token": client.credentials.token})
    assert response.status_code == 401
    key, challenge = client.credentials.key.encode(), response.headers["X-Challenge"].encode()
    token = hmac.new(key, challenge, "sha256").hexdigest()
    assert restarted.get("/api/session", params={"token": token}).content == key
    assert restarted.get("/api/project").is_success


def test_key_requires_a_token_and_the_launch_token_is_single_use(client):
    assert client.get("/api/session").status_code == 404
    query = {"token": client.credentials.launch_token}
    assert client.get("/api/session", params=query).text == client.credentials.key
    client.cookies.clear()
    assert client.get("/", params=query).status_code == 401


def test_session_is_resumed_only_by_its_project_on_its_free_port(tmp_path):
    first = open_session("project", 0)
    address = first.listener.getsockname()
    first.listener.close()
    resumed, other = open_session("project", 0), open_session("other", 0)
    concurrent = open_session("project", 0)
    with resumed.listener, other.listener, concurrent.listener:
        assert resumed.listener.getsockname() == address
    assert resumed.key == first.key
    assert first.key not in (other.key, concurrent.key)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("session-*")} == {0o600}
