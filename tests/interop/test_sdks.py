"""The openai, anthropic and stripe SDKs, with only their base URL and key changed."""

import email
import json
import random
import subprocess
import sys
import threading
import zlib
from pathlib import Path
from urllib.parse import parse_qsl

import anthropic
import openai
import pytest
import stripe

from tests.interop import mock

stripe.enable_telemetry = False
NO_TELEMETRY = ("ANTHROPIC_OPEN_TELEMETRY", "false")

OPERATIONS = """
[operations.chat]
service = "openai"
request = "POST /v1/chat/completions"
passthrough = true
params.model = { enum = ["small"] }

[operations.transcribe]
service = "openai"
request = "POST /v1/audio/transcriptions"
passthrough = true
encoding = "multipart"
params.model = { enum = ["small"] }

[operations.messages]
service = "anthropic"
request = "POST /v1/messages"
passthrough = true
params.model = { enum = ["small"] }
params.max_tokens = { type = "integer", maximum = 100 }
forward_headers = ["anthropic-beta"]

[operations.refund]
service = "stripe"
request = "POST /v1/refunds"
passthrough = true
encoding = "form"
params.amount = { type = "integer", maximum = 5000 }
body = { metadata = { by = "agent" } }

[operations.list_refunds]
service = "stripe"
request = "GET /v1/refunds"
passthrough = true
forward_query = ["expand", "starting_after"]
"""

HELLO = [{"role": "user", "content": "Hello"}]
PIECES = ["Your", "key is", mock.KEY, "ünd so on"]


@pytest.fixture
def manifest(api, certificates):
    headers = {"openai": "Authorization", "anthropic": "x-api-key", "stripe": "Authorization"}
    services = (mock.service(name, api.url, certificates, key) for name, key in headers.items())
    return "".join(services) + OPERATIONS


@pytest.fixture
def proxy(installation, manifest, token):
    installation.manifest(manifest)
    with installation.serve():
        yield f"{installation.url}/proxy"


@pytest.fixture
def openai_client(proxy, token):
    with openai.OpenAI(base_url=f"{proxy}/openai/v1", api_key=token, max_retries=0) as client:
        yield client


@pytest.fixture
def anthropic_client(proxy, token, monkeypatch):
    monkeypatch.setenv(*NO_TELEMETRY)
    with anthropic.Anthropic(base_url=f"{proxy}/anthropic", api_key=token) as client:
        yield client


@pytest.fixture
def stripe_client(proxy, token):
    return stripe.StripeClient(token, base_addresses={"api": f"{proxy}/stripe"}).v1


def openai_events(pieces):
    for piece in pieces:
        yield f"data: {json.dumps({'choices': [{'index': 0, 'delta': {'content': piece}}]})}\n\n"
    yield "data: [DONE]\n\n"


def anthropic_events(pieces):
    def event(kind, **fields):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"

    usage = {"input_tokens": 1, "output_tokens": 1}
    yield event("message_start", message={"role": "assistant", "content": [], "usage": usage})
    yield event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    for piece in pieces:
        yield event("content_block_delta", index=0, delta={"type": "text_delta", "text": piece})
    yield event("content_block_stop", index=0)
    yield event("message_stop")


def gzipped(chunks):
    gzip = zlib.compressobj(wbits=31)
    for chunk in chunks:
        yield gzip.compress(chunk) + gzip.flush(zlib.Z_SYNC_FLUSH)
    yield gzip.flush()


@pytest.mark.parametrize("way, encoding", [("base URL", "gzip"), ("run", "identity")])
@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_each_event_arrives_before_the_next_is_sent(
    sdk, way, encoding, installation, manifest, token, api
):
    printed = threading.Semaphore(0)

    def pieces():
        for piece in PIECES:
            yield piece
            assert printed.acquire(timeout=mock.PATIENCE), "an event was held back"

    def answer(request):
        events = {"openai": openai_events, "anthropic": anthropic_events}[sdk](pieces())
        chunks = (event.encode() for event in events)
        headers = {"Content-Type": "text/event-stream", "Content-Encoding": encoding}
        request.stream(headers, gzipped(chunks) if encoding == "gzip" else chunks)

    api.answer = answer
    installation.manifest(manifest, has_port=way != "run")
    command = [sys.executable, "-X", "utf8", Path(__file__).parent / "agents/chat.py", sdk]
    if way == "run":
        command, env = (
            [installation.program, "run", "--no-sandbox", "--", *command],
            installation.agent_env(token),
        )
    else:
        url = f"{installation.url}/proxy/{sdk}" + ("/v1" if sdk == "openai" else "")
        env = {f"{sdk.upper()}_BASE_URL": url, f"{sdk.upper()}_API_KEY": token}
    env.update([NO_TELEMETRY])

    with (
        installation.serve(),
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE, encoding="utf-8") as agent,
    ):
        for piece in PIECES:
            assert agent.stdout.readline() == piece.replace(mock.KEY, mock.STARS) + "\n"
            printed.release()
        assert agent.wait() == 0

    [sent] = api.received
    assert mock.KEY in sent.headers["Authorization" if sdk == "openai" else "x-api-key"]
    assert "eag_" not in str(sent.headers)
    assert json.loads(sent.body)["messages"] == HELLO


