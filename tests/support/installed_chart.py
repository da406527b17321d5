"""The chart, installed on a real node, beside three nodes that have no kubelet."""

import json
import struct
import subprocess
from base64 import b64decode
from contextlib import ExitStack, contextmanager, suppress

import grpc

from hocket.controller.api.client import connect
from hocket.emulation.errors import LabError
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import GetStateRequest
from hocket.topology.document import fabric_from_document
from support.daemons import free_address
from support.kubernetes import CHART, ClusterWithNode, node_without_kubelet
from support.scripted_switch import PORT_DUMP, ScriptedSwitch, frame, page

TWO_RACKS = {"kind": "leaf-spine", "leaves": 4, "spines": 2, "hosts_per_leaf": 2, "rails": 2}
NODES = ("server0", "server1", "server2", "server3.example.com")
CONTROLLER = "hocket-controller.hocket.svc.cluster.local"
_PORT_STATUS, _MODIFIED, _LINK_DOWN, _LIVE = 12, 2, 1, 4


class InstalledChart(ClusterWithNode):
    def __init__(self, folder):
        super().__init__(folder, NODES[0])

    def _start(self):
        super()._start()
        for name in NODES[1:]:
            self.call("POST", "/api/v1/nodes", node_without_kubelet(name, gpus=2))
        status = {"status": {"capacity": {"nvidia.com/gpu": "2"}}}
        self.call("PATCH", f"/api/v1/nodes/{self.node}/status", status)
        self.add_kind("HyperNode", "topology.volcano.sh/v1alpha1", scope="Cluster")
        self.add_kind("JobSet", "jobset.x-k8s.io/v1alpha2")
        self.add_kind("TrainJob", "trainer.kubeflow.org/v1alpha1")
        self.add_kind("PyTorchJob", "kubeflow.org/v1")
        self.add_namespace("hocket")
        self.add_namespace("ml", {"hocket/agent": "enabled"})
        self.shell("mkdir -m 777 store")
        volume = {"capacity": {"storage": "5Gi"}, "hostPath": {"path": f"{self.folder}/store"}}
        volume["accessModes"] = ["ReadWriteOnce"]
        self.call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": "s"}, "spec": volume})
        here = {"nodeSelector": {"kubernetes.io/hostname": self.node}}
        here["resources"] = {"requests": {"cpu": "100m"}}
        self.helm(
            image="localhost/hocket:test",
            fabric=json.dumps(TWO_RACKS),
            controller=here,
            node=here,
            bridge=here | {"hyperNodes": True},
            webhook=here | {"enabled": True, "replicas": 1},
        )
        # gRPC opens its sockets on threads of its own, which stay outside the namespaces.
        self.spawn("tunnel", ["socat", "UNIX-LISTEN:controller,fork", f"TCP4:{CONTROLLER}:6650"])
        self.address = free_address()
        listen = f"TCP4-LISTEN:{self.address.partition(':')[2]},bind=127.0.0.1,reuseaddr,fork"
        entrance = ["socat", listen, f"UNIX-CONNECT:{self.folder}/controller"]
        self._closing.callback(self._closing.enter_context(subprocess.Popen(entrance)).kill)
        secret = self.get("/api/v1/namespaces/hocket/secrets/hocket-operator")
        self.token = b64decode(secret["data"]["token"]).decode()
        self.ca_file = self.folder / "ca.pem"
        ca = self.get("/api/v1/namespaces/hocket/configmaps/hocket-ca")["data"]["ca.pem"]
        self.ca_file.write_text(ca)
        self.await_rollout()

    def helm(self, **values):
        self.write("values.json", values)
        flags = "--install --namespace=hocket --reuse-values --values=values.json"
        self.run("helm", "upgrade", "hocket", CHART, *flags.split())
        if "fabric" in values:
            self.fabric = fabric_from_document(json.loads(values["fabric"]))

    def await_rollout(self):
        kinds = "statefulset,deployment,daemonset"
        try:
            self.run("kubectl", "-n", "hocket", "rollout", "status", kinds, "--timeout=75s")
            wait_for(self.state, "the controller")
        except (AssertionError, LabError):
            print(self.run("kubectl", "-n", "hocket", "get", "events"), self.logs())
            raise

    def pods(self, namespace, selector):
        found = self.run("kubectl", "-n", namespace, "get", "pods", "-l", selector, "-o", "json")
        return sorted(json.loads(found)["items"], key=lambda pod: pod["metadata"]["name"])

    def log_of(self, component):
        selector = f"app.kubernetes.io/component={component}"
        return self.run("kubectl", "-n", "hocket", "logs", "--tail=200", "-l", selector)

    def logs(self):
        pods = self.run("kubectl", "get", "pods", "--all-namespaces", "-o", "wide")
        return pods + self.shell("tail -n 20 /var/log/pods/*/*/*.log || true")

    def ask(self, method, request, token=None):
        with connect(self.address, token or self.token, self.ca_file) as stub:
            return getattr(stub, method)(request, timeout=10)

    def state(self):
        with suppress(grpc.RpcError):
            return self.ask("GetState", GetStateRequest())
        return None

    def job(self, workload):
        """The controller's job for a workload of the namespace `ml`, if it has one."""
        state = self.state()
        assert state, "the controller does not answer"
        return next((job for job in state.jobs if job.name.startswith(f"k8s-ml.{workload}-")), None)

    @contextmanager
    def switches(self, unplugged=()):
        """Scripted switches. It gives a function by which they report a NIC's link up or down."""
        fabric, scripted = self.fabric, {}
        address = self.shell(f"getent ahostsv4 {CONTROLLER}").split()[0]

        def describe(port, is_up):
            return struct.pack("!I32xI24x", port, _LIVE if is_up else _LINK_DOWN)

        def plug(nic, is_up):
            _, _, switch, port, _ = fabric.channels[fabric.outgoing[nic][0]]
            status = struct.pack("!B7x", _MODIFIED) + describe(port, is_up)
            scripted[switch].socket.sendall(frame(_PORT_STATUS, status))

        with ExitStack() as stack:
            for name, switch in fabric.switches.items():
                cables = (fabric.channels[out] for out in fabric.outgoing[name])
                ports = b"".join(describe(c.src_port, c.dst not in unplugged) for c in cables)
                dumps = {PORT_DUMP: lambda xid, ports=ports: page(PORT_DUMP, ports, xid)}
                started = self.threads.submit(ScriptedSwitch, f"{address}:6653", switch.dpid, dumps)
                scripted[name] = stack.enter_context(started.result())
            wait_for(lambda: all(each.connected for each in self.state().switches), "the switches")
            yield plug
