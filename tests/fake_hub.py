"""A Hugging Face Hub on loopback that serves a local folder as one data set repository.

Like the real one, it answers a request for a file with a signed URL on its CDN, a second port.
"""

import hashlib
import json
import math
import re
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest

from tests import support

SIGNATURE = "s3cr3t-signature"


class Quiet(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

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


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serving(handler, **state):
    """An HTTP server on a free loopback port, with `state` as its attributes."""
    server = _Server(("127.0.0.1", 0), handler)
    vars(server).update(state, port=server.server_address[1])
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def once(status):
    """A `fault` that gives `status` to the first request only."""
    faults = [status]
    return lambda path: faults.pop() if faults else None


class RateLimit:
    """At most `requests` to /resolve/ in each window of `seconds`. It counts the `refused`."""

    def __init__(self, requests, seconds=1):
        self.requests, self.seconds, self.refused = requests, seconds, 0
        self._lock, self._left, self._window_ends = threading.Lock(), 0, 0

    def seconds_to_wait(self):
        with self._lock:
            now = time.monotonic()
            if now >= self._window_ends:
                self._left, self._window_ends = self.requests, now + self.seconds
            self._left -= 1
            if self._left >= 0:
                return 0
            self.refused += 1
            return math.ceil(self._window_ends - now)


class _Files(Quiet):
    """What the Hub and its CDN share."""

    def do_GET(self):
        url = urlsplit(self.path)
        path = unquote(url.path)
        self.server.requests.append(path)
        self.server.tokens.add(self.headers["Authorization"])
        fault = self.server.fault(path)
        if fault == "drop":
            self.close_connection = True
        elif isinstance(fault, tuple):
            self.reply(fault[0], **fault[1])
        elif fault:
            self.refuse(fault)
        else:
            self.route(path, parse_qs(url.query))

    do_HEAD = do_GET

    def send_file(self, hub, name, file, **headers):
        content, status = file.read_bytes(), 200
        if self.headers["Range"] and hub.ranges:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            content, status = content[int(first) : int(last) + 1 if last else None], 206
        if self.command == "GET":
            hub.served[name] = hub.served.get(name, 0) + len(content)
        self.reply(status, content, **headers)


class _Cdn(_Files):
    def refuse(self, status):
        self.reply(status, f"<Error><Signature>{SIGNATURE}</Signature></Error>".encode())

    def route(self, path, query):
        cdn = self.server
        signed = cdn.signed[int(query["id"][0])]
        signed["uses"] += 1
        if query["Signature"] != [SIGNATURE] or signed["uses"] > cdn.uses_per_url:
            return self.refuse(403)
        self.send_file(cdn.hub, signed["name"], signed["file"])


class _Hub(_Files):
    def refuse(self, status):
        code = {402: "EgressLimitReached", 403: "GatedRepo"}.get(status)
        self.reply(status, **({"X_Error_Code": code} if code else {}))

    def route(self, path, query):
        hub = self.server
        repositories = {f"datasets/{hub.repository}": hub.files}
        repositories |= {f"models/{name}": _files_in(folder) for name, folder in hub.models.items()}
        for name, files in repositories.items():
            if match := re.fullmatch(f"/api/{name}/tree/[^/]+/?(.*)", path):
                return self.tree(files, match[1], path, int(query.get("cursor", [0])[0]))
            if f"{path}/".startswith(f"/api/{name}/"):
                return self.info(files, name.split("/", 1)[1])
            if match := re.fullmatch(f"/{name.removeprefix('models/')}/resolve/[^/]+/(.*)", path):
                return self.resolve(files, match[1])
        self.reply(404, X_Error_Code="RepoNotFound")

    def info(self, files, name):
        hub = self.server
        card = {"license": hub.licence} | ({"configs": hub.configs} if hub.configs else {})
        siblings = [{"rfilename": file} for file in files]
        self.reply(200, {"id": name, "sha": hub.commit, "siblings": siblings, "cardData": card})

    def tree(self, files, folder, path, start):
        hub = self.server
        names = [name for name in files if name.startswith(folder)]
        if folder and not names:
            return self.reply(404, X_Error_Code="EntryNotFound")
        page = [
            {"type": "file", "path": name, "size": files[name].stat().st_size, "oid": _oid(name)}
            for name in names[start : start + hub.page]
        ]
        link = f'<{hub.endpoint}{path}?cursor={start + hub.page}>; rel="next"'
        self.reply(200, page, **({"Link": link} if start + hub.page < len(names) else {}))

    def resolve(self, files, name):
        hub = self.server
        if hub.rate_limit and (seconds := hub.rate_limit.seconds_to_wait()):
            return self.reply(429, RateLimit=f'"resolvers";r=0;t={seconds}')
        if name not in files:
            return self.reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=hub.commit)
        file = files[name]
        etag = f'"{hashlib.sha1(file.read_bytes()).hexdigest()}"'
        if not hub.redirects:
            return self.send_file(hub, name, file, ETag=etag, X_Repo_Commit=hub.commit)
        headers = {"X_Linked_Etag": etag, "X_Linked_Size": file.stat().st_size}
        headers |= {"X_Repo_Commit": hub.commit}
        if "xet-fileinfo" in self.headers.get("Accept", ""):  # This asks for no redirect.
            return self.reply(200, **headers)
        signed = {"name": name, "file": file, "uses": 0}
        hub.cdn.signed[id(signed)] = signed
        query = f"id={id(signed)}&Signature={SIGNATURE}"
        self.reply(
            302, Location=f"http://127.0.0.1:{hub.cdn.port}/{quote(name)}?{query}", **headers
        )