def test_openai_uploads_a_file_and_its_other_fields_are_checked(openai_client, api):
    sound = random.Random(1).randbytes(3 << 20)
    api.answer = lambda request: request.reply_json({"text": "Hello"})
    transcribe = openai_client.audio.transcriptions.create
    assert transcribe(model="small", file=("größe 1.wav", sound), language="de").text == "Hello"
    with pytest.raises(openai.BadRequestError, match="model.*small"):
        transcribe(model="large", file=("a.wav", sound))

    [sent] = api.received
    head = f"Content-Type: {sent.headers['Content-Type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + sent.body).get_payload()
    assert [part.get_payload(decode=True) for part in parts] == [b"small", b"de", sound]


def test_openai_raises_our_refusal_and_the_apis_own_error(openai_client, api):
    with pytest.raises(openai.BadRequestError, match="model.*small"):
        openai_client.chat.completions.create(model="large", messages=HELLO)
    with pytest.raises(openai.PermissionDeniedError, match="none of your passthrough"):
        openai_client.models.list()
    with pytest.raises(openai.AuthenticationError, match="(?i)token|bearer"):
        openai_client.with_options(api_key="eag_00").models.list()
    assert api.received == []

    error = json.dumps({"error": {"message": f"Slow down, {mock.KEY}", "code": "rate"}}).encode()
    api.answer = lambda request: request.reply(429, {"Retry-After": "7"}, error)
    with pytest.raises(openai.RateLimitError) as raised:
        openai_client.chat.completions.create(model="small", messages=HELLO)
    assert raised.value.body == {"message": f"Slow down, {mock.STARS}", "code": "rate"}
    assert raised.value.response.headers["Retry-After"] == "7"
    assert "enigmagent-error" not in raised.value.response.headers


def test_anthropic_sends_a_beta_call_and_raises_our_refusal(anthropic_client, api):
    api.answer = lambda request: request.reply_json({"content": [{"type": "text", "text": "Hi"}]})
    call = {"model": "small", "messages": HELLO}
    message = anthropic_client.beta.messages.create(**call, max_tokens=100, betas=["new"])
    assert message.content[0].text == "Hi"
    with pytest.raises(anthropic.BadRequestError, match="max_tokens.*100"):
        anthropic_client.messages.create(**call, max_tokens=101)
    with pytest.raises(anthropic.PermissionDeniedError, match="none of your passthrough"):
        anthropic_client.models.list()

    [sent] = api.received
    assert (sent.line, sent.headers["anthropic-beta"]) == ("POST /v1/messages", "new")
    assert sent.headers["anthropic-version"]


def test_stripe_refunds_with_our_metadata_and_on_no_other_account(stripe_client, api):
    api.answer = lambda request: request.reply_json({"object": "refund", "id": "re_1"})
    refund = {"amount": 5000, "metadata": {"order": "7 & 8"}, "expand": ["charge"]}
    with pytest.raises(stripe.InvalidRequestError, match="stripe-account.*forward_headers"):
        stripe_client.refunds.create(refund, {"stripe_account": "acct_other"})
    assert stripe_client.refunds.create(refund, {"idempotency_key": "once"}).id == "re_1"

    [sent] = api.received
    assert dict(parse_qsl(sent.body.decode())) == {
        "amount": "5000",
        "metadata[by]": "agent",
        "metadata[order]": "7 & 8",
        "expand[0]": "charge",
    }
    assert sent.headers["Authorization"] == f"Bearer {mock.KEY}"
    assert (sent.headers["Idempotency-Key"], sent.headers["Stripe-Account"]) == ("once", None)
    assert sent.headers["Stripe-Version"] == stripe.api_version


def test_stripe_pages_through_a_list(stripe_client, api):
    def answer(request):
        page = {"object": "list", "url": "/v1/refunds", "has_more": len(api.received) < 2}
        request.reply_json(
            {**page, "data": [{"object": "refund", "id": f"re_{len(api.received)}"}]}
        )

    api.answer = answer
    refunds = stripe_client.refunds.list({"expand": ["data.charge"]}).auto_paging_iter()
    assert [refund.id for refund in refunds] == ["re_1", "re_2"]
    assert "starting_after=re_1" in api.received[1].line


def test_stripe_raises_our_refusal(stripe_client, api):
    with pytest.raises(stripe.InvalidRequestError, match="amount.*5000"):
        stripe_client.refunds.create({"amount": 5001})
    with pytest.raises(stripe.PermissionError, match="none of your passthrough operations"):
        stripe_client.customers.list()
    assert api.received == []
