"""Metrics and mirrored records, read by their formats' own parsers."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from google.protobuf.json_format import Parse
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from tests.interop.harness import run

MANIFEST = """
[services.collector]
url = "http://127.0.0.1:{port}"
allow_networks = ["127.0.0.1/32"]

[operations.ping]
service = "collector"
request = "POST /ping"

[audit.mirror]
service = "collector"
request = "POST /v1/logs"
format = "otlp"
"""


def test_the_official_parsers_read_our_metrics_and_our_otlp_logs(installation):
    bodies = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        installation.manifest(MANIFEST.format(port=collector.server_port))
        token = installation.cli("agent add bot --allow ping --metrics")
        with installation.serve():
            statuses = [installation.curl(token, name, {})[0] for name in ("ping", "other")]
            url, bearer = f"localhost:{installation.port}/metrics", f"Authorization: Bearer {token}"
            metrics = run(["curl", "-sS", "--noproxy", "*", "-H", bearer, url])
        collector.shutdown()
    assert statuses == [200, 403]

    families = text_string_to_metric_families(metrics)
    samples = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert samples["enigmagent_calls_total", "ping", "2xx"] == 1
    assert samples["enigmagent_refusals_total", "operation_not_allowed"] == 1

    exports = [Parse(body, ExportLogsServiceRequest()) for body in bodies if body]
    records = [r for export in exports for r in export.resource_logs[0].scope_logs[0].log_records]
    lines = installation.cli("audit tail --json").splitlines()
    assert [record.body.string_value for record in records] == lines
    warned = [record.body.string_value for record in records if record.severity_text == "WARN"]
    assert [json.loads(line)["event"] for line in warned] == ["refused"]
