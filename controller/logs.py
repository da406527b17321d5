"""The daemon's log, as text or JSON: an event to a line, and no secret in it."""

import json
import logging
import re
from datetime import datetime, timezone
from typing import Literal

LogFormat = Literal["text", "json"]

_FIELDS = ("job", "switch", "link")
"""What a call may pass in `extra`, for a JSON line to carry beside its message."""
_JOB_TOKEN = r"job-[0-9a-f]{64}"
_URL_CREDENTIALS = r"(?<=://)[^/\s]+(?=@)"
_LINE_BREAKERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


class LineFormatter(logging.Formatter):
    """No call of ours logs a secret, but a library's error or a user's slip may quote one."""

    def __init__(self, log_format: LogFormat, token: str | None) -> None:
        super().__init__()
        self._as_json = log_format == "json"
        known = [re.escape(token)] if token else []
        self._secrets = re.compile("|".join([*known, _JOB_TOKEN, _URL_CREDENTIALS]))

    def format(self, record: logging.LogRecord) -> str:
        texts = {"message": record.getMessage()}
        texts |= {name: str(getattr(record, name)) for name in _FIELDS if getattr(record, name, 0)}
        if record.exc_info:
            texts["exception"] = self.formatException(record.exc_info)
        texts = {name: self._secrets.sub("[hidden]", text) for name, text in texts.items()}
        if self._as_json:
            at = datetime.fromtimestamp(record.created, timezone.utc)
            head = {"time": at.isoformat(timespec="milliseconds"), "logger": record.name}
            return json.dumps(head | {"level": record.levelname.lower()} | texts)
        message = _LINE_BREAKERS.sub(lambda found: ascii(found[0])[1:-1], texts["message"])
        line = f"{self.formatTime(record)} {record.levelname} {message}"
        return "\n    ".join([line, *texts.get("exception", "").splitlines()])


def log_to_stderr(log_format: LogFormat, token: str | None) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter(log_format, token))
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("hocket").setLevel(logging.INFO)
