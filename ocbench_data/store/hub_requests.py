"""Requests to the Hugging Face Hub: trying again after a temporary failure, and explaining any other."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from huggingface_hub import errors
from huggingface_hub.utils import parse_ratelimit_headers

from ocbench_data.errors import DatasetError, UsageError

Result = TypeVar("Result")

RECONNECT = "connect, unset HF_HUB_OFFLINE if it is set, and repeat the command"
RETRIES = {408: 8, 412: 8, 429: 14, 500: 8, 502: 8, 503: 8, 504: 8}
"""How many times in a row a request is tried again after each HTTP status. 412 means that the repo has changed.

The waits double, so they come to four minutes, or after a rate limit (429) to more than the hour that one can last.
"""
LONGEST_BACKOFF = 900
"""The most seconds between two attempts, unless the server asks for more."""


def _http_error(error: BaseException) -> errors.HfHubHTTPError | None:
    """Return the Hub's answer behind an error, or None if the error is not about one."""
    return next((e for e in (error, error.__cause__) if isinstance(e, errors.HfHubHTTPError)), None)


def _is_transport_error(error: BaseException) -> bool:
    """Return whether an error says that the connection failed."""
    return type(error).__module__.startswith("httpx")  # the client's HTTP library differs between its versions


def retrying(request: Callable[[], Result], progress: Callable[[], object] = lambda: None) -> Result:
    """Call `request` until it succeeds, waiting as the server asks after each temporary failure.

    The count of failures starts again whenever `progress()` has changed.
    """
    failures, last_progress = 0, progress()
    while True:
        try:
            return request()
        except Exception as error:
            failures = failures + 1 if progress() == last_progress else 1
            last_progress = progress()
            wait, limit, cause = min(2.0 ** (failures - 1), LONGEST_BACKOFF), 0, "the connection to the Hub broke"
            if http := _http_error(error):
                status, headers = http.response.status_code, http.response.headers
                limit, cause = RETRIES.get(status, 0), f"the Hub answered with error {status}"
                if headers.get("Retry-After", "").isdigit():
                    wait = int(headers["Retry-After"])
                elif (rate := parse_ratelimit_headers(headers)) and not rate.remaining:
                    wait = rate.reset_in_seconds + 1
            elif _is_transport_error(error) and not type(error).__name__.startswith("Connect"):
                limit = RETRIES[504]
            if failures > limit:
                raise
            print(f"{cause}: trying again in {wait:.0f} s", file=sys.stderr)
            time.sleep(wait)


@contextlib.contextmanager
def hub_errors(repo: str) -> Iterator[None]:
    """Turn the client's failures into one line that gives the cause, the server's own words and the remedy."""
    try:
        yield
    except UsageError:
        raise
    except errors.HFValidationError as error:
        raise UsageError(f"{repo!r} is not the name of a Hub repo, such as me/block-single-task1") from error
    except Exception as error:
        if http := _http_error(error):
            cause = _explain(http)
        elif isinstance(error, errors.LocalEntryNotFoundError):
            cause = f"there is no such folder, the cache lacks a file, and the Hub cannot be reached: {RECONNECT}"
        elif isinstance(error, errors.OfflineModeIsEnabled):
            cause = f"the Hub cannot be reached: {RECONNECT}"
        elif _is_transport_error(error):
            cause = f"the connection to the Hub failed ({error}): repeat the command to carry on"
        else:
            raise
        raise DatasetError(f"{repo}: {cause}") from error


def _explain(error: errors.HfHubHTTPError) -> str:
    """Return the cause of an error that the Hub has answered with, and its remedy."""
    status = error.response.status_code
    answer = f"{status}: {' '.join(error.server_message.split())[:300]}" if error.server_message else str(status)
    if isinstance(error, errors.RevisionNotFoundError):
        return "it has no such revision"
    if isinstance(error, errors.GatedRepoError):
        return f"it is gated ({answer}): ask for access on its page, and log in with `hf auth login`"
    if status == 401:
        return f"the Hub refused the token ({answer}): log in with `hf auth login`, with write access to push"
    if status == 404:
        return "it is neither a folder nor a Hub repo that you may read: check the name, or log in"
    if status == 429:
        return f"the Hub is limiting the rate of requests ({answer}): log in, or wait and repeat the command"
    if status >= 500:
        return f"the Hub answered with error {answer}: repeat the command later to carry on"
    return f"the Hub refused the request (error {answer}): see to that, and repeat the command to carry on"
