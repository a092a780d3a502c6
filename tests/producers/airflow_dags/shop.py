"""A DAG for the real Airflow. Of what is PLANTED, only its owner and description may leave."""

import os

from airflow.providers.common.compat.openlineage.facet import Dataset
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG


def fail():
    raise ValueError("PLANTED_SOURCE_LINE " + os.environ["PLANTED"])


with DAG("shop", default_args={"owner": "PLANTED_OWNER"}, description="PLANTED_DESCRIPTION"):
    export = BashOperator(
        task_id="export",
        bash_command="echo PLANTED_COMMAND",
        env={"TOKEN": "PLANTED_TASK_VARIABLE"},
        inlets=[Dataset("acl://prod", "shop.main.customers")],
        outlets=[Dataset("s3://lake", "customers.csv")],
    )
    export >> PythonOperator(task_id="fail", python_callable=fail)
