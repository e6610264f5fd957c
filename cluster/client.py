"""Ray's Jobs API, over HTTP.

Ray's own client lets RAY_ADDRESS override the address that it is given, waits for ever on a silent host, and can hold
only one token in a process.
"""

import hashlib
import http.client
import io
import json
import urllib.error
import urllib.request
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from cluster.access import TOKEN_REMEDY, Access
from cluster.job import Job
from cluster.messages import JobError

_GREETING_SECONDS, _ANSWER_SECONDS = 10, 60
_GATEWAY_FAILURES = (502, 503, 504)


class Unreachable(JobError):
    """No answer came, though one may later."""


class NotFound(JobError):
    """The cluster does not have what was asked for."""


class Client:
    """Making one proves the address and the token."""

    def __init__(self, access: Access) -> None:
        self.access = access
        self.headers = {"Authorization": f"Bearer {access.token}"} if access.token else {}
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # no proxy is shown the token
        try:
            self.ray_version: str = json.loads(self._ask("GET", "version", timeout=_GREETING_SECONDS))["ray_version"]
        except NotFound, ValueError, KeyError, TypeError:
            raise JobError(f"{access.url} is not a Ray dashboard. Its port is usually 8265.") from None

    def upload(self, archive: bytes, owner: str = "") -> str:
        """The URI by which a job names that zip file. A cluster that has it already is not sent it again.

        Jobs that name one URI share one unpacked folder, so a folder that will be written needs an `owner`.
        """
        name = f"_ray_pkg_{hashlib.sha256(archive + owner.encode()).hexdigest()[:32]}.zip"
        try:
            self._ask("GET", f"packages/gcs/{name}")
        except NotFound:
            self._ask("PUT", f"packages/gcs/{name}", archive)
        return f"gcs://{name}"

    def start(self, job_id: str, command: str, environment: Mapping[str, Any], labels: Mapping[str, str]) -> None:
        request = {"submission_id": job_id, "entrypoint": command, "runtime_env": environment, "metadata": labels}
        self._ask("POST", "jobs/", json.dumps(request).encode())

    def job(self, job_id: str) -> Job:
        return self._described(self._details(job_id))

    def labelled_jobs(self) -> list[tuple[Job, Mapping[str, str]]]:
        """The oldest first. Drivers that were not submitted are left out, since they have no log and cannot stop."""
        found = [own for own in json.loads(self._ask("GET", "jobs/")) if own.get("submission_id")]
        found.sort(key=lambda own: own["start_time"] or 0)
        return [(self._described(own), own.get("metadata") or {}) for own in found]

    def stop(self, job_id: str) -> None:
        self._ask("POST", f"jobs/{quote(job_id, safe='')}/stop")

    def log(self, job_id: str) -> str:
        """All of it so far. It is read as a file, because the Jobs API fails on any byte that is not UTF-8."""
        if not (node := self._details(job_id).get("driver_node_id")):  # it has not started
            return ""
        query = urlencode({"node_id": node, "filename": f"job-driver-{job_id}.log", "lines": -1})
        content = self._ask("GET", f"v0/logs/file?{query}")
        return io.TextIOWrapper(io.BytesIO(content), "utf-8", "replace").read()  # with line ends as in the stream

    def living_nodes(self) -> list[str]:
        nodes = json.loads(self._ask("GET", "v0/nodes?limit=10000"))["data"]["result"]["result"]
        return sorted(node["node_id"] for node in nodes if node["state"] == "ALIVE")

    def _details(self, job_id: str) -> dict[str, Any]:
        try:
            details = json.loads(self._ask("GET", f"jobs/{quote(job_id, safe='')}"))
        except NotFound as error:
            if "does not exist" not in str(error):  # then a proxy answered, and the job may still run
                raise self._unreachable("HTTP status 404") from None
            details = None
        if not (isinstance(details, dict) and details.get("submission_id")):
            raise NotFound(f"{self.access.url} has no job {job_id!r}. `branchwise jobs` lists those that it has.")
        return details

    def _described(self, details: dict[str, Any]) -> Job:
        texts = {name: self.access.conceal(details.get(name) or "") for name in ("entrypoint", "message")}
        return Job.described_by(details | texts)

    def _ask(self, method: str, path: str, body: bytes = b"", timeout: float = _ANSWER_SECONDS) -> bytes:
        # From a file, the body goes in blocks, and the time limit is for each.
        content, headers = (io.BytesIO(body), {"Content-Length": str(len(body))}) if body else (None, {})
        request = urllib.request.Request(f"{self.access.url}/api/{path}", content, headers, method=method)
        for header in self.headers.items():
            request.add_unredirected_header(*header)
        try:
            with self._opener.open(request, timeout=timeout) as response:
                return bytes(response.read())
        except urllib.error.HTTPError as error:
            raise self._refusal(error.code, error.read().decode(errors="replace")) from None
        except http.client.HTTPException:
            raise self._unreachable("what answers does not speak HTTP, or broke off") from None
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "reason", error)
            raise self._unreachable(getattr(cause, "strerror", None) or str(cause)) from None

    def _unreachable(self, cause: str) -> Unreachable:
        return Unreachable(
            f"cannot reach {self.access.url}: {cause}. Check that the head runs, with its dashboard (usually on port"
            " 8265). If that listens on loopback, open a tunnel: ssh -L 8265:localhost:8265 HEAD"
        )

    def _refusal(self, status: int, text: str) -> JobError:
        url = self.access.url
        if status == 401 and self.access.token:
            return JobError(f"{url} takes no token, as its authentication is off. Set RAY_AUTH_MODE=disabled here too.")
        if status == 401:
            return JobError(f"{url} needs a token, and none was sent. {TOKEN_REMEDY}")
        if status == 403:
            return JobError(f"{url} refused the token. {TOKEN_REMEDY}")
        if status == 413:
            return JobError(f"a proxy before {url} refused the upload for its size. Raise its limit, or use --exclude.")
        if status in _GATEWAY_FAILURES:
            return self._unreachable(f"HTTP status {status}")
        cause = self.access.conceal(text).strip().rpartition("\n")[2][:300]
        return (NotFound if status == 404 else JobError)(f"{url} answered with HTTP status {status}: {cause}")
