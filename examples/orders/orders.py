"""An order as a durable machine, and the payment service that it uses. docs/guides/orders.md runs it.

Usage: python3 orders.py PORT
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


def step(request: Json) -> Json:
    label, order = request["label"], request["state"]
    if request["input"].get("timer") == "cancel":
        return {"label": "Cancelled"}

    event = request["input"]["event"]
    action = event["path"].removeprefix(request["key"])
    if (label, action) == (None, "") and isinstance(event.get("json"), dict):
        order = {"cents": event["json"].get("cents", 0), "pay_within": event["json"].get("pay_within", "30m")}
        timers = {"cancel": order["pay_within"]}
        reply = {"status": 201, "json": order}
        return {"state": order, "label": "Open/AwaitingPayment", "timers": timers, "reply": reply}

    if (label, action) == ("Open/AwaitingPayment", "/pay"):
        charge = {"topic": "charges", "json": {"cents": order["cents"]}, "reply_to": f"shop{request['key']}/charged"}
        return {"label": "Open/Charging", "timers": {"cancel": None}, "publish": [charge]}

    status = dict(event["headers"]).get("nightdesk-reply-status")
    if (label, action) == ("Open/Charging", "/charged") and status:
        if status == "200":
            return {"label": "Open/Paid"}
        return {"label": "Open/AwaitingPayment", "timers": {"cancel": order["pay_within"]}}

    if (label, action) == ("Open/Paid", "/ship"):
        return {"label": "Shipped"}
    return {"reply": {"status": 409, "json": {"error": f"not possible while the order is {label}"}}}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        # /charge stands for a payment provider, which would take `nightdesk-id` as its idempotency key.
        body = json.dumps(step(request) if self.path == "/step" else {"charged": request["cents"]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
