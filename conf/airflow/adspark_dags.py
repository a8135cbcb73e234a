"""Two nightly Airflow 3 DAGs: conversion rates, and placement. Copy this file to your DAGs folder.

Settings are Airflow Variables, read when a task runs:

    adspark_home              the folder that holds jobs/, on the machine that runs spark-submit
    adspark_output            a URI for the results, the store and the two registries
    adspark_config            the conversion config's URI
    adspark_placement_config  the placement config's URI

The master and the deploy mode come from the `spark_default` connection.
"""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowException, AirflowFailException
from airflow.timetables.trigger import CronTriggerTimetable


def on_cluster(home: str) -> dict[str, Any]:
    """What jobs/submit gives to spark-submit. A `properties_file` would replace the site's own settings."""
    lines = Path(home, "conf/spark-cluster.conf").read_text().splitlines()
    return {
        "py_files": f"{home}/dist/adspark.zip",
        "archives": f"{home}/dist/environment.tar.gz#environment",
        "conf": dict(line.strip().split(None, 1) for line in lines if line.startswith("spark.")),
    }


# Options for every task. On a cluster, run `make dist` and put here: on_cluster("/opt/adspark")
SUBMIT: dict[str, Any] = {}

# The midnight before the run, which leaves the logs a few hours to land. A manual run may have no logical date.
AS_OF = "{{ (dag_run.logical_date or dag_run.run_after).strftime('%Y-%m-%d') }}"
OUTPUT = "{{ var.value.adspark_output }}"


class AdsparkOperator(SparkSubmitOperator):
    """Exit status 2 (bad input) and 3 (a quality check said no) would only recur, so they are not retried."""

    def execute(self, context: Any) -> None:
        try:
            super().execute(context)
        except AirflowException as error:
            if re.search(r"(Error|spark exit) code is: [23]\b", str(error)):
                raise AirflowFailException(str(error)) from None
            raise


def job(name: str, *arguments: str, **options: Any) -> AdsparkOperator:
    return AdsparkOperator(
        task_id=name,
        name=f"adspark {name}",
        application=f"{{{{ var.value.adspark_home }}}}/jobs/{name}.py",
        application_args=list(arguments),
        durable=False,
        **SUBMIT | options,
    )


def nightly(dag_id: str) -> DAG:
    return DAG(
        dag_id,
        schedule=CronTriggerTimetable("0 3 * * *", timezone="UTC"),
        start_date=datetime(2020, 1, 1, tzinfo=UTC),
        catchup=False,
        max_active_runs=1,
        default_args={"retries": 2, "retry_delay": timedelta(minutes=10)},
        tags={"adspark"},
    )


with nightly("adspark_conversion"):
    config, as_of = ("--config", "{{ var.value.adspark_config }}"), ("--as-of", AS_OF)
    store = ("--store", f"{OUTPUT}/conversion-store")  # unless the config names its own
    results = ("--registry", f"{OUTPUT}/conversion-registry", "--out", f"{OUTPUT}/conversion/{AS_OF}")
    job("ingest", *config, *as_of, *store) >> job("nightly", *config, *as_of, *store, *results)

with nightly("adspark_placement"):
    config, as_of = ("--config", "{{ var.value.adspark_placement_config }}"), ("--as-of", AS_OF)
    run, registry = f"{OUTPUT}/placement/{AS_OF}", f"{OUTPUT}/placement-registry"
    (
        job("placement_train", *config, *as_of, "--registry", registry, "--out", f"{run}/untuned-model")
        >> job("placement_tune", *config, *as_of, "--model", f"{run}/untuned-model", "--out", f"{run}/model")
        >> job("placement_evaluate", *config, *as_of, "--model", f"{run}/model", "--out", f"{run}/evaluation")
        >> job("publish", *config, "--model", f"{run}/model", "--registry", registry, "--if-newer")
    )
