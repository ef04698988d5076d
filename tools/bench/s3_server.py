"""moto's S3 server on two loopback ports, of which the second delays every request. It prints both."""

from __future__ import annotations

import logging
import sys
import threading
import time
from typing import Any

from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server


def serve(delay: float) -> None:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    prompt = create_backend_app("s3")

    def delayed(environ: dict[str, Any], start_response: Any) -> Any:
        time.sleep(delay)
        return prompt(environ, start_response)

    servers = [make_server("127.0.0.1", 0, app, threaded=True) for app in (prompt, delayed)]
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    print(*(server.port for server in servers), flush=True)
    sys.stdin.read()  # until the parent has gone


if __name__ == "__main__":
    serve(float(sys.argv[1]))
