"""Real Slurm in a sandbox: slurmctld with the shipped hook, and a slurmd for each node."""

import json
from pathlib import Path

from hocket.controller.api.client import connect
from hocket.emulation.network.sandbox import Sandbox
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import GetStateRequest
from support.commands import HOCKET
from support.launches import Launched

HOOK = Path(__file__).parents[2] / "deploy" / "slurm" / "hocket-hook"
NODES = ["n1", "n2", "n3", "n4"]
ADDRESSES = {"head": "10.77.0.100"} | {name: f"10.77.0.{name[1:]}" for name in NODES}
LEAF_OF = {"n1": "left", "n2": "right", "n3": "left", "n4": "right"}
"""Slurm is not told of the leaves, and takes nodes in the order of their names."""


def fabric_document():
    """Each node has two GPUs, and a NIC for each."""
    nics = {f"{node}-{gpu}": node for node in NODES for gpu in (0, 1)}
    hosts = [{"name": nic, "server": node} for nic, node in nics.items()]
    links = [[nic, LEAF_OF[node], "100Gbps"] for nic, node in nics.items()]
    links += [[leaf, "spine", "100Gbps"] for leaf in ("left", "right")]
    return {"hosts": hosts, "links": links}


def _slurm_conf(folder):
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": "head",
        "SlurmUser": "root",
        "StateSaveLocation": folder / "state",
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "%n.pid",
        "SlurmdSpoolDir": folder / "%n",
        "MailProg": "/bin/true",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_Memory",
        "DefMemPerCPU": 100,
        "PreemptType": "preempt/partition_prio",
        "PreemptMode": "CANCEL",
        "GresTypes": "gpu",
        # There are no cgroups here, and the nodes claim more CPUs than the machine may have.
        "ProctrackType": "proctrack/linuxproc",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0,bf_interval=1",
        "MessageTimeout": 30,
        "PrologSlurmctld": HOOK,
        "EpilogSlurmctld": HOOK,
        "NodeName": "n[1-4] CPUs=4 RealMemory=4000 Gres=gpu:2",
        "PartitionName": "train Nodes=n[1-4] Default=YES",
    }
    urgent = "PartitionName=urgent Nodes=n[1-4] PriorityTier=2\n"
    return "".join(f"{key}={value}\n" for key, value in settings.items()) + urgent


class Slurm:
    """Nothing in it can reach, or be reached from, anything but its own namespaces and files."""

    def __init__(self):
        self.sandbox = Sandbox()
        self.folder = self.sandbox.folder
        self.controller = f"unix:{self.folder}/hocket"
        self.env = {
            "SLURM_CONF": str(self.folder / "slurm.conf"),
            "HOCKET_CONTROLLER": self.controller,
            # This keeps Gloo from depending on how the machine resolves names.
            "GLOO_SOCKET_IFNAME": "eth0",
        }

    def __enter__(self):
        try:
            self._wire()
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for log in sorted(self.folder.glob("*.log")):
            print(f"--- {log.name}", *log.read_text().splitlines()[-25:], sep="\n")
        self.sandbox.close()

    def run(self, *command, **options):
        return self.sandbox.run(command, env=self.env, **options).stdout.strip()

    def spawn(self, *command, log):
        return self.sandbox.spawn(command, env=self.env, log=log)

    def sbatch(self, folder, *arguments):
        return self.run("sbatch", "--parsable", f"--chdir={folder}", *arguments)

    def field(self, job, letter):
        return self.run("squeue", "--noheader", "--states=all", f"--jobs={job}", f"-o%{letter}")

    def wait_for_state(self, job, state):
        wait_for(lambda: self.field(job, "T") == state, f"job {job} to be {state}", 120)

    def launch(self, folder, name, *arguments):
        popen = self.sandbox.spawn
        return Launched(folder, name, "--slurm", *arguments, popen=popen, env=self.env)

    def serve(self, folder, *flags):
        """Start `hocket serve`, with its store in `folder`."""
        (fabric := folder / "fabric.json").write_text(json.dumps(fabric_document()))
        quiet = "--forwarding", "observe", "--policy", "ecmp", "--http", "off"
        places = "--listen", self.controller, "--store", folder / "hocket.db"
        daemon = self.spawn(*HOCKET, "serve", fabric, *quiet, *places, *flags, log="hocket")
        with connect(self.controller) as stub:
            stub.GetState(GetStateRequest(), timeout=120, wait_for_ready=True)
        return daemon

    def call(self, method, request):
        with connect(self.controller) as stub:
            return getattr(stub, method)(request, timeout=60)

    def jobs(self):
        """The jobs that Hocket knows."""
        return {job.name: job for job in self.call("GetState", GetStateRequest()).jobs}

    def _wire(self):
        names = "".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        self.run("mount", "--bind", self.folder / "hosts", "/etc/hosts")
        self.run("mount", "-t", "tmpfs", "tmpfs", "/run")
        self.run("mkdir", "/run/munge", "/run/hocket-slurm")
        lines = ["link add lan up type bridge", f"address add {ADDRESSES['head']}/24 dev lan"]
        for node in NODES:
            lines += [
                f"netns add {node}",
                f"link add {node} up master lan type veth peer name eth0 netns {node}",
            ]
        self.run("ip", "-batch", "-", stdin="\n".join(lines))
        for node in NODES:
            lines = [
                "link set lo up",
                "link set eth0 up",
                f"addr add {ADDRESSES[node]}/24 dev eth0",
            ]
            self.run("ip", "-netns", node, "-batch", "-", stdin="\n".join(lines))

    def _start(self):
        (self.folder / "slurm.conf").write_text(_slurm_conf(self.folder))
        (self.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        # Slurm takes any character device for a GPU.
        for number, device in enumerate(("/dev/null", "/dev/zero")):
            (self.folder / f"gpu{number}").symlink_to(device)
        (self.folder / "gres.conf").write_text(f"Name=gpu File={self.folder}/gpu[0-1]\n")
        key, seed = "/run/munge/key", "/run/munge/seed"
        self.run("mungekey", "--create", f"--keyfile={key}")
        flags = "--foreground", "--force", f"--key-file={key}", f"--seed-file={seed}"
        self.spawn("munged", *flags, log="munge")
        wait_for(lambda: self.run("munge", "--no-input", check=False), "MUNGE")
        as_host = "unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"'
        self.spawn(*as_host, "head", "slurmctld", "-D", log="slurmctld")
        for node in NODES:
            inside = "nsenter", f"--net=/run/netns/{node}"
            self.spawn(*inside, *as_host, node, "slurmd", "-D", log=node)
        states = "sinfo", "--noheader", "--partition=train", "--format=%D %T"
        wait_for(lambda: self.run(*states, check=False) == "4 idle", "Slurm's nodes", 120)
