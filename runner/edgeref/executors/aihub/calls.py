"""Gives each call of the SDK a deadline, bounded retries and an error that is safe to show.

The SDK retries by itself for up to a minute, and a transfer that trickles never times out. So a call runs
on a thread of its own, which is left behind when the deadline passes or the run is cancelled.
"""

import json
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import urlsplit

import requests
from qai_hub.public_rest_api import APIException

from edgeref.errors import RefereeError
from edgeref.executors.aihub.account import TOKEN_REMEDY, Account
from edgeref.executors.hooks import Hooks

RESUME_ADVICE = "Run the same command again later: it resumes the jobs that were started."

_TRIES = 4
_FIRST_PAUSE_S = 0.25
_SLOWEST_BYTES_PER_S = 100_000
_RATE_LIMITED = "its rate limit was reached"

Answer = TypeVar("Answer")


class Refusal(RefereeError):
    """The Hub understood a request and said no. A caller that knows whose fault that is says so."""

    def __init__(self, purpose: str, status: int, reason: str) -> None:
        super().__init__(f"AI Hub refused to {purpose} (HTTP {status}): {reason}")
        self.status = status
        self.reason = reason

    @property
    def is_hidden(self) -> bool:
        """The Hub does not tell a thing that is missing from one that belongs to someone else."""
        return self.status in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN, HTTPStatus.GONE)


@dataclass(frozen=True)
class Caller:
    account: Account
    hooks: Hooks
    outage_limit_s: float

    def __call__(self, purpose: str, request: Callable[[], Answer], size_bytes: int = 0) -> Answer:
        """The answer to `request`, which transfers about `size_bytes`. `purpose` completes 'failed to'."""
        limit_s = self.outage_limit_s + size_bytes / _SLOWEST_BYTES_PER_S
        deadline = time.monotonic() + limit_s
        trouble = ""
        for attempt in range(_TRIES):
            self.pause(attempt and min(_FIRST_PAUSE_S * 4 ** (attempt - 1), self.outage_limit_s / 16))
            answer = _in_background(request)
            while not wait([answer], timeout=0.1).done and time.monotonic() < deadline:
                self.hooks.raise_if_cancelled()
            if not answer.done():
                trouble = trouble or f"it was down, too slow or rate-limited for {math.ceil(limit_s):,} s"
                break
            if (error := answer.exception()) is None:
                return answer.result()
            trouble = self._passing_trouble(purpose, error)
        raise RefereeError(f"AI Hub failed to {purpose}: {trouble}. {RESUME_ADVICE}")

    def pause(self, seconds: float) -> None:
        self.hooks.cancel.wait(seconds)
        self.hooks.raise_if_cancelled()

    def _passing_trouble(self, purpose: str, error: BaseException) -> str:
        """Describe a failure that another try may cure, and raise any other."""
        if isinstance(error, requests.exceptions.RetryError):
            return _RATE_LIMITED if "too many 429" in str(error) else "it kept reporting errors of its own"
        if isinstance(error, requests.ConnectionError | requests.Timeout):
            # These errors name the URL, and a storage URL is a key to the hidden data.
            return f"no connection held between this machine and {self.account.api_url} or its storage"
        if not isinstance(error, APIException) or error.status_code is None:
            return f"{type(error).__name__}: {self.account.quoted(error)}"
        status, reason = error.status_code, self.account.quoted(_detail(str(error)))
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            return f"{_RATE_LIMITED} ({reason})"
        from_storage = "/api/" not in urlsplit(error.url or "").path
        if from_storage or not 400 <= status < 500:
            return f"it answered HTTP {status} ({reason})"
        if status == HTTPStatus.UNAUTHORIZED:
            raise RefereeError(f"AI Hub does not accept the token. {TOKEN_REMEDY}")
        if status == HTTPStatus.UPGRADE_REQUIRED:
            raise RefereeError("AI Hub needs a newer client. Run: pip install --upgrade qai-hub")
        raise Refusal(purpose, status, reason)


def _in_background(request: Callable[[], Answer]) -> Future[Answer]:
    """Unlike a pool's thread, a daemon that is stuck does not keep the process from ending."""
    answer: Future[Answer] = Future()

    def settle() -> None:
        try:
            answer.set_result(request())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=settle, name="edgeref-aihub-call", daemon=True).start()
    return answer


def _detail(body: str) -> str:
    with suppress(ValueError, TypeError, KeyError):
        return str(json.loads(body)["detail"])
    return body
