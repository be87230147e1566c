"""The real `DataflowRunner` against a service on loopback that runs the graph it is sent."""

import hashlib
import itertools
import json
import re
import shlex
import signal
import threading
import traceback
import uuid

import pytest
from apache_beam.options.pipeline_options import GoogleCloudOptions
from google.oauth2.credentials import Credentials

from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import RunError, UsageError
from numerologic_core.options import Naming
from pipeline.job import rounds
from pipeline.job.dataflow.service import google_credentials
from pipeline.job.dataflow.worker_image import BEAM_LABEL, PYTHON_LABEL, check_image
from pipeline.job.runners import make_runner
from pipeline.job.worker import Job, read_task, stage_tasks
from pipeline.settings import BuildSettings, Execution
from pipeline.sources.files.listing import SourceFile
from tests.fake_hub import Quiet, serving
from tests.pipeline.fake_dataflow import PYTHON, fake_dataflow, fake_registry, graph_of, run_graph
from tests.pipeline.planning import schedule_of
from tests.pipeline.reading import checksums
from tests.support import ROOT


@pytest.fixture
def registry(tmp_path, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "registry.pem"))
    with fake_registry(tmp_path / "registry.pem") as registry:
        yield registry


@pytest.fixture
def service(registry, gcs, monkeypatch):
    monkeypatch.setattr("pipeline.job.dataflow.runner.POLL_SECONDS", 0.01)
    monkeypatch.setattr("pipeline.job.dataflow.service.FIRST_WAIT_SECONDS", 0.001)
    with fake_dataflow() as service:

        def execution(**changes):
            options = {
                "project": "research",
                "region": "us-central1",
                "sdk_container_image": f"{registry.host}/images/worker:1",
                # With any other host name, Beam would look for Google's credentials.
                "dataflow_endpoint": f"http://localhost:{service.port}",
            } | changes
            flags = [f"--{name}={value}" for name, value in options.items() if value]
            return {"runner": "dataflow", "beam_options": (*flags, "--no_auth")}

        service.execution = execution
        yield service


@pytest.fixture(scope="module")
def source(gcs, tiny_source):
    folder = Folder(f"{gcs}/dataflow-source")
    for file in tiny_source.iterdir():
        folder.write(file.name, file.read_bytes())
    return folder.location


@pytest.fixture
def out(gcs):
    return Folder(f"{gcs}/{uuid.uuid4().hex}")


@pytest.fixture
def launch(make, service, source, out):
    """Build a dataset in `out` on the service. Keywords change Beam's options."""

    def launch(source=source, out=out, **options):
        return make(str(out), service.execution(**options), source=source, unit_bytes=30_000)

    return launch


@pytest.fixture
def expected(make, source):
    return checksums(make("local", source=source, unit_bytes=30_000))


def states(service):
    return [job["currentState"].removeprefix("JOB_STATE_") for job in service.jobs]


def test_invariant_6_deterministic_on_dataflow_into_a_bucket(launch, service, expected):
    assert checksums(launch(machine_type="n2-standard-2")) == expected
    environment = service.jobs[0]["environment"]
    (pool,) = environment["workerPools"]
    assert pool["machineType"] == "n2-standard-2"
    assert pool["sdkHarnessContainerImages"][0]["containerImage"].endswith("/images/worker:1")
    assert not pool.get("numThreadsPerWorker")  # Dataflow's own choice is a thread for each core.
    assert not environment["sdkPipelineOptions"]["options"].get("number_of_worker_harness_threads")


def test_failed_polls_do_not_abandon_the_job(launch, service, expected):
    faults = {
        "list": iter([429]),
        "poll": iter([404, 429, 500, "drop", 502, 503, 504]),
        "messages": itertools.repeat(403),
        "submit": iter([]),
    }
    service.fault = lambda request: next(faults[request], None)
    assert checksums(launch()) == expected
    assert states(service) == ["DONE"] and not list(faults["poll"])


def test_a_failed_progress_listing_does_not_cancel_the_job(launch, service, expected, monkeypatch):
    names, failures = Folder.names, []

    def failing(folder):
        if states(service) == ["RUNNING"]:
            failures.append(folder)
            raise OSError("503 Service Unavailable")
        return names(folder)

    monkeypatch.setattr(Folder, "names", failing)
    monkeypatch.setattr(rounds, "BUCKET_PROGRESS_SECONDS", 0.01)
    service.on_poll = lambda job: len(failures) > 1 and run_graph(job)
    assert checksums(launch()) == expected
    assert states(service) == ["DONE"]


def leave_a_job_running(launch, service):
    service.fault = lambda request: 403 if request == "poll" else None
    with pytest.raises(RunError, match=r"Lost contact.*The job goes on"):
        launch()
    assert states(service) == ["RUNNING"]
    service.fault = lambda request: None


