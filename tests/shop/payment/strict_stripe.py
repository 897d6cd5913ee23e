"""What Stripe does and its stand-in does not, put around that stand-in."""

import secrets
from urllib.parse import parse_qsl

import httpx

OPEN = ("needs_response", "under_review")
CLOSED = ("won", "lost", "warning_closed", "prevented")


class StrictStripe:
    """A payment method without a customer serves once, and any payment can be disputed later."""

    def __init__(self, stand_in):
        self._stand_in = stand_in
        self.disputes = {}
        self.refund_status = None  # of every refund, where the stand-in's always succeed
        self._used_for = {}  # payment method: payment

    def request(self, method, path, body, headers):
        url, form = httpx.URL(path), dict(parse_qsl(body.decode()))
        if url.path.endswith("/confirm") and self._is_spent(form, url.path.split("/")[3]):
            return _refusal("This PaymentMethod was used without a Customer, and is spent.")
        if (method, url.path) == ("POST", "/v1/refunds") and self._is_charged_back(form):
            return _refusal("This charge has been charged back.", "charge_disputed")
        if url.path == "/v1/disputes" and (found := self._disputes(url.params["payment_intent"])):
            return httpx.Response(200, json={"object": "list", "data": found, "has_more": False})
        answer = self._stand_in.request(method, path, content=body, headers=headers)
        replayed = {"Idempotent-Replayed": answer.headers.get("Idempotent-Replayed", "false")}
        document = answer.json(object_hook=self._amend)
        return httpx.Response(answer.status_code, json=document, headers=replayed)

    def dispute(self, intent_id, status, amount, id):
        """`amount` is in Stripe's units, and by default as before, or else the whole charge."""
        intent, before = self._intent(intent_id), self.disputes.get(id)
        amount = amount or (before or intent)["amount"]
        moves = [-amount, amount] if status == "won" else [-amount] * (status in (*OPEN, "lost"))
        self.disputes[id] = dispute = {
            "id": id,
            "object": "dispute",
            "amount": amount,
            "currency": intent["currency"],
            "charge": intent["latest_charge"],
            "payment_intent": intent_id,
            "status": status,
            "balance_transactions": [{"amount": n, "currency": intent["currency"]} for n in moves],
        }
        change = "closed" if status in CLOSED else "updated" if before else "created"
        event = {"id": f"evt_{secrets.token_hex(8)}", "type": f"charge.dispute.{change}"}
        return event | {"livemode": False, "data": {"object": dispute}}

    def _amend(self, thing):
        if thing.get("object") == "charge" and self._disputes(thing["payment_intent"]):
            thing["disputed"] = True
        if thing.get("object") == "refund" and self.refund_status:
            thing["status"] = self.refund_status
        return thing

    def _is_spent(self, form, intent_id):
        first = self._used_for.setdefault(form["payment_method"], intent_id)
        return first != intent_id and not self._intent(intent_id)["customer"]

    def _is_charged_back(self, form):
        disputes = self._disputes(form["payment_intent"])
        if lost := sum(each["amount"] for each in disputes if each["status"] == "lost"):
            charge = self._intent(form["payment_intent"], expand=True)["latest_charge"]
            if int(form["amount"]) > charge["amount"] - charge["amount_refunded"] - lost:
                return True
        return any(each["status"] in OPEN for each in disputes)

    def _disputes(self, intent_id):
        return [each for each in self.disputes.values() if each["payment_intent"] == intent_id]

    def _intent(self, intent_id, expand=False):
        params = {"expand[]": "latest_charge"} if expand else {}
        return self._stand_in.get(f"/v1/payment_intents/{intent_id}", params=params).json()


def _refusal(message, code=None):
    error = {"type": "invalid_request_error", "message": message, "code": code}
    return httpx.Response(400, json={"error": error})
