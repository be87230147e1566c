"""Folders in buckets: made in a console, behind narrow credentials, and deleted in batches."""

import threading
import uuid
from types import SimpleNamespace

import fsspec
import pytest
from google.cloud import storage
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from numerologic_core.artifacts import folders
from numerologic_core.artifacts.storage import Folder, filesystem
from numerologic_core.errors import UsageError
from pipeline.build import build
from pipeline.settings import BuildSettings
from pipeline.verify import verify

DENIED = "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


def make_as_a_console_does(folder):
    """Store the empty object `name/`."""
    fs, path = filesystem(folder.location)
    bucket, key = path.split("/", 1)
    if folder.location.startswith("s3://"):
        fs.call_s3("put_object", Bucket=bucket, Key=f"{key}/")
    else:
        storage.Client.create_anonymous_client().bucket(bucket).blob(f"{key}/").upload_from_string(
            ""
        )
    assert fs.find(path) == [f"{path}/"]


@pytest.fixture(params=["gcs", "s3"])
def folder(request):
    return Folder(request.getfixturevalue(request.param)) / uuid.uuid4().hex


@pytest.fixture
def limited(s3, monkeypatch):
    """S3 as it answers credentials for `bucket/team/*` alone, with a log of the `requests`."""
    moto = DomainDispatcherApplication(create_backend_app)
    policy = SimpleNamespace(requests=[], may_delete=True)

    def guarded(environ, start_response):
        request = Request(environ)
        policy.requests.append(request)
        bucket, _, key = request.path.lstrip("/").partition("/")
        if "delete" in request.args and not policy.may_delete:  # A batch fails key by key.
            reply = Response(f"<DeleteResult>{DENIED}</DeleteResult>")
        elif "delete" in request.args or bucket != "bucket":
            return moto(environ, start_response)
        elif (key or request.args.get("prefix", "")).startswith("team/"):
            reply = Response.from_app(moto, environ, buffered=True)
            if reply.status_code == 404:  # Only who may list the whole bucket is told so.
                reply = Response(DENIED, 403)
        else:
            reply = Response(DENIED, 403)
        return reply(environ, start_response)

    server = make_server("127.0.0.1", 0, guarded, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    monkeypatch.setitem(
        fsspec.config.conf, "s3", {"endpoint_url": f"http://127.0.0.1:{server.port}"}
    )
    yield policy
    server.shutdown()


def test_an_empty_folder_made_in_a_console_is_empty(folder):
    make_as_a_console_does(folder)
    folder.check_reachable()
    assert folder.names() == [] and folder.sizes() == {}
    with folders.claim(folder, "run", {}) as finished:
        assert not finished and folder.names() == [folders.PLAN]


def test_a_child_with_its_folders_name_is_not_taken_for_the_folder(folder):
    (folder / "out").write("out/notes.txt", "mine")
    with pytest.raises(UsageError, match=r"holds something else \(out\)"):
        folders.check(folder / "out", "run", {})


def test_removing_takes_what_is_named_and_nothing_like_it(folder):
    kept = ["a1", "workshop/a", "b.txt.old"]
    for name in [*kept, "a[1]", "a*", "work/a", "work/deep/b", "b.txt"]:
        folder.write(name, "x")
    folder.remove("a[1]", "a*", "work", "b.txt", "never-there")
    assert folder.sizes().keys() == set(kept)


def test_removing_a_folder_made_in_a_console_takes_its_marker(folder):
    make_as_a_console_does(folder / "work")
    folder.remove("work")
    assert folder.names() == []


def test_credentials_limited_to_a_prefix_can_build_in_it(limited, tiny_source, tiny_model):
    settings = BuildSettings(
        source=str(tiny_source),
        tokenizer=str(tiny_model),
        tokens=2048,
        seq_len=64,
        validation_docs=8,
    )
    folder = Folder("s3://bucket/team")
    assert not folder.exists() and folder.sizes() == {}
    build(settings, folder.location)
    assert verify(folder.location).startswith("OK")
    assert folder.exists() and not folder.exists("work")
    with pytest.raises(UsageError, match=r"Cannot use the bucket .* Access Denied"):
        build(settings, "s3://bucket/other-team")
    with pytest.raises(UsageError, match="does not exist"):
        build(settings, "s3://missing/team")


def test_many_files_are_deleted_in_a_few_requests_and_a_refusal_is_not_lost(limited):
    folder, names = Folder("s3://bucket/team/many"), [f"shards/{number}" for number in range(60)]
    for name in names:
        folder.write(name, "x")
    limited.may_delete = False
    with pytest.raises(PermissionError, match="Cannot delete bucket/team/many/shards/0"):
        folder.remove("shards")
    limited.may_delete, limited.requests = True, []
    folder.remove(*names[1:])
    assert len(limited.requests) == 3  # A listing, the batch, and a listing to check.
    assert folder.sizes() == {names[0]: 1}