def test_a_rerun_attaches_to_the_job_that_is_still_running(launch, service, expected, capsys):
    leave_a_job_running(launch, service)
    assert checksums(launch()) == expected
    assert states(service) == ["DONE"]
    assert "Attaching" in capsys.readouterr().err


def test_a_job_that_is_cancelled_while_attached_is_not_submitted_again(launch, service):
    leave_a_job_running(launch, service)
    service.on_poll = lambda job: job.update(currentState="JOB_STATE_CANCELLED")
    with pytest.raises(RunError, match="ended as CANCELLED"):
        launch()
    assert states(service) == ["CANCELLED"]


def test_of_two_launchers_on_one_job_the_slower_changes_nothing(launch, service, expected, out):
    def finish_elsewhere(job):
        run_graph(job)
        launch()

    leave_a_job_running(launch, service)
    service.on_poll = finish_elsewhere
    with pytest.raises(UsageError, match="Another process has finished"):
        launch()
    assert checksums(out.location) == expected and states(service) == ["DONE"]


@pytest.mark.parametrize("moment", ["submit", "poll"])
def test_ctrl_c_cancels_the_job_and_a_rerun_waits_for_it_to_stop(launch, service, expected, moment):
    def interrupt(request):
        if request == moment:
            service.fault = lambda request: None
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    service.fault, service.on_poll = interrupt, lambda job: None
    with pytest.raises(KeyboardInterrupt):
        launch()
    assert states(service) in (["CANCELLING"], ["CANCELLED"])
    service.jobs[0]["currentState"], service.on_poll = "JOB_STATE_CANCELLING", run_graph
    assert checksums(launch()) == expected
    assert states(service) == ["CANCELLED", "DONE"]


def test_a_failed_job_fails_the_build_with_the_services_reason(launch, service, out):
    service.on_poll = lambda job: job.update(currentState="JOB_STATE_FAILED", errors=["No quota."])
    with pytest.raises(RunError, match=r"ended as FAILED: No quota\. The same command"):
        launch()
    assert not out.exists("manifest.json")


@pytest.mark.parametrize(("raised", "reported"), [(OSError, RunError), (UsageError, UsageError)])
def test_a_workers_traceback_reaches_the_launcher(launch, monkeypatch, raised, reported):
    def broken_shard(*args, **kwargs):
        raise raised("The disk is on fire")

    monkeypatch.setattr("pipeline.job.worker.write_shard", broken_shard)
    with pytest.raises(reported) as caught:
        launch()
    assert "The disk is on fire" in str(caught.value) and "\n" not in str(caught.value)
    assert "in broken_shard" in "".join(traceback.format_exception(caught.value))


def test_what_dataflow_needs_is_checked_before_submitting(
    launch, service, registry, out, tiny_source, tmp_path
):
    for changes, message in [
        ({"project": None}, "needs --project"),
        ({"project": "My Project"}, "cannot use --project=My Project"),
        ({"region": None}, "needs --region"),
        ({"region": "us-central1-a"}, "cannot use --region"),
        ({"sdk_container_image": None}, "needs --sdk_container_image"),
        ({"sdk_container_image": f"{registry.host}/images/worker:2"}, "no image"),
        ({"temp_location": "gs://missing/tmp"}, "bucket of gs://missing/tmp: it does not exist"),
        ({"staging_location": tmp_path}, "Give --staging_location a gs:// URL"),
        ({"out": "here"}, "Give `out` a gs:// URL"),
        ({"source": tiny_source}, "cannot read .* Copy it to a bucket"),
    ]:
        with pytest.raises(UsageError, match=message):
            launch(**changes)
    assert not service.jobs and not out.exists()


def test_the_services_refusal_is_passed_on(launch, service):
    with pytest.raises(UsageError, match=r"Cannot list the Dataflow jobs of other .* with 403"):
        launch(project="other")
    service.fault = lambda request: 403 if request == "submit" else None
    with pytest.raises(UsageError, match=r"did not take the job .* with 403"):
        launch()


@pytest.mark.parametrize("tag", ["1", "single"])
@pytest.mark.parametrize(
    ("label", "version", "message"),
    [
        (PYTHON_LABEL, "3.9", f"built for Python 3.9, .* --build-arg PYTHON={PYTHON}"),
        (BEAM_LABEL, "2.60.0", "built for Beam 2.60.0, but this is Beam"),
    ],
)
def test_an_image_for_another_python_or_beam_is_refused(
    launch, service, registry, tag, label, version, message
):
    registry.labels[label] = version
    with pytest.raises(UsageError, match=message):
        launch(sdk_container_image=f"{registry.host}/images/worker:{tag}")
    assert not service.jobs


