"""Dataflow and an image registry on loopback. The service runs the job graph that it is sent."""

import datetime
import ipaddress
import json
import ssl
import sys
import threading
import traceback
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from urllib.parse import urlsplit

import apache_beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from numerologic_core.artifacts.storage import Folder
from tests.fake_hub import Quiet, serving

JOBS = "/v1b3/projects/research/locations/us-central1/jobs"
PYTHON = "{}.{}".format(*sys.version_info)


def graph_of(job):
    """The bytes of the graph that Beam staged for a submitted job."""
    url = job["environment"]["sdkPipelineOptions"]["options"]["pipelineUrl"]
    folder, name = url.rsplit("/", 1)
    return Folder(folder).read(name)


def run_graph(job):
    """Do the job's work in this process, and give the job its final state."""
    graph = beam_runner_api_pb2.Pipeline.FromString(graph_of(job))
    for environment in graph.components.environments.values():  # In place of the container.
        environment.CopyFrom(EmbeddedPythonEnvironment.default().to_runner_api(None))
    try:
        FnApiRunner().run_via_runner_api(graph, PipelineOptions([])).wait_until_finish()
        job["currentState"] = "JOB_STATE_DONE"
    except Exception:
        job["errors"] = [traceback.format_exc() + "Worker ID: harness-1", "Workflow failed."]
        job["currentState"] = "JOB_STATE_FAILED"


class _Service(Quiet):
    def refuse(self, status):
        self.reply(status, {"error": {"code": status, "message": f"Refused with {status}"}})

    def body(self):
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def do_POST(self):
        job, service = self.body(), self.server
        if status := service.fault("submit"):
            return self.refuse(status)
        job |= {"id": str(len(service.jobs)), "currentState": "JOB_STATE_RUNNING", "errors": []}
        service.jobs.append(job)
        self.reply(200, {key: job[key] for key in ("id", "name", "clientRequestId")})

    def do_PUT(self):
        job = self.server.jobs[int(urlsplit(self.path).path.rsplit("/", 1)[1])]
        assert self.body()["requestedState"] in ("JOB_STATE_CANCELLED", 5)
        job["currentState"] = "JOB_STATE_CANCELLING"
        self.reply(200, _summary(job))

    def do_GET(self):
        service, path = self.server, urlsplit(self.path).path
        if not path.startswith(JOBS):
            return self.refuse(403)
        number, _, messages = path.removeprefix(JOBS).lstrip("/").partition("/")
        request = "messages" if messages else "poll" if number else "list"
        status = service.fault(request)
        if status == "drop":
            self.close_connection = True
        elif status:
            self.refuse(status)
        elif request == "list":
            active = [job for job in service.jobs if job["currentState"].endswith("ING")]
            self.reply(200, {"jobs": [{"id": "x", "name": "other"}, *map(_summary, active)]})
        elif request == "messages":
            errors = service.jobs[int(number)]["errors"]
            level = {"messageImportance": "JOB_MESSAGE_ERROR"}
            self.reply(200, {"jobMessages": [level | {"messageText": text} for text in errors]})
        else:
            job = service.jobs[int(number)]
            if job["currentState"] == "JOB_STATE_CANCELLING":
                job["currentState"] = "JOB_STATE_CANCELLED"
            elif job["currentState"] == "JOB_STATE_RUNNING":
                service.on_poll(job)
            self.reply(200, _summary(job))


def _summary(job):
    return {key: job[key] for key in ("id", "name", "currentState")}


def fake_dataflow():
    """A service with `jobs`, and to change: `on_poll(job)`, by which a running job advances, and
    `fault(request)` → None, a status or "drop", for "submit", "list", "poll" and "messages".
    """
    return serving(_Service, jobs=[], on_poll=run_graph, fault=lambda request: None)


class _Registry(Quiet):
    def do_GET(self):
        self.server.authorizations.append(self.headers["Authorization"])
        platforms = [
            {"digest": "sha256:proof", "platform": {"os": "unknown", "architecture": "unknown"}},
            {"digest": "sha256:image", "platform": {"os": "linux", "architecture": "amd64"}},
        ]
        documents = {
            "manifests/1": {"manifests": platforms},
            "manifests/single": {"config": {"digest": "sha256:config"}},
            "manifests/sha256:image": {"config": {"digest": "sha256:config"}},
            "blobs/sha256:config": {"config": {"Labels": self.server.labels}},
        }
        document = documents.get(self.path.removeprefix("/v2/images/worker/"))
        if self.path.startswith("/v2/private/"):
            self.reply(401)
        else:
            self.reply(200 if document else 404, document or {})


@contextmanager
def fake_registry(certificate):
    """An HTTPS registry with `images/worker:1`, whose `labels` can be changed.

    A client must trust the file `certificate`, which is written here.
    """
    _write_certificate(certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Registry) as registry:
        registry.socket = context.wrap_socket(registry.socket, server_side=True)
        registry.host = f"127.0.0.1:{registry.server_address[1]}"
        registry.labels = {
            "numerologic.python": PYTHON,
            "numerologic.beam": apache_beam.__version__,
        }
        registry.authorizations = []
        threading.Thread(target=registry.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield registry
        finally:
            registry.shutdown()


def _write_certificate(path):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=registry")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(private + certificate.public_bytes(pem))
