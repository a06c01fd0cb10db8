"""Deliveries signed by the providers' own libraries are accepted and stored, and forged ones are not."""

import base64
import hashlib
import json
import os
import subprocess
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

import pytest
import standardwebhooks
import stripe
import svix
from cloudevents.core.bindings.http import to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hookmill import App
from sendgrid.helpers.eventwebhook import EventWebhook, EventWebhookHeader
from slack_sdk.signature import SignatureVerifier
from twilio.request_validator import RequestValidator

SECRET = "whsec_" + base64.b64encode(b"a secret for these tests").decode()
TEXT = "Olá, € & 🙂 + 100%"
JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def dumps(payload: Any) -> str:
    return json.dumps(payload, ensure_ascii=False, indent=2)


def stored_once(app: App, url: str, body: str, headers: Mapping[str, str]) -> Any:
    """Sends a forgery, then the real delivery and a retry of it, and gives the one event."""
    assert app.server.send(url, body.replace("Ol", "Al").encode(), headers).status == 401
    for _ in range(2):
        assert app.server.send(url, body.encode(), headers).status in (200, 201)
    [event] = app.events()
    return event


def signed_in_node(imports: str, expression: str, body: str) -> str:
    script = f"{imports}; const [secret, body] = process.argv.slice(1); process.stdout.write(await {expression})"
    command = ["node", "--input-type=module", "--eval", script, SECRET, body]
    return subprocess.check_output(command, cwd=os.environ["SDK_NODE_FOLDER"], text=True)


@pytest.mark.parametrize("as_form", [False, True])
def test_github(app: App, as_form: bool) -> None:
    payload = {"action": "created", "comment": {"body": TEXT}, "sender": {"id": 5512}}
    body = urlencode({"payload": dumps(payload)}) if as_form else dumps(payload)
    headers = {
        **(FORM if as_form else JSON),
        "X-GitHub-Event": "issue_comment",
        "X-GitHub-Delivery": "5f0c7a10",
        "X-Hub-Signature-256": signed_in_node(
            "import {sign} from '@octokit/webhooks-methods'", "sign(secret, body)", body
        ),
    }
    event = stored_once(app, app.provider_url("github", SECRET), body, headers)
    assert (event["event"], event["properties"]) == ("issue_comment.created", payload)


def test_shopify(app: App) -> None:
    body = dumps({"id": 2**53 + 3, "note": TEXT})
    headers = {
        **JSON,
        "X-Shopify-Topic": "orders/paid",
        "X-Shopify-Shop-Domain": "lamps.myshopify.com",
        "X-Shopify-Webhook-Id": "b7d3e1c2",
        "X-Shopify-Hmac-Sha256": signed_in_node(
            "import {getHmac} from './node_modules/@shopify/shopify-api/dist/esm/test-helpers/get-hmac.mjs'",
            "getHmac(body, secret)",
            body,
        ),
    }
    event = stored_once(app, app.provider_url("shopify", SECRET), body, headers)
    assert (event["event"], event["entityId"]) == ("orders/paid", str(2**53 + 3))


def test_stripe(app: App) -> None:
    subject = {"object": "charge", "id": "ch_1", "description": TEXT}
    body = dumps({"id": "evt_1", "type": "charge.succeeded", "created": 1749543330, "data": {"object": subject}})
    url = app.provider_url("stripe", SECRET)
    sign = stripe.WebhookSignature.generate_signature_header
    stale = {**JSON, "Stripe-Signature": sign(body, SECRET, int(time.time()) - 3600)}
    assert app.server.send(url, body.encode(), stale).status == 401
    event = stored_once(app, url, body, {**JSON, "Stripe-Signature": sign(body, SECRET)})
    assert event["properties"]["data"]["object"] == subject


def slack_headers(body: str) -> dict[str, str]:
    now = str(int(time.time()))
    signature = SignatureVerifier(SECRET).generate_signature(timestamp=now, body=body)
    return {"X-Slack-Request-Timestamp": now, "X-Slack-Signature": str(signature)}


def test_slack_challenge_and_event(app: App) -> None:
    url = app.provider_url("slack", SECRET)
    body = dumps({"token": "legacy", "type": "url_verification", "challenge": "c-41"})
    reply = app.server.send(url, body.encode(), {**JSON, **slack_headers(body)})
    assert (reply.status, json.loads(reply.body)) == (200, {"challenge": "c-41"})

    inner = {"type": "message", "user": "U1", "text": TEXT}
    body = dumps({"token": "legacy", "type": "event_callback", "event_id": "Ev1", "event": inner})
    properties = stored_once(app, url, body, {**JSON, **slack_headers(body)})["properties"]
    assert (properties["event"], properties["token"]) == (inner, "")


def test_slack_command(app: App) -> None:
    fields = {"token": "legacy", "command": "/say", "text": TEXT, "user_id": "U1"}
    body = urlencode(fields)
    reply = app.server.send(app.provider_url("slack", SECRET), body.encode(), {**FORM, **slack_headers(body)})
    assert (reply.status, reply.body) == (200, b"")
    assert [event["properties"] for event in app.events()] == [{**fields, "token": ""}]