def _oid(name):
    return hashlib.sha1(name.encode()).hexdigest()


def _files_in(folder):
    return {str(f.relative_to(folder)): f for f in sorted(Path(folder).rglob("*")) if f.is_file()}


def write_c4_layout(folder, documents=150):
    """Write a repository like allenai/c4, and return its card's configs, which have no default.

    The configs are `en` and `multilingual`, each with four train files and a validation file.
    """
    configs, seeds = [], iter(range(100, 200))
    for config in ("en", "multilingual"):
        counts = {"train": 4, "validation": 1}
        for split, count in counts.items():
            for number in range(count):
                path = Path(folder, config, f"c4-{split}.{number:05d}-of-{count:05d}.parquet")
                support.write_parquet(path, support.documents(documents, next(seeds)), "text")
        patterns = [{"split": split, "path": f"{config}/c4-{split}.*"} for split in counts]
        configs.append({"config_name": config, "data_files": patterns})
    return configs


@contextmanager
def fake_hub(repository, folder, *, page=50, licence="mit", configs=None, models=None):
    """Serve `folder` as `repository`, and point this process's Hub client there.

    `configs` is the list in the repository's card, and `models` maps more names to folders.

    The server has `endpoint` (for HF_ENDPOINT in a subprocess), `served` (bytes by file) and `cdn`.
    A test may change its `files`, `configs`, `commit`, `ranges`, `redirects` and `rate_limit` (a
    `RateLimit`), and `cdn.uses_per_url`, after which a signed URL has expired.

    Both servers record `requests` and `tokens`, and both have `fault(path)`, which may return a
    status, a status with a dict of headers, or "drop".
    """
    from huggingface_hub import constants, hf_api

    def records():
        return {"requests": [], "tokens": set(), "fault": lambda path: None}

    state = {"repository": repository, "files": _files_in(folder), "models": models or {}}
    state |= {"page": page, "licence": licence, "configs": configs, "commit": "a" * 40}
    state |= {"served": {}, "ranges": True, "redirects": True, "rate_limit": None}
    with (
        serving(_Hub, **state, **records()) as hub,
        serving(_Cdn, **records(), hub=hub, signed={}, uses_per_url=math.inf) as hub.cdn,
        pytest.MonkeyPatch.context() as patch,
    ):
        hub.endpoint = f"http://127.0.0.1:{hub.port}"
        # The client reads HF_ENDPOINT once, on import.
        template = hub.endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        patch.setattr(constants, "ENDPOINT", hub.endpoint)
        patch.setattr(hf_api.api, "endpoint", hub.endpoint)
        yield hub
