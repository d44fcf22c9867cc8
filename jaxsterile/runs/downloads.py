"""Files from a host that limits the rate of requests."""

import hashlib
from http import HTTPStatus
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from jaxsterile.runs.files import written_whole

_TIMEOUT_S = 10
_BYTES_AT_A_TIME = 2**16
_RETRIES = Retry(
    connect=1,
    read=2,
    other=0,  # A failure of TLS does not pass.
    status=5,
    status_forcelist=(429, 500, 502, 503, 504),
    backoff_factor=2,  # Waits of 0, 4, 8, 16 and 32 s, where the host names none.
    retry_after_max=60,
    raise_on_status=False,
)


class DownloadError(Exception):
    """Why a file did not arrive, in a few words."""


def patient_session() -> requests.Session:
    """A session that keeps its connection open, and waits as long as the host asks it to."""
    session = requests.Session()
    for scheme in ("https://", "http://"):
        session.mount(scheme, HTTPAdapter(max_retries=_RETRIES))
    return session


def download(session: requests.Session, url: str, path: Path, sha256: str) -> None:
    """Fetch a file, which appears only if it has this hash."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with session.get(url, stream=True, timeout=_TIMEOUT_S) as response:
            response.raise_for_status()
            digest = hashlib.sha256()
            with written_whole(path) as draft, draft.open("wb") as file:
                for block in response.iter_content(_BYTES_AT_A_TIME):
                    digest.update(block)
                    file.write(block)
                if digest.hexdigest() != sha256:
                    raise DownloadError("what arrived has the wrong SHA-256")
    except OSError as error:
        raise DownloadError(_cause(error)) from error


def _cause(error: OSError) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            return f"the server answered {status}: it limits the rate of requests, so wait a while"
        return f"the server answered {status}"
    if isinstance(error, requests.exceptions.SSLError):
        return (
            "TLS failed; if your network has certificates of its own, "
            "set REQUESTS_CA_BUNDLE to their file"
        )
    if isinstance(error, requests.exceptions.ProxyError):
        return "no connection through the proxy"
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "no connection"
    if isinstance(error, requests.RequestException):
        return "the server's answer was broken or cut short"
    # Without a `strerror` it is from requests, which found no file of certificates.
    return f"the folder cannot be written: {error.strerror}" if error.strerror else str(error)
