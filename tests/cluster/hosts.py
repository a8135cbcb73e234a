"""A standalone master and two workers, each worker on a host of its own: a network namespace with its own /tmp, a bare
Python, and no sight of this checkout. The caller must be in a namespace with no other network: see the Makefile."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pyspark

from tests.helpers import ROOT, kill_tree

HUB = "10.77.0.1"  # the master, the driver and the S3 server
MASTER = f"spark://{HUB}:7077"
_SPARK, _CONNECTOR = Path(pyspark.__file__).parent, ROOT / ".venv/s3a/jars"

_WORKER = """
set -e
read _  # until this host has been given its network card
ip link set lo up && ip address add {address}/24 dev card && ip link set card up
mount -t tmpfs none /mnt && mkdir /mnt/spark /mnt/jars /mnt/disk
mount --bind {spark} /mnt/spark && mount --bind {connector} /mnt/jars && mount --bind {disk} /mnt/disk
{python} -m venv --without-pip /mnt/python
mount -t tmpfs none {checkout} && mount --bind /mnt/disk /tmp && cd /tmp
exec /mnt/spark/bin/spark-class org.apache.spark.deploy.worker.Worker --cores 1 --memory 4g -d /tmp/work {master}
"""


def _ip(command):
    subprocess.run(["ip", *command.split()], check=True)


def make_network():
    assert not any(card.isup for name, card in psutil.net_if_stats().items() if name != "lo"), "Not isolated."
    for command in ("link add hub type bridge", f"address add {HUB}/24 dev hub", "link set hub up"):
        _ip(command)


def _environment(address):
    kept = ("PATH", "HOME", "JAVA_HOME", "JAVA_TOOL_OPTIONS", "OPENBLAS_NUM_THREADS")
    own = {"SPARK_LOCAL_IP": address, "SPARK_LOCAL_HOSTNAME": address, "SPARK_SCALA_VERSION": "2.13"}
    return {name: os.environ[name] for name in kept if name in os.environ} | own


class Cluster:
    def __init__(self, folder, hadoop_settings):
        self.folder, self.workers, self._started = folder, {}, 0
        # The site's own settings. A job can't reach S3 if its submission discards them.
        site = {f"spark.hadoop.{key}": value for key, value in hadoop_settings.items()}
        site |= {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "4"}
        (folder / "conf").mkdir()
        (folder / "conf/spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in site.items()))
        self.environment = _environment(HUB) | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "SPARK_CONF_DIR": str(folder / "conf"),
            "SPARK_DIST_CLASSPATH": f"{_CONNECTOR}/*",
        }
        master = [_SPARK / "bin/spark-class", "org.apache.spark.deploy.master.Master", "--host", HUB]
        self._master = self._start("master", master, self.environment, "ALIVE")
        self.restore()

    def restore(self):
        """Starts workers until there are two."""
        while len(self.workers) < 2:
            self._started += 1
            name, address = f"worker{self._started}", f"10.77.0.{self._started + 1}"
            (self.folder / name).mkdir()
            places = {"spark": _SPARK, "connector": _CONNECTOR, "disk": self.folder / name, "checkout": ROOT}
            quoted = {key: shlex.quote(str(path)) for key, path in places.items()}
            script = _WORKER.format(address=address, master=MASTER, python=os.path.realpath(sys.executable), **quoted)
            own = {"SPARK_HOME": "/mnt/spark", "SPARK_DIST_CLASSPATH": "/mnt/jars/*"}
            environment = _environment(address) | own | {"PATH": f"/mnt/python/bin:{os.environ['PATH']}"}
            command = ["unshare", "--net", "--mount", "sh", "-c", script]
            self.workers[name] = self._start(name, command, environment, "Successfully registered", is_a_host=True)

    def _start(self, name, command, environment, ready, is_a_host=False):
        log = self.folder / f"{name}.log"
        with log.open("w") as out:
            process = psutil.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=out, stderr=out)
        if is_a_host:
            while os.readlink(f"/proc/{process.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
                time.sleep(0.01)
            _ip(f"link add {name} type veth peer name card netns {process.pid}")
            _ip(f"link set {name} master hub up")
        process.stdin.write(b"\n")
        process.stdin.close()
        deadline = time.monotonic() + 120
        while ready not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        return process

    def kill_a_worker(self):
        kill_tree(self.workers.popitem()[1])

    def stop(self):
        for process in [self._master, *self.workers.values()]:
            kill_tree(process)

    def bytes_moved(self):
        """So far, to the workers and from them."""
        cards = [psutil.net_io_counters(pernic=True)[name] for name in self.workers]
        return sum(card.bytes_sent for card in cards), sum(card.bytes_recv for card in cards)

    def submit(self, application, *arguments, settings=(), options=(), on_line=None, status=0):
        """As the manual says, but with executors small enough for these workers. Returns all that was printed."""
        small = ["spark.executor.cores=1", "spark.executor.memory=2g", "spark.driver.memory=2g", "spark.cores.max=2"]
        small += ["spark.scheduler.minRegisteredResourcesRatio=1"]
        options = [*options, *(word for setting in [*small, *settings] for word in ("--conf", setting))]
        command = [ROOT / "jobs/submit", "--master", MASTER, *options, ROOT / application, *map(str, arguments)]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        lines = []
        with subprocess.Popen(command, env=self.environment, cwd=self.folder, **output) as process:
            for line in process.stdout:
                lines.append(line)
                if on_line:
                    on_line(line)
        (self.folder / "driver.log").write_text("".join(lines))
        assert process.returncode == status, "".join(line for line in lines if " INFO " not in line)[-6000:]
        return "".join(lines)
