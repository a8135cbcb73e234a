"""An S3 server that counts its requests, and fails those that a test chooses."""

import logging
import threading
from collections import Counter
from contextlib import contextmanager

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

KINDS = ("LIST", "HEAD", "GET", "PUT", "COPY", "DELETE")
REGION, KEY = "us-east-1", "dummy"


def kind_of(request):
    method, query = request["REQUEST_METHOD"], request["QUERY_STRING"]
    if method == "GET":
        return "GET" if request["PATH_INFO"].strip("/").count("/") else "LIST"
    if method == "POST":
        return "DELETE" if "delete" in query else "PUT"
    return "COPY" if "HTTP_X_AMZ_COPY_SOURCE" in request else method


class Server:
    def __init__(self, address):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.requests, self.refused = Counter(), 0
        self._moto, self._lock = DomainDispatcherApplication(lambda _: create_backend_app("s3")), threading.Lock()
        self._fails = lambda kind: False
        self._server = make_server(address, 0, self._answer, threaded=True)
        self.endpoint = f"http://{address}:{self._server.port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.client = boto3.client(
            "s3", endpoint_url=self.endpoint, region_name=REGION, aws_access_key_id=KEY, aws_secret_access_key=KEY
        )

    def stop(self):
        self._server.shutdown()

    def _answer(self, request, respond):
        with self._lock:  # moto is not safe for threads
            kind = kind_of(request)
            self.requests[kind] += 1
            if not self._fails(kind):
                return list(self._moto(request, respond))
            self.refused += 1
        respond("500 Internal Server Error", [("Content-Type", "application/xml")])
        return [b"<Error><Code>InternalError</Code></Error>"]

    @contextmanager
    def counting(self):
        self.requests = counted = Counter()
        yield counted
        self.requests = Counter()

    @contextmanager
    def failing(self, kinds, after, times=None):
        """Once `after` requests of these kinds have been served, the next `times` fail, or all that follow."""
        self.refused = 0
        with self.counting() as made:
            self._fails = lambda kind: (
                kind in kinds and sum(made[each] for each in kinds) > after and (times is None or self.refused < times)
            )
            try:
                yield
            finally:
                self._fails = lambda kind: False

    @property
    def settings(self):
        """For Hadoop. The SDK is given all that it would otherwise ask another address for."""
        settings = {
            "endpoint": self.endpoint,
            "endpoint.region": REGION,
            "path.style.access": "true",
            "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
            "access.key": KEY,
            "secret.key": KEY,
            # This connector is older than Spark's Hadoop, whose defaults for these have units that it can't read.
            "threads.keepalivetime": "60",
            "connection.establish.timeout": "30000",
            "connection.timeout": "200000",
            "multipart.purge.age": "86400",
            # So that a failure reaches adspark at once
            "attempts.maximum": "0",
            "retry.limit": "0",
            "retry.throttle.limit": "0",
        }
        return {f"fs.s3a.{key}": value for key, value in settings.items()}

    def read(self, bucket, prefix=""):
        """Every file below a prefix, by its path from there."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        keys = [each["Key"] for page in pages for each in page.get("Contents", []) if not each["Key"].endswith("/")]
        return {key.removeprefix(prefix): self.client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}

    def write(self, bucket, prefix, files):
        for name, data in files.items():
            self.client.put_object(Bucket=bucket, Key=prefix + name, Body=data)


def files_in(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and not file.name.startswith("."))
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}
