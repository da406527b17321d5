"""Who may do what, and how often."""

import hmac
import time

from hocket.controller.jobs.registry import JobRecord, TooManyError
from hocket.proto.echoes import node_token
from hocket.proto.gangs import gang_token, webhook_key

CALLS_PER_SECOND = 2000


class UnauthenticatedError(Exception):
    pass


class ForbiddenError(Exception):
    pass


class Gate:
    """With no operator token, everyone is the operator."""

    def __init__(self, operator_token: str | None) -> None:
        self.operator_token = operator_token
        # Apart, so that jobs cannot use up the operator's calls.
        self._limits = {
            is_operator: RateLimit(CALLS_PER_SECOND, 2 * CALLS_PER_SECOND)
            for is_operator in (True, False)
        }

    def admit(self, token: str, record: JobRecord | None = None) -> None:
        """Let one call through, from the operator or the holder of this job's token."""
        self.require_job(token, record)
        self._limits[self.is_operator(token)].take()

    def job_token(self, record: JobRecord) -> str:
        """Derived, so the store holds no secret and the token dies with its job."""
        if self.operator_token is None:
            return ""
        subject = f"{record.nonce} {record.job.name}".encode()
        return "job-" + hmac.digest(self.operator_token.encode(), subject, "sha256").hex()

    def require_node(self, token: str) -> None:
        """Pass the operator, and the holder of the nodes' token, which serves nothing else."""
        if not (self.operator_token and _same(token, node_token(self.operator_token))):
            self.require_job(token, None)

    def is_operator(self, token: str) -> bool:
        return self.operator_token is None or _same(token, self.operator_token)

    def require_job(self, token: str, record: JobRecord | None) -> None:
        """Pass the operator, and the holder of this job's token."""
        if self.is_operator(token) or (record and self._is_of_job(token, record)):
            return
        if token.startswith("job-"):
            raise ForbiddenError("a job's token serves that job alone, while it runs")
        raise UnauthenticatedError("a valid token is needed: set HOCKET_TOKEN")

    def _is_of_job(self, token: str, record: JobRecord) -> bool:
        if _same(token, self.job_token(record)):
            return True
        key = self.operator_token and record.batch and webhook_key(self.operator_token)
        return bool(key and _same(token, gang_token(key, record.job.name)))


def _same(a: str, b: str) -> bool:
    return hmac.compare_digest(a.encode(errors="replace"), b.encode())


class RateLimit:
    """A token bucket."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._burst = self._left = burst
        self._filled_at = time.monotonic()

    def take(self) -> None:
        now = time.monotonic()
        self._left = min(self._burst, self._left + (now - self._filled_at) * self._per_second)
        self._filled_at = now
        if self._left < 1:
            raise TooManyError(f"over the limit of {self._per_second:g} messages a second")
        self._left -= 1
