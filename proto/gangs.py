"""What the controller and the Kubernetes webhook must agree on.

The webhook derives a job's token by itself, so that a pod never waits for the controller. The
controller accepts that token only while the bridge has the job registered.
"""

import hmac

GANG_PREFIX = "k8s-"


def webhook_key(operator_token: str) -> str:
    """Its holder can make the tokens of batch jobs, and can do nothing else."""
    return hmac.digest(operator_token.encode(), b"webhook", "sha256").hex()


def gang_token(key: str, job: str) -> str:
    return "job-" + hmac.digest(key.encode(), job.encode(), "sha256").hex()
