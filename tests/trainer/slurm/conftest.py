"""A cluster of one node on loopback, from Debian's slurmctld, slurmd, slurm-client and munge."""

import getpass
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.trainer.lab import until

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
ReturnToService=2
MessageTimeout=5
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=8
PartitionName=main Nodes=node Default=YES MaxTime=60 PriorityTier=1
PartitionName=urgent Nodes=node PriorityTier=2
"""


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout.strip()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="session")
def daemons():
    host = socket.gethostname().split(".")[0]
    # Slurm listens at the address of the machine's name.
    assert socket.gethostbyname(host).startswith("127."), f"{host} must resolve to loopback"
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        home.chmod(0o755)
        (home / "munge.key").touch(0o600)
        (home / "munge.key").write_bytes(os.urandom(128))
        ports, user = (free_port(), free_port()), getpass.getuser()
        text = CONFIGURATION.format(host=host, ports=ports, user=user, home=home)
        (home / "slurm.conf").write_text(text)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        patch.setenv("PATH", "/usr/sbin", prepend=os.pathsep)

        def start(*words):
            log = stack.enter_context((home / f"{words[0]}.out").open("wb"))
            process = stack.enter_context(subprocess.Popen(words, stdout=log, stderr=log))
            stack.callback(process.terminate)

        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
        start("munged", "--foreground", f"--socket={home}/munge.socket", *files)
        until((home / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "node")
        yield


@pytest.fixture(autouse=True)
def cluster(daemons):
    """Runs one of Slurm's commands. Each test finds the cluster idle, and leaves it so."""
    until(lambda: slurm("sinfo", "-h", "-p", "main", "-o", "%t") == "idle", pause=0.2)
    yield slurm
    slurm("scancel", "--me")
    slurm("scontrol", "update", "PartitionName=main", "State=UP")
    slurm("scontrol", "update", "NodeName=node", "State=RESUME")
    until(lambda: not slurm("squeue", "-h"), pause=0.2)
