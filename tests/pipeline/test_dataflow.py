"""The real `DataflowRunner` against a service on loopback that runs the graph it is sent."""

import json
import re
import shlex
from pathlib import Path

import pytest

from numerologic.errors import RunError, UsageError
from tests.fake_hub import Quiet, serving
from tests.pipeline.reading import checksums
from tests.support import ROOT


class Service(Quiet):
    def do_HEAD(self):
        self.reply(200 if self.path == "/v2/images/worker/manifests/1" else 404)

    def do_POST(self):
        job = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.path.startswith("/v1b3/projects/research/locations/us-central1/jobs"):
            return self.reply(403, {"error": {"code": 403, "message": "Permission denied"}})
        self.server.jobs.append(job)
        if self.server.state == "JOB_STATE_DONE":
            run_graph(job["environment"]["sdkPipelineOptions"]["options"]["pipelineUrl"])
        self.reply(
            200, {"id": "1", "name": job["name"], "clientRequestId": job.get("clientRequestId")}
        )

    def do_GET(self):
        if self.path.split("?")[0].endswith("/jobs/1"):
            return self.reply(200, {"id": "1", "currentState": self.server.state})
        error = {"messageImportance": "JOB_MESSAGE_ERROR", "messageText": "Quota exceeded"}
        error["time"] = "2026-01-01T00:00:00Z"
        self.reply(200, {"jobMessages": [error] * (self.server.state == "JOB_STATE_FAILED")})


def run_graph(path):
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.portability.api import beam_runner_api_pb2
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner
    from apache_beam.transforms.environments import EmbeddedPythonEnvironment

    graph = beam_runner_api_pb2.Pipeline.FromString(Path(path).read_bytes())
    for environment in graph.components.environments.values():  # In place of the container.
        environment.CopyFrom(EmbeddedPythonEnvironment.default().to_runner_api(None))
    FnApiRunner().run_via_runner_api(graph, PipelineOptions([])).wait_until_finish()


@pytest.fixture
def service(tmp_path):
    with serving(Service, jobs=[], state="JOB_STATE_DONE") as service:

        def execution(**changes):
            options = {
                "project": "research",
                "region": "us-central1",
                "sdk_container_image": f"localhost:{service.port}/images/worker:1",
                "dataflow_endpoint": f"http://localhost:{service.port}",
                "temp_location": tmp_path / "beam",
                "staging_location": tmp_path / "beam",
            } | changes
            flags = [f"--{name}={value}" for name, value in options.items() if value]
            return {"runner": "dataflow", "beam_options": (*flags, "--no_auth")}

        service.execution = execution
        yield service


def test_invariant_6_deterministic_on_dataflow_into_a_bucket(make, service, gcs):
    out = make(f"{gcs}/dataflow", service.execution(machine_type="n2-standard-2"), tokens=9000)
    assert checksums(out) == checksums(make(tokens=9000))
    (pool,) = service.jobs[0]["environment"]["workerPools"]
    assert pool["machineType"] == "n2-standard-2"
    assert pool["sdkHarnessContainerImages"][0]["containerImage"].endswith("/images/worker:1")


def test_a_failed_job_fails_the_build(make, service, tmp_path):
    service.state = "JOB_STATE_FAILED"
    with pytest.raises(RunError, match="FAILED"):
        make("out", service.execution())
    assert not (tmp_path / "out/manifest.json").exists()


def test_what_dataflow_needs_is_checked_before_submitting(make, service, gcs, tmp_path):
    for changes, message in [
        ({"project": None}, "needs --project"),
        ({"project": "My Project"}, "cannot use --project=My Project"),
        ({"region": None}, "needs --region"),
        ({"region": "us-central1-a"}, "cannot use --region"),
        ({"sdk_container_image": None}, "needs --sdk_container_image"),
        ({"sdk_container_image": f"localhost:{service.port}/images/worker:2"}, "no image"),
        ({"temp_location": "gs://missing/tmp"}, "bucket of gs://missing/tmp: it does not exist"),
    ]:
        with pytest.raises(UsageError, match=message):
            make("out", service.execution(**changes))
    assert not service.jobs and not (tmp_path / "out").exists()
    with pytest.raises(UsageError, match=r"did not take the job .* Permission denied"):
        make("out", service.execution(project="other"))


def test_workers_in_the_cloud_need_a_bucket_and_a_remote_source():
    from pipeline.dataflow import check_locations

    with pytest.raises(UsageError, match="cannot write to /data/out"):
        check_locations("/data/out", "gs://bucket/corpus")
    with pytest.raises(UsageError, match="cannot read /data/corpus"):
        check_locations("gs://bucket/out", "/data/corpus")


def test_the_worker_image_agrees_with_the_lock():
    lines = (ROOT / "docker/worker.Dockerfile").read_text().replace("\\\n", " ").splitlines()
    steps = [shlex.split(line) for line in lines if line.strip() and not line.startswith("#")]
    locked = dict(
        re.findall(
            r"^([\w.-]+)==(\S+)", (ROOT / "requirements.lock").read_text().replace("_", "-"), re.M
        )
    )
    assert steps[0] == ["FROM", f"apache/beam_python3.11_sdk:{locked['apache-beam']}"]
    assert not {step[0] for step in steps} & {"ENTRYPOINT", "CMD"}  # Beam's own must stay.
    copied = [name for step in steps if step[0] == "COPY" for name in step[1:-1]]
    assert all((ROOT / name).exists() for name in copied)
    needed = (ROOT / "docker/worker-requirements.txt").read_text().splitlines()
    names = {re.split(r"\[", line)[0] for line in needed if not line.startswith("#")}
    assert names <= locked.keys() and not names & {"torch", "transformers"}
