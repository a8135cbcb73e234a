"""Runs the DAGs in real Airflow, which `make test-all` installs."""

import json
import subprocess

from tests.helpers import ROOT

RUN = """
import json, sys
from datetime import datetime, timedelta
from airflow.dag_processing.dagbag import DagBag

dag_id, runs = sys.argv[1], json.loads(sys.argv[2])
for dates in runs:
    dag = DagBag().dags[dag_id]
    for task in dag.tasks:
        task.retry_delay = timedelta(0)
    dates = {name: date and datetime.fromisoformat(date) for name, date in dates.items()}
    run = dag.test(**dates)
    print("\\nTRIES", json.dumps({t.task_id: [t.state, t.try_number] for t in run.get_task_instances()}))
"""


def airflow_in(folder, dags, master, variables, environment):
    """A function that runs a DAG for each of some dates, and returns each run's tasks with their states and tries."""
    programs = ROOT / ".venv/airflow/bin"
    environment = environment | {
        "AIRFLOW_HOME": str(folder / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(dags),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW_CONN_SPARK_DEFAULT": json.dumps({"conn_type": "spark", "host": master}),
        **{f"AIRFLOW_VAR_ADSPARK_{name}": str(value) for name, value in (variables | {"HOME": ROOT}).items()},
    }

    def call(*command):
        done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
        with (folder / "airflow.log").open("a") as log:
            log.write(done.stdout + done.stderr)
        assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
        return done.stdout

    def run(dag_id, *runs):
        printed = call(programs / "python", "-c", RUN, dag_id, json.dumps(runs))
        return [json.loads(line.partition("TRIES")[2]) for line in printed.splitlines() if line.startswith("TRIES")]

    call(programs / "airflow", "db", "migrate")
    return run
