"""Pods as the controllers of Jobs, JobSets and PyTorchJobs make them."""

GPUS = {"limits": {"nvidia.com/gpu": "1"}}


def pod_of(kind, version, owner, uid, labels=None, annotations=None, node="", namespace="ml"):
    reference = {"apiVersion": version, "kind": kind, "name": owner, "uid": uid, "controller": True}
    metadata = {
        "generateName": f"{owner}-",
        "namespace": namespace,
        "labels": labels or {},
        "annotations": annotations or {},
        "ownerReferences": [reference],
    }
    container = {"name": "trainer", "image": "localhost/trainer:test", "resources": GPUS}
    return {"metadata": metadata, "spec": {"nodeName": node, "containers": [container]}}


def indexed_pod(job, index, node="", uid="1", labels=None, **more):
    annotations = {"batch.kubernetes.io/job-completion-index": str(index)}
    return pod_of("Job", "batch/v1", job, uid, labels, annotations, node, **more)


def jobset_labels(jobset, uid, job_index):
    labels = {"jobset-name": jobset, "jobset-uid": uid, "replicatedjob-name": "node"}
    labels |= {"job-index": str(job_index), "job-global-index": str(job_index)}
    return {f"jobset.sigs.k8s.io/{key}": value for key, value in labels.items()}


def pytorch_pod(job, role, index, node="", uid="1"):
    labels = {"job-name": job, "replica-type": role, "replica-index": str(index)}
    labels = {f"training.kubeflow.org/{key}": value for key, value in labels.items()}
    return pod_of("PyTorchJob", "kubeflow.org/v1", job, uid, labels, node=node)