TWILIO_FIELDS = {"MessageSid": "SM1", "SmsStatus": "received", "From": "+15555550123", "Body": f" {TEXT} ", "Zip": ""}


def twilio_signature(url: str, fields: Mapping[str, str]) -> dict[str, str]:
    return {"X-Twilio-Signature": RequestValidator(SECRET).compute_signature(url, fields)}


def test_twilio_form(app: App) -> None:
    url = app.provider_url("twilio", SECRET)
    event = stored_once(app, url, urlencode(TWILIO_FIELDS), {**FORM, **twilio_signature(url, TWILIO_FIELDS)})
    assert (event["event"], event["properties"]) == ("message.received", TWILIO_FIELDS)


def test_twilio_json(app: App) -> None:
    body = dumps(TWILIO_FIELDS)
    url = f"{app.provider_url('twilio', SECRET)}&bodySHA256={hashlib.sha256(body.encode()).hexdigest()}"
    headers = twilio_signature(url, {})
    assert RequestValidator(SECRET).validate(url, body, headers["X-Twilio-Signature"])
    assert stored_once(app, url, body, {**JSON, **headers})["properties"] == TWILIO_FIELDS


def test_twilio_get(app: App) -> None:
    url = f"{app.provider_url('twilio', SECRET)}&{urlencode(TWILIO_FIELDS)}"
    reply = app.server.send(url, b"", twilio_signature(url, {}), "GET")
    assert (reply.status, reply.headers.get_content_type(), reply.body) == (200, "text/xml", b"<Response/>")
    assert [event["properties"] for event in app.events()] == [TWILIO_FIELDS]


@pytest.mark.parametrize(("family", "signer"), [("webhook", standardwebhooks.Webhook), ("svix", svix.Webhook)])
def test_standard_webhooks(app: App, family: str, signer: Any) -> None:
    payload, now = {"type": "note.added", "data": TEXT}, datetime.now(UTC)
    headers = {
        **JSON,
        f"{family}-id": "msg_1",
        f"{family}-timestamp": str(int(now.timestamp())),
        f"{family}-signature": signer(SECRET).sign("msg_1", now, dumps(payload)),
    }
    event = stored_once(app, app.provider_url("standardwebhooks", SECRET), dumps(payload), headers)
    assert (event["entityId"], event["properties"]) == ("msg_1", payload)


def test_standard_webhooks_challenge(app: App) -> None:
    reply = app.server.send(app.provider_url("standardwebhooks", SECRET), b"", {"webhook-challenge": "c-41"})
    expected = standardwebhooks.Webhook(SECRET).endpoint_verification_response("c-41")
    assert (reply.headers["webhook-challenge-response"], app.events()) == (expected, [])


def test_sendgrid(app: App) -> None:
    """SendGrid's library only verifies, so it vouches for a signature that is made here."""
    private_key = ec.generate_private_key(ec.SECP256R1())
    der = private_key.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    public_key, now = base64.b64encode(der).decode(), str(int(time.time()))
    element = {"event": "open", "email": "ines@example.com", "timestamp": 1749543330, "sg_event_id": "e1", "a": TEXT}
    body = dumps([element]) + "\r\n"
    signature = base64.b64encode(private_key.sign((now + body).encode(), ec.ECDSA(hashes.SHA256()))).decode()
    assert EventWebhook(public_key).verify_signature(body, signature, now)
    headers = {**JSON, EventWebhookHeader.SIGNATURE: signature, EventWebhookHeader.TIMESTAMP: now}
    assert stored_once(app, app.provider_url("sendgrid", public_key), body, headers)["properties"] == element


@pytest.mark.parametrize(
    ("content_type", "data", "kept"),
    [
        ("application/json", {"note": TEXT}, {"data": {"note": TEXT}}),
        ("text/plain", TEXT, {"data": TEXT}),
        ("application/octet-stream", b"\x00\xff", {"data_base64": "AP8="}),
    ],
)
def test_cloudevents_modes_agree(app: App, content_type: str, data: Any, kept: dict[str, Any]) -> None:
    url = app.provider_url("cloudevents")
    attributes = {"source": "/shop", "type": "order.paid", "subject": TEXT, "datacontenttype": content_type}
    when = datetime(2025, 6, 10, 8, 15, 30, 250000, UTC)
    for number, encode in enumerate([to_binary_event, to_structured_event]):
        message = encode(CloudEvent({**attributes, "id": str(number), "time": when}, data))
        assert app.server.send(url, message.body, message.headers).status == 201
    first, second = app.events()
    assert (first["targetEntityId"], first["eventTime"]) == (TEXT, "2025-06-10T08:15:30.250Z")
    assert {**first["properties"], "id": ""} == {**second["properties"], "id": ""}
    assert kept.items() <= first["properties"].items()
