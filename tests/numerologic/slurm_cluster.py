"""A real Slurm of one node, in a network namespace of its own that has only loopback."""

import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "mungekey", "unshare", "nsenter", "ip")
# A job of the partition `urgent` takes the node from those of `usual`, which are queued again.
# Slurm then holds them back for `cred_expire` seconds, by default 120.
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=20
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=200000 State=UNKNOWN
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1 State=UP
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=off State=UP
"""


def why_not():
    """Say why this machine cannot run the cluster, or return None if it can."""
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        return f"needs {', '.join(missing)}, which .ci/run installs on Debian"
    if os.geteuid() or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        return "needs root, and the right to make a network namespace"
    return None


def wait_until(condition, seconds=240):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.25)
    return value


class Cluster:
    def __init__(self, namespace_pid, config):
        self.prefix = ["nsenter", "--target", str(namespace_pid), "--net"]
        self.environment = os.environ | {"SLURM_CONF": str(config)}
        self.folder = config.parent

    def reach_from_outside(self, monkeypatch):
        """Let this process use Slurm, through scripts that run its commands in the namespace."""
        (scripts := self.folder / "bin").mkdir(exist_ok=True)
        for program in ("sbatch", "squeue", "scancel"):
            command = shlex.join([*self.prefix, shutil.which(program)])
            (scripts / program).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (scripts / program).chmod(0o755)
        monkeypatch.setenv("SLURM_CONF", self.environment["SLURM_CONF"])
        monkeypatch.setenv("PATH", str(scripts), prepend=os.pathsep)

    def start(self, *arguments, **options):
        """Start a program inside the namespace, which is the only place where Slurm answers."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        return subprocess.Popen(
            [*self.prefix, *map(str, arguments)], env=self.environment, **options
        )

    def run(self, *arguments, code=0):
        out, err = (process := self.start(*arguments)).communicate()
        assert code in (None, process.returncode), err
        return out + err

    def queue(self):
        """Return the id and the state of each job in the queue, by its name in its experiment."""
        lines = self.run("squeue", "--noheader", "--format=%j %i %T").splitlines()
        return {name.split(":")[1]: rest for name, *rest in map(str.split, lines) if ":" in name}


def _end(process):
    for each in [*psutil.Process(process.pid).children(recursive=True), process]:
        each.kill()
    process.wait()


@contextmanager
def slurm_cluster():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o755)
        for name in ("state", "spool"):
            (folder / name).mkdir()
        host = socket.gethostname().partition(".")[0]
        (config := folder / "slurm.conf").write_text(CONFIG.format(host=host, folder=folder))
        # Without a second address, glibc takes IPv4 to be absent, and Slurm cannot listen.
        script = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo up && read line"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = subprocess.Popen(["unshare", "--net", "sh", "-c", script], **pipes)
        stack.enter_context(holder)
        assert holder.stdout.readline() == b"up\n"
        cluster = Cluster(holder.pid, config)
        log = stack.enter_context((folder / "daemons.log").open("w"))

        def daemon(*arguments):
            stack.callback(_end, cluster.start(*arguments, stdout=log, stderr=log))

        cluster.run("mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        daemon(
            "munged", "-F", "-f", *(f"--{flag}={folder}/munge.{end}" for flag, end in files.items())
        )
        wait_until((folder / "munge.socket").exists, 30)
        daemon("slurmctld", "-D")
        daemon("slurmd", "-D")
        try:
            wait_until(lambda: "idle" in cluster.run("sinfo", "--noheader", code=None), 60)
        except AssertionError as error:
            error.add_note(Path(log.name).read_text())
            raise
        try:
            yield cluster
        finally:
            print(cluster.run("squeue", "--long", code=None), Path(log.name).read_text())
            cluster.run("scancel", "--me", code=None)
            wait_until(lambda: not cluster.queue(), 90)
