"""A small web service around a saved model. It needs no torch.

    python examples/web_service.py tickets.safetensors
    curl localhost:8000 -d '[{"message": "Where is my parcel?", "channel": "mail"}]'

The body is a JSON list of rows, or of texts, and the answer has each one's five best labels. For
real traffic, give `make_app(path)` to any WSGI server, such as gunicorn.
"""

import json
import sys
from wsgiref.simple_server import make_server

from skautkc import predict_top_k
from skautkc.persistence import load_model

MAX_BYTES = 2**20


def make_app(path):
    model = load_model(path)

    def rank(request):
        size = int(request.get("CONTENT_LENGTH") or 0)
        if not 0 < size <= MAX_BYTES:
            raise ValueError(f"Send a JSON list of rows, of at most {MAX_BYTES} bytes.")
        rows = json.loads(request["wsgi.input"].read(size))
        labels, chances = predict_top_k(model, rows, k=5, response_method="predict_proba")
        pairs = zip(labels.tolist(), chances.tolist(), strict=True)
        return [{"labels": names, "probabilities": values} for names, values in pairs]

    def app(request, start_response):
        try:
            status, answer = "200 OK", rank(request)
        except (TypeError, ValueError) as error:
            status, answer = "400 Bad Request", {"error": str(error)}
        start_response(status, [("Content-Type", "application/json")])
        return [json.dumps(answer).encode()]

    return app


if __name__ == "__main__":
    port = int(sys.argv[2]) if len(sys.argv) > 2 else 8000
    with make_server("127.0.0.1", port, make_app(sys.argv[1])) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
