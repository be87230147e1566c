"""A Hugging Face Hub on loopback that serves a local folder as one data set repository."""

import hashlib
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest


class Quiet(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(ConnectionError):  # A client may hang up on a reply that it refuses.
            super().handle()

    def reply(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


@contextmanager
def serving(handler, **state):
    """An HTTP server on a free loopback port, with `state` as its attributes."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    vars(server).update(state, port=server.server_address[1])
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class _Hub(Quiet):
    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        path = unquote(url.path)
        hub.requests.append(path)
        fault = hub.fault(path)
        if fault == "drop":
            self.close_connection = True
        elif fault:
            self.reply(fault, **({"X_Error_Code": "GatedRepo"} if fault == 403 else {}))
        elif path.startswith(f"/api/datasets/{hub.repository}/tree/"):
            self.tree(path, int(parse_qs(url.query).get("cursor", [0])[0]))
        elif f"{path}/".startswith(f"/api/datasets/{hub.repository}/"):
            siblings = [{"rfilename": name} for name in hub.files]
            info = {"id": hub.repository, "sha": hub.commit, "siblings": siblings}
            self.reply(200, info | {"cardData": {"license": hub.licence}})
        elif path.startswith(f"/datasets/{hub.repository}/resolve/"):
            self.file(path.split("/", 6)[6])
        else:
            self.reply(404, X_Error_Code="RepoNotFound")

    do_HEAD = do_GET

    def tree(self, path, start):
        hub = self.server
        page = [
            {"type": "file", "path": name, "size": file.stat().st_size, "oid": _oid(name)}
            for name, file in list(hub.files.items())[start : start + hub.page]
        ]
        link = f'<{hub.endpoint}{path}?cursor={start + hub.page}>; rel="next"'
        self.reply(200, page, **({"Link": link} if start + hub.page < len(hub.files) else {}))

    def file(self, name):
        hub = self.server
        if name not in hub.files:
            return self.reply(404, X_Error_Code="EntryNotFound")
        content, status = hub.files[name].read_bytes(), 200
        headers = {"ETag": f'"{hashlib.sha1(content).hexdigest()}"', "X_Repo_Commit": hub.commit}
        if self.headers["Range"] and hub.ranges:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            content, status = content[int(first) : int(last) + 1 if last else None], 206
        if self.command == "GET":
            hub.served[name] = hub.served.get(name, 0) + len(content)
        self.reply(status, content, **headers)


def _oid(name):
    return hashlib.sha1(name.encode()).hexdigest()


@contextmanager
def fake_hub(repository, folder, *, page=50, licence="mit"):
    """Serve `folder` as `repository`, and point this process's Hub client there.

    The server has `endpoint` (for HF_ENDPOINT in a subprocess), `requests`, `served` (bytes by
    file), and to change: `files`, `commit`, `ranges`, and `fault(path)` → None, a status or "drop".
    """
    from huggingface_hub import constants, hf_api

    files = {str(f.relative_to(folder)): f for f in sorted(Path(folder).rglob("*")) if f.is_file()}
    state = {"repository": repository, "files": files, "page": page, "licence": licence}
    state |= {"commit": "a" * 40, "requests": [], "served": {}, "ranges": True}
    with (
        serving(_Hub, **state, fault=lambda path: None) as hub,
        pytest.MonkeyPatch.context() as patch,
    ):
        hub.endpoint = f"http://127.0.0.1:{hub.port}"
        # The client reads HF_ENDPOINT once, on import.
        template = hub.endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        patch.setattr(constants, "ENDPOINT", hub.endpoint)
        patch.setattr(hf_api.api, "endpoint", hub.endpoint)
        yield hub
