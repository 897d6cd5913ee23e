import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@contextmanager
def collecting():
    """An OTLP/HTTP server. `spans` holds (service, span) pairs, and `status` is its answer."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.team = self.headers["x-team"]
            if server.status == 200:
                server.spans += [
                    (batch.resource.attributes[0].value.string_value, span)
                    for batch in ExportTraceServiceRequest.FromString(body).resource_spans
                    for scope in batch.scope_spans
                    for span in scope.spans
                ]
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans, server.status = [], 200
        server.url = f"http://127.0.0.1:{server.server_port}/v1/traces"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()
