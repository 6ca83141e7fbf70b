"""Label Studio's HTTP API: its two kinds of token, its paging, and what its refusals mean."""

import itertools
import os
import re
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
import socksio
import tenacity

from deepstate.errors import DeepStateError

TOKEN_VARIABLE = "LABEL_STUDIO_API_KEY"
PAGE_SIZE = 100
TRIES = 5
# Seconds before the second try. Each further pause is twice as long.
PAUSE = 1.0
# Asked to wait for more seconds than this, a command stops.
LONGEST_WAIT = 120

_PASSING = (408, 429, 500, 502, 503, 504)
_T = TypeVar("_T")


class PassingError(DeepStateError):
    """A fault that may pass. The request may or may not have been carried out."""

    # The seconds that the server asks us to wait.
    retry_after = 0.0


class TooLargeError(DeepStateError):
    """The request was larger than the server, or a proxy before it, allows."""


def patiently(attempt: Callable[[], _T]) -> _T:
    """Try until no passing fault gets in the way. `attempt` must be safe to repeat."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(PassingError),
        stop=tenacity.stop_after_attempt(TRIES),
        wait=_pause,
        reraise=True,
    )(attempt)


def _pause(state: tenacity.RetryCallState) -> float:
    fault = state.outcome.exception() if state.outcome else None
    asked = fault.retry_after if isinstance(fault, PassingError) else 0
    return max(asked, tenacity.wait_exponential(PAUSE)(state))


def _retry_after(reply: httpx.Response) -> float:
    """The header holds seconds or a date."""
    header = reply.headers.get("Retry-After", "").strip()
    if header.isdecimal():
        return float(header)
    date = parsedate_tz(header)
    return mktime_tz(date) - time.time() if date else 0


class _Token(httpx.Auth):
    """A legacy token is sent as it is. A personal one is traded for access that lasts minutes."""

    requires_response_body = True

    def __init__(self, url: str, token: str) -> None:
        self._url, self._token = url, token
        self._personal = token.count(".") == 2
        self.sent = "" if self._personal else token

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        if self.sent:
            request.headers["Authorization"] = (
                "Bearer " if self._personal else "Token "
            ) + self.sent
            if (yield request).status_code != 401 or not self._personal:
                return
        address, body = f"{self._url}/api/token/refresh/", {"refresh": self._token}
        reply = yield httpx.Request("POST", address, json=body, extensions=request.extensions)
        if reply.is_success:
            self.sent = reply.json()["access"]
            request.headers["Authorization"] = f"Bearer {self.sent}"
            yield request

    def censor(self, text: str) -> str:
        return text.replace(self._token, "[token]").replace(self.sent or self._token, "[token]")


class Client:
    def __init__(self, http: httpx.Client, url: str, token: str) -> None:
        self._http, self._token = http, _Token(url, token)
        self._name = f"Label Studio at {url}"

    def send(self, method: str, path: str, *, missing_ok: bool = False, **request: Any) -> Any:
        """Make a request once, and return its JSON; None for no content or an allowed 404."""
        try:
            reply = self._http.request(method, path, auth=self._token, **request)
            if reply.status_code == 204 or (missing_ok and reply.status_code == 404):
                return None
            if not reply.is_success:
                raise self._refusal(reply)
            return reply.json()
        except (httpx.ProxyError, socksio.SOCKSError) as error:
            raise self._passing(f"cannot be reached through the proxy ({error})") from None
        except httpx.RequestError as error:
            raise self._passing(f"cannot be reached ({error or type(error).__name__})") from None
        except DeepStateError:
            raise
        except (ValueError, LookupError, TypeError):
            raise self._stranger() from None

    def pages(self, path: str, key: str, **query: Any) -> Iterator[dict[str, Any]]:
        """Every item of a paged list, which is under `key` in each reply."""
        seen = 0
        for page in itertools.count(1):
            params = {**query, "page": page, "page_size": PAGE_SIZE}
            # Past the last page, the answer is 404.
            reply = patiently(partial(self.send, "GET", path, params=params, missing_ok=page > 1))
            if reply is None:
                return
            if not isinstance(reply, dict) or key not in reply:
                raise self._stranger()
            yield from reply[key]
            seen += len(reply[key])
            total = reply.get("total", reply.get("count"))
            if not reply[key] or (total is not None and seen >= total):
                return

    def _refusal(self, reply: httpx.Response) -> DeepStateError:
        status, path = reply.status_code, reply.request.url.path
        if status in _PASSING:
            fault = self._passing(f"answers with HTTP {status}")
            fault.retry_after = _retry_after(reply)
            if fault.retry_after <= LONGEST_WAIT:
                return fault
            return DeepStateError(
                f"{self._name} answers with HTTP {status}, and asks for a pause of "
                f"{fault.retry_after / 60:,.0f} minutes. Run the command again then."
            )
        if status == 413:
            size = len(reply.request.content) / 1000
            return TooLargeError(
                f"{self._name} refuses a request of {size:,.0f} kB as too large (HTTP 413). Raise "
                "the limit of the proxy in front of it, such as nginx's client_max_body_size."
            )
        if status == 401 and "legacy token" in reply.text:
            return DeepStateError(
                f"{self._name} has legacy tokens switched off, and {TOKEN_VARIABLE} holds one. "
                "Use a personal access token from its Account & Settings page, or allow legacy "
                "tokens under Organization, API Tokens Settings."
            )
        if status in (401, 403) or (status == 400 and path.endswith("/token/refresh/")):
            return DeepStateError(
                f"{self._name} does not accept the token in {TOKEN_VARIABLE}. "
                "Copy a current one from its Account & Settings page."
            )
        content = reply.json()
        detail = content.get("validation_errors") if isinstance(content, dict) else None
        return DeepStateError(
            f"{self._name} refused {reply.request.method} {path} with HTTP {status}: "
            f"{self._token.censor(str(detail or content))[:400]}"
        )

    def _passing(self, fault: str) -> PassingError:
        return PassingError(
            f"{self._name} {self._token.censor(fault)}. Nothing is lost: check "
            "labeling.label_studio.url, any proxy setting, and that Label Studio runs. "
            "Then run the command again."
        )

    def _stranger(self) -> DeepStateError:
        return DeepStateError(
            f"{self._name} does not answer as Label Studio does. Set labeling.label_studio.url "
            "to the address of its first page, with the right one of http and https."
        )


@contextmanager
def connect(url: str) -> Iterator[Client]:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise DeepStateError(
            f"Set the variable {TOKEN_VARIABLE} to a token, and nothing else, from the "
            f"Account & Settings page of Label Studio at {url}."
        )
    # A transport of our own takes no proxy, which has no business with this machine's addresses.
    local = urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")
    transport = httpx.HTTPTransport() if local else None
    try:
        http = httpx.Client(
            base_url=url, timeout=httpx.Timeout(120, connect=10), transport=transport
        )
    except (ValueError, httpx.InvalidURL):
        raise DeepStateError(
            "ALL_PROXY, HTTP_PROXY or HTTPS_PROXY names a proxy that cannot be used. Its address "
            "must start with http://, https://, socks5:// or socks5h://."
        ) from None
    with http:
        yield Client(http, url, token)
