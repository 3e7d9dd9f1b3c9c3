"""A real Prometheus with the chart's alert rules, and the queries that the chart ships."""

import json

import httpx
import yaml

from sidelane_cli.local.ports import LOOPBACK, find_free_port
from sidelane_cli.local.processes import ChildProcess, wait_until_ready
from sidelane_cli.local.services import is_responding
from tests.harness.deploy_tools import CHART, install_binary

ALERTS = CHART / "files/alerts.yaml"


class Prometheus:
    def __init__(self, group, directory, targets):
        address, config = f"{LOOPBACK}:{find_free_port()}", directory / "prometheus.yaml"
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(ALERTS)],
            "scrape_configs": [{"job_name": "sidelane", "static_configs": [{"targets": targets}]}],
        }
        config.write_text(json.dumps(settings))
        command = [install_binary("prometheus"), f"--config.file={config}"]
        command += f"--web.listen-address={address}", f"--storage.tsdb.path={directory / 'series'}"
        child = ChildProcess(group, "prometheus", command, {}, directory / "prometheus.log")
        child.start()
        self._url = f"http://{address}"
        wait_until_ready("Prometheus", lambda: is_responding(f"{self._url}/-/ready"), [child])

    def fetch_api_data(self, path, **params):
        url = f"{self._url}/api/v1/{path}"
        response = httpx.get(url, params=params, verify=False, trust_env=False)
        assert response.status_code == 200, f"{params}: {response.text}"
        return response.json()["data"]

    def query_series(self, expression):
        """Return the series of `expression` whose value is not NaN."""
        all_series = self.fetch_api_data("query", query=expression)["result"]
        return [series for series in all_series if series["value"][1] != "NaN"]


def iter_dashboard_queries():
    """Yield each dashboard query with its legend format."""
    for panel in json.loads((CHART / "files/dashboard.json").read_text())["panels"]:
        for target in panel.get("targets", ()):
            query = target["expr"].replace("$job", "sidelane").replace("$__rate_interval", "5m")
            yield query, target["legendFormat"]


def load_alert_rules():
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    return {rule["alert"]: rule for rule in group["rules"]}
