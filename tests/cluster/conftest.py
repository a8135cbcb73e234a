import uuid

import pytest

from tests.helpers import write_files


class Bucket:
    def __init__(self, server):
        self.server, self.name = server, uuid.uuid4().hex
        self.uri = f"s3a://{self.name}"
        server.client.create_bucket(Bucket=self.name)

    def read(self, folder):
        return self.server.read(self.name, f"{folder}/")

    def write(self, folder, files):
        self.server.write(self.name, f"{folder}/", files)

    def download(self, folder, target):
        write_files(target, self.read(folder))
        return target


@pytest.fixture
def bucket(server):
    return Bucket(server)
