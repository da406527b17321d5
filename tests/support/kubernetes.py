"""A real control plane, and a real node for it, in namespaces of their own."""

import json
import os
import secrets
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from kubernetes.client import Configuration

from hocket.emulation.network.namespaces import enter_namespace
from hocket.emulation.waiting import wait_for
from hocket.integrations.kubernetes.api import MERGE, Api
from hocket.integrations.scheduler import SchedulerError

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / "kubernetes"
PROGRAMS = BUILD / "programs" / "bin"
CHART = ROOT / "deploy" / "helm" / "hocket"
BRIDGE_USER = "system:serviceaccount:hocket:hocket-bridge"

# With no kube-proxy, the API server listens at its Service's own address.
_API, _NODE = "10.96.0.1", "10.9.0.1"
_CGROUPS = ("blkio", "cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids", "systemd")
# The kubelet insists on these values, and would set them for the whole machine.
_SYSCTLS = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}


class ControlPlane:
    """etcd, the API server, the scheduler and the controller manager. Its nodes run no pods."""

    def __init__(self, folder, with_controllers=True):
        self.folder, self._with_controllers = folder, with_controllers
        self._cgroups, self._processes, self._closing = [], {}, ExitStack()
        self._environment = {
            "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
            "HOME": str(folder),
            "KUBECONFIG": str(folder / "admin.json"),
        }

    def __enter__(self):
        with ExitStack() as self._closing:
            self._start()
            self._closing = self._closing.pop_all()
        return self

    def __exit__(self, *_):
        self._closing.close()

    def _start(self):
        self._isolate()
        self._start_control_plane()

    def _isolate(self):
        """The first process waits on a pipe, so that everything ends with this one."""
        unshare = "unshare --cgroup --net --mount --pid --uts --fork --mount-proc --kill-child"
        command = self._in_cgroups([*unshare.split(), "bash", "-c", "echo; read"])
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._closing.callback(lambda: [each.wait() for each in self._processes.values()])
        self._closing.enter_context(holder)
        assert holder.stdout.readline()
        (self._first,) = psutil.Process(holder.pid).children()
        network = f"/proc/{self._first.pid}/ns/net"
        self.threads = self._closing.enter_context(
            ThreadPoolExecutor(8, initializer=enter_namespace, initargs=[network])
        )
        self.shell(f"ip link set lo up; ip addr add {_API} dev lo; ip addr add {_NODE} dev lo")

    def _in_cgroups(self, command):
        joins = "".join(f"echo $$ > {each}/cgroup.procs; " for each in self._cgroups)
        return ["sh", "-ec", f'{joins}exec "$@"', "-", *map(str, command)]

    def _inside(self, command):
        spaces = ["--cgroup", "--net", "--mount", "--pid", "--uts", f"--wdns={self.folder}"]
        return self._in_cgroups(["nsenter", f"--target={self._first.pid}", *spaces, *command])

    def run(self, *command, **options):
        result = subprocess.run(
            self._inside(command),
            env=self._environment,
            capture_output=True,
            text=True,
            timeout=300,
            **options,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def shell(self, script):
        return self.run("bash", "-ec", script)

    def spawn(self, name, command, **variables):
        with (self.folder / f"{name}.log").open("a") as log:
            self._processes[name] = subprocess.Popen(
                self._inside(command), env=self._environment | variables, stdout=log, stderr=log
            )

    def process(self, name):
        return wait_for(psutil.Process(self._processes[name].pid).children, name)[0]

    def find_process(self, words):
        """The one process in these namespaces that has these words in its command."""
        for each in self._first.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if words in " ".join(each.cmdline()):
                    return each
        return None

    def write(self, name, document):
        (self.folder / name).write_text(json.dumps(document))

    def _start_control_plane(self):
        self.shell(
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout api.key -out api.pem -days 1 "
            f"-subj /CN=api -addext subjectAltName=IP:{_API}"
        )
        tokens = {user: secrets.token_hex(16) for user in ("admin", BRIDGE_USER)}
        lines = (f"{token},{user},{user},system:masters\n" for user, token in tokens.items())
        (self.folder / "tokens.csv").write_text("".join(lines))
        server = {"server": f"https://{_API}", "certificate-authority": f"{self.folder}/api.pem"}
        for file, token in zip(("admin.json", "bridge.json"), tokens.values(), strict=True):
            kubeconfig = {
                "clusters": [{"name": "lab", "cluster": server}],
                "users": [{"name": "lab", "user": {"token": token}}],
                "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            }
            self.write(file, kubeconfig | {"current-context": "lab"})
        rule = {"level": "Metadata", "users": [BRIDGE_USER]}
        policy = {"omitStages": ["RequestReceived"], "rules": [rule]}
        self.write("audit.json", {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", **policy})
        configuration = Configuration(
            server["server"], {"BearerToken": f"Bearer {tokens['admin']}"}
        )
        configuration.ssl_ca_cert, configuration.proxy = server["certificate-authority"], None
        self.api = Api(configuration)
        self.shell("mkdir etcd; mount -t tmpfs -o mode=700 etcd etcd")
        self.spawn("etcd", ["etcd", "--data-dir=etcd"])
        self._start_api_server()
        if self._with_controllers:
            alone = ["--kubeconfig=admin.json", "--leader-elect=false", "--secure-port=0"]
            self.spawn("scheduler", ["kube-scheduler", *alone])
            # That controller would find the nodes without a kubelet unreachable.
            manager = ["--controllers=*,-node-lifecycle-controller", "--root-ca-file=api.pem"]
            manager.append(f"--flex-volume-plugin-dir={self.folder}/plugins")
            self.spawn("manager", ["kube-controller-manager", *alone, *manager])

    def _start_api_server(self):
        flags = f"""
            --etcd-servers=http://127.0.0.1:2379 --secure-port=443 --advertise-address={_NODE}
            --tls-cert-file=api.pem --tls-private-key-file=api.key --token-auth-file=tokens.csv
            --authorization-mode=RBAC --service-account-issuer=lab
            --service-account-key-file=api.key --service-account-signing-key-file=api.key
            --service-cluster-ip-range=10.96.0.0/24 --enable-aggregator-routing
            --kubelet-preferred-address-types=InternalIP
            --disable-admission-plugins=TaintNodesByCondition
            --audit-policy-file=audit.json --audit-log-path=audit.log
            --feature-gates=SizeBasedListCostEstimate=false
        """  # The last of these needs a newer etcd than Debian's.
        self.spawn("api", ["kube-apiserver", *flags.split()])

        def is_ready():
            probe = self._inside(["kubectl", "get", "--raw=/readyz"])
            return not subprocess.run(probe, env=self._environment, capture_output=True).returncode

        wait_for(is_ready, "the API server", 120)

    def restart_api_server(self):
        """It then has no history, so a watch that has missed a change cannot be resumed."""
        self.process("api").kill()
        self._processes["api"].wait()
        self._start_api_server()

    def call(self, method, path, body=None):
        kind = MERGE if method == "PATCH" else "application/json"
        return self.threads.submit(self.api.call, method, path, body, kind).result()

    def get(self, path):
        """None if there is no such object."""
        with suppress(SchedulerError):
            return self.call("GET", path)
        return None

    def add_namespace(self, name, labels=None):
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        with suppress(SchedulerError):  # The controller manager may have been quicker.
            account = {"metadata": {"name": "default"}}
            self.call("POST", f"/api/v1/namespaces/{name}/serviceaccounts", account)

    def add_kind(self, kind, version, scope="Namespaced", schema=None):
        """Define a custom resource. Its own controller does not run."""
        (group, _, number), plural = version.partition("/"), f"{kind.lower()}s"
        schema = schema or {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        served = {"served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
        spec = {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}}
        spec["versions"] = [{"name": number, **served}]
        body = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
        self.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", body)

    def bridge_requests(self):
        """The verb and the path of each, as the API server has logged them."""
        entries = map(json.loads, (self.folder / "audit.log").read_text().splitlines())
        return [(e["verb"], e["requestURI"]) for e in entries if e["stage"] == "ResponseComplete"]

    def bridge_writes(self):
        return [each for each in self.bridge_requests() if each[0] not in ("get", "list", "watch")]


def node_without_kubelet(name, gpus):
    room = {"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": str(gpus)}
    status = {"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    return {
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": status,
    }


class ClusterWithNode(ControlPlane):
    """It also has a kubelet, containerd with the tests' images, and the cluster's DNS."""

    def __init__(self, folder, node):
        super().__init__(folder)
        self.node = node

    def _start(self):
        self._make_cgroups()
        self._isolate()
        self._hide_the_machine()
        self._start_containerd()
        imports = [
            self.threads.submit(self.run, "ctr", "-n", "k8s.io", "images", "import", BUILD / image)
            for image in ("hocket.tar", "trainer.tar")
        ]
        self._start_control_plane()
        zone = "kubernetes cluster.local {\n kubeconfig admin.json lab\n}"
        (self.folder / "Corefile").write_text(f". {{\n bind {_NODE}\n {zone}\n}}\n")
        self.spawn("dns", ["coredns"])
        for each in imports:
            each.result()
        self._start_kubelet()

    def _make_cgroups(self):
        """The kubelet takes these children of our own cgroups for the roots."""
        lines = (line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines())
        own = {names.removeprefix("name="): path for _, names, path in lines}
        for name in _CGROUPS:
            cgroup = Path(f"/sys/fs/cgroup/{name}{own[name]}/hocket-{os.getpid()}")
            cgroup.mkdir()
            self._closing.callback(_remove_cgroup, cgroup)
            self._cgroups.append(cgroup)
            for file in ("cpuset.cpus", "cpuset.mems") if name == "cpuset" else ():
                (cgroup / file).write_text((cgroup.parent / file).read_text())

    def _hide_the_machine(self):
        lines = ["umount -R /sys/fs/cgroup", f"hostname {self.node}"]
        for folder in ("/sys/fs/cgroup", "/run", "/var/lib", "/var/log"):
            lines.append(f"mount -t tmpfs private {folder}")
        for name in _CGROUPS:
            options = "none,name=systemd" if name == "systemd" else name
            lines.append(f"mount --mkdir -t cgroup -o {options} cgroup /sys/fs/cgroup/{name}")
        for number, (name, value) in enumerate(_SYSCTLS.items()):
            lines.append(
                f"echo {value} > /run/{number}; mount --bind /run/{number} /proc/sys/{name}"
            )
        lines.append(f"echo nameserver {_NODE} > /run/dns; mount --bind /run/dns /etc/resolv.conf")
        self.shell("\n".join([*lines, "mount --make-rshared /"]))

    def _start_containerd(self):
        (self.folder / "cni").mkdir()
        addresses = {
            "type": "host-local",
            "subnet": "10.8.0.0/24",
            "routes": [{"dst": "0.0.0.0/0"}],
        }
        network = {"name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
        self.write("cni/pods.conflist", {"cniVersion": "1.0.0", **network})
        (self.folder / "containerd.toml").write_text(f"""
            version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "localhost/trainer:test"
            restrict_oom_score_adj = true
            disable_hugetlb_controller = true
            cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{self.folder}/cni"}}
        """)
        self.spawn("containerd", ["containerd", "--config=containerd.toml"])
        self.run("ctr", "--connect-timeout=60s", "version")

    def _start_kubelet(self):
        configuration = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "authentication": {"anonymous": {"enabled": True}},
            "authorization": {"mode": "AlwaysAllow"},
            "clusterDNS": [_NODE],
            "clusterDomain": "cluster.local",
            "evictionHard": {"memory.available": "10Mi"},
            "failSwapOn": False,
            "imageGCHighThresholdPercent": 100,
            "makeIPTablesUtilChains": False,
            "oomScoreAdj": 0,
            "protectKernelDefaults": True,
            "resolvConf": "",
            "volumePluginDir": f"{self.folder}/plugins",
        }
        self.write("kubelet.json", configuration)
        flags = f"--config=kubelet.json --kubeconfig=admin.json --node-ip={_NODE}"
        self.spawn("kubelet", ["kubelet", *shlex.split(flags)])
        wait_for(lambda: self.get(f"/api/v1/nodes/{self.node}"), "the kubelet")


def _remove_cgroup(cgroup):
    def is_removed():
        with suppress(OSError):
            for folder, _, _ in os.walk(cgroup, topdown=False):
                Path(folder).rmdir()
        return not cgroup.exists()

    wait_for(is_removed, f"{cgroup} to empty")