def test_an_image_that_cannot_be_checked_is_named_and_gets_no_google_token(registry, capsys):
    registry.labels = None
    for image, reason in [
        (f"{registry.host}/images/worker:1", f"it lacks '{PYTHON_LABEL}'"),
        (f"{registry.host}/private/worker:1", "its registry answered 401"),
        ("someone/worker:1", "its name has no registry"),
    ]:
        check_image(image, Credentials("a-token"))
        assert f"{image}: {reason}. It must have Python {PYTHON}" in capsys.readouterr().err
    assert set(registry.authorizations) == {None}


def test_the_job_is_followed_as_the_account_that_submits_it(tmp_path, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file := tmp_path / "login.json"))
    cloud = GoogleCloudOptions([])
    with pytest.raises(UsageError, match="gcloud auth application-default login"):
        google_credentials(cloud)
    login = {"client_id": "me", "client_secret": "made-up", "refresh_token": "made-up"}
    file.write_text(json.dumps(login | {"type": "authorized_user"}))
    assert google_credentials(cloud).client_id == "me"
    cloud.impersonate_service_account = "first@example.org,last@example.org"
    assert google_credentials(cloud).service_account_email == "last@example.org"


class HubWithSecrets(Quiet):
    """Opens a gated or a private repository to any token, and a public one to everybody."""

    def do_GET(self):
        if self.headers["Authorization"] or "/public/" in self.path:
            return self.reply(200, {})
        self.reply(401, X_Error_Code="GatedRepo" if "/gated/" in self.path else "RepoNotFound")


def test_a_source_that_needs_the_launchers_hub_token_is_refused(service, out, monkeypatch):
    execution = Execution(**service.execution())
    monkeypatch.setenv("HF_TOKEN", "hf_made_up")
    with serving(HubWithSecrets) as hub:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", f"http://127.0.0.1:{hub.port}")
        make_runner(execution, out, ["hf://datasets/lab/public@main/data"])
        for name in ("gated", "private"):
            with pytest.raises(UsageError, match="gated or private, and they have no Hub token"):
                make_runner(execution, out, [f"hf://datasets/lab/{name}@main/data"])


def test_the_graph_for_27_000_files_of_2_gb_is_far_under_dataflows_10_mb(service, source, out):
    files = []
    for number in range(27_000):
        name = f"data/CC-MAIN-2024-{number // 300:02d}/{number:06d}.parquet"
        url = f"hf://datasets/HuggingFaceFW/fineweb@{'a' * 40}/{name}"
        version = hashlib.sha256(name.encode()).hexdigest()
        files.append(SourceFile(name=name, url=url, size=2**31, version=version))
    settings = BuildSettings(tokenizer="any", tokens="all")
    schedule = schedule_of(files, settings)
    tasks = schedule.survey().tasks
    job = Job(
        folder=out.location,
        settings=settings,
        prepared="any",
        held_out=[int(file.version[:16], 16) for file in files[:256]],
        chunks_per_shard=schedule.chunks_per_shard,
        skip_bad=False,
        naming=Naming(),
    )
    task_ids = stage_tasks(out, tasks)
    service.on_poll = lambda job: job.update(currentState="JOB_STATE_DONE")
    make_runner(Execution(**service.execution()), out, [source]).run(job, task_ids)
    (submitted,) = service.jobs
    assert len(graph_of(submitted)) + len(json.dumps(submitted)) < 5_000_000
    assert len(task_ids) > 27_000
    assert [read_task(out, task_ids[index]) for index in (0, -1)] == [tasks[0], tasks[-1]]


def test_the_worker_image_agrees_with_the_lock():
    lines = (ROOT / "docker/worker.Dockerfile").read_text().replace("\\\n", " ").splitlines()
    steps = [shlex.split(line) for line in lines if line.strip() and not line.startswith("#")]
    locked = dict(
        re.findall(
            r"^([\w.-]+)==(\S+)", (ROOT / "requirements.lock").read_text().replace("_", "-"), re.M
        )
    )
    beam = locked["apache-beam"]
    assert steps[1] == ["FROM", f"apache/beam_python${{PYTHON}}_sdk:{beam}"]
    assert ["LABEL", f"{PYTHON_LABEL}=${{PYTHON}}", f"{BEAM_LABEL}={beam}"] in steps
    assert not {step[0] for step in steps} & {"ENTRYPOINT", "CMD"}  # Beam's own must stay.
    copied = [name for step in steps if step[0] == "COPY" for name in step[1:-1]]
    assert all((ROOT / name).exists() for name in copied)
    needed = (ROOT / "docker/worker-requirements.txt").read_text().splitlines()
    names = {re.split(r"\[", line)[0] for line in needed if not line.startswith("#")}
    assert names <= locked.keys() and not names & {"torch", "transformers"}
