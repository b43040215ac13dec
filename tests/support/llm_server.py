"""A stand-in for the OpenAI API on loopback. Its texts and vectors are synthetic."""

import hashlib
import json
import re
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

OWN_WIDTH = 24


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def data_of(body):
    return json.loads(body["messages"][1]["content"])


def is_persona(body):
    return "messages" in body and "history" in data_of(body)


def vector_for(text, width=OWN_WIDTH):
    vector = np.random.default_rng(int(digest(text), 16)).normal(size=width).astype("<f4")
    return vector / np.linalg.norm(vector)


def error(status, code, message="No.", headers=None):
    return status, {"error": {"message": message, "type": code, "code": code}}, headers or {}


def completion(content, finish_reason="stop", refusal=None):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    choices = [{"index": 0, "message": message, "finish_reason": finish_reason}]
    return 200, {"choices": choices, "usage": {"prompt_tokens": 500, "completion_tokens": 200}}, {}


def good_texts(body):
    mark = digest(body["messages"][1]["content"])
    return {name: f"Synthetic {name} {mark}." for name in data_of(body)["write"]}


def good_reply(body):
    """Embeddings come in reverse order, as the service is free to send them."""
    if "messages" in body:
        return completion(json.dumps(good_texts(body)))
    texts = body["input"]
    sizes = [len(text.encode()) for text in texts]
    if len(texts) > 2048 or sum(sizes) > 300_000 or max(sizes) > 8192 or min(sizes) == 0:
        return error(400, "invalid_request_error", "The input is past a limit.")
    vectors = [vector_for(text, body.get("dimensions", OWN_WIDTH)) for text in texts]
    data = [{"index": i, "embedding": b64encode(v).decode()} for i, v in enumerate(vectors)]
    return 200, {"data": data[::-1], "usage": {"prompt_tokens": 10 * len(texts)}}, {}


class LLMServer(ThreadingHTTPServer):
    """`script(body)` may give a (status, body, headers) in place of the good reply, or "drop" to
    close the connection or leave a batch's request unanswered. `calls` holds every body."""

    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = lambda body: None
        self.calls, self.headers_seen = [], []
        self.files, self.batches = {}, {}
        # The status that each new batch ends with, then "completed".
        self.endings = []
        self.batch_error = {"code": "token_limit_exceeded", "message": "Too many queued."}
        self.hold_batches = self.drop_batch_creation = False
        self.polled = threading.Event()
        self.uploads = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Killed clients break their pipes."""

    @property
    def persona_calls(self):
        return [body for body in self.calls if is_persona(body)]

    def answer(self, body):
        self.calls.append(body)
        return self.script(body) or good_reply(body)

    def route(self, method, path, content):
        name = path.split("/")[1] if "/" in path else None
        if path in ("chat/completions", "embeddings"):
            return self.answer(json.loads(content))
        if path == "files":
            lines = re.findall(rb'(?m)^\{"custom_id".*\}$', content)
            return 200, {"id": self._keep(map(json.loads, lines)), "created_at": 1}, {}
        if path == "batches" and method == "POST":
            batch = self._run_batch(json.loads(content))
            return "drop" if self.drop_batch_creation else (200, {"id": batch["id"]}, {})
        if path == "batches":
            return 200, {"data": list(self.batches.values())[::-1], "has_more": False}, {}
        if name in self.batches:
            self.polled.set()
            held = {"status": "in_progress"} if self.hold_batches else {}
            return 200, self.batches[name] | held, {}
        if name in self.files and method == "DELETE":
            del self.files[name]
            return 200, {"id": name, "deleted": True}, {}
        if name in self.files:
            lines = [json.dumps(line, ensure_ascii=False) for line in self.files[name]]
            return 200, "\n".join(lines).encode(), {}
        return error(404, "not_found")

    def _keep(self, lines):
        self.uploads += 1
        self.files[f"file-{self.uploads}"] = list(lines)
        return f"file-{self.uploads}"

    def _run_batch(self, order):
        requests = self.files[order["input_file_id"]]
        status = self.endings.pop(0) if self.endings else "completed"
        good, bad = [], []
        for request in reversed(requests if status != "failed" else []):
            assert request["url"] == order["endpoint"]
            reply, line = self.answer(request["body"]), {"custom_id": request["custom_id"]}
            if reply == "drop":
                bad.append(line | {"response": None, "error": {"code": "batch_expired"}})
            else:
                response = {"status_code": reply[0], "body": reply[1]}
                (good if reply[0] == 200 else bad).append(line | {"response": response})
        batch = order | {
            "id": f"batch-{len(self.batches)}",
            "created_at": 1,
            "status": status,
            "size": len(requests),
            "output_file_id": self._keep(good) if good else None,
            "error_file_id": self._keep(bad) if bad else None,
            "errors": {"data": [self.batch_error]} if status == "failed" else None,
        }
        self.batches[batch["id"]] = batch
        return batch


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.headers_seen.append(self.headers)
        reply = self.server.route(self.command, self.path.split("?")[0][len("/v1/") :], content)
        if reply == "drop":
            self.close_connection = True
            return
        status, body, headers = reply
        payload = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        headers = {"Content-Type": "application/json", "Content-Length": len(payload)} | headers
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(payload)

    do_GET = do_DELETE = do_POST

    def log_message(self, *_):
        pass
