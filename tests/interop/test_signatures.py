"""What the daemon signs, verified by botocore, PyJWT, google-auth, hmac and OpenSSL."""

import base64
import hashlib
import hmac
import json
import ssl
import threading
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl

import boto3
import google.auth.jwt
import jwt
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from tests.interop import mock
from tests.interop.harness import Certificates

OPERATIONS = """
[operations.get]
service = "api"
request = "GET /things/{name}/?flag"
params.name = { type = "string", default = "a" }
params.q = { type = "array", items = { type = "string" }, optional = true }
returns = "body"

[operations.post]
service = "api"
request = "POST /{rest*}"
params.rest = { type = "string" }
params.text = { type = "string" }

[operations.invoke]
service = "api"
request = "POST /model/{model}/invoke"
params.model = { type = "string" }
passthrough = true
encoding = "raw"
"""
MINTED = "minted_7a0b2d86355ce1d0"


def install(installation, api, certificates, line):
    head = mock.service("api", api.url, certificates).split("headers =")[0]
    installation.manifest(head + line.replace("URL", api.url) + OPERATIONS)


@pytest.fixture(scope="module")
def rsa_key():
    return rsa.generate_private_key(65537, 2048)


def private_pem(key, form):
    return key.private_bytes(Encoding.PEM, form, NoEncryption()).decode()


def minting(api, answer):
    """Every POST is taken for a request for a token."""
    api.answer = lambda r: r.reply_json(answer) if r.command == "POST" else mock.echo_the_key(r)


def test_sigv4_agrees_with_botocore_outside_s3(installation, api, certificates, token):
    keys = 'access_key_id = "ID", secret_access_key = "{{KEY}}", session_token = "{{SESSION}}"'
    auth = f'auth = {{ type = "aws", {keys}, region = "eu-west-1", service = "bedrock" }}'
    install(installation, api, certificates, auth)
    installation.cli("secret set SESSION --domain 127.0.0.1", "session/token+1=")
    with installation.serve():
        installation.curl(token, "get", {"name": "a b:é/%41", "q": ["z z", "a+b", "é=&", ""]})
        installation.curl(token, "post", {"rest": "x:y/z z", "text": "é"})
        session = boto3.Session(token, "unused", region_name="us-east-1")
        sdk = session.client("bedrock-runtime", endpoint_url=f"{installation.url}/proxy/api")
        sdk.invoke_model(modelId="maker.small-v1:0", body=b'{"prompt": "Hi"}')

    assert len(api.received) == 3 and api.received[2].body == b'{"prompt": "Hi"}'
    signer = SigV4Auth(Credentials("ID", mock.KEY), "bedrock", "eu-west-1")
    for sent in api.received:
        fields = dict(part.split("=") for part in sent.headers["Authorization"][17:].split(", "))
        names = fields["SignedHeaders"].split(";")
        assert {"host", "x-amz-date", "x-amz-security-token"} <= set(names)
        method, target = sent.line.split()
        request = AWSRequest(
            method, api.url + target, {n: sent.headers[n] for n in names}, sent.body
        )
        request.context["timestamp"] = sent.headers["X-Amz-Date"]
        message = signer.string_to_sign(request, signer.canonical_request(request))
        assert fields["Signature"] == signer.signature(message, request)
        assert fields["Credential"] == signer.scope(request)


@pytest.mark.parametrize("for_git", [False, True])
def test_a_github_app_gets_a_narrowed_token(
    installation, api, certificates, token, rsa_key, for_git
):
    app = 'app_id = 17, installation_id = 42, private_key = "{{APP}}", api_url = "URL/api/v3/"'
    narrow = 'repositories = ["widgets"], permissions = { issues = "write" }'
    auth = f'auth = {{ type = "github_app", {app}, {narrow}, git = {json.dumps(for_git)} }}'
    install(installation, api, certificates, auth)
    pem = private_pem(rsa_key, PrivateFormat.TraditionalOpenSSL)
    saved = pem.replace("\n", "\\n" if for_git else "\r\n")
    installation.cli("secret set APP --domain 127.0.0.1", saved)
    end = datetime.now(UTC) + timedelta(hours=1)
    minting(api, {"token": MINTED, "expires_at": end.strftime("%Y-%m-%dT%H:%M:%SZ")})
    with installation.serve():
        seen = [installation.curl(token, "get", {})[1]["data"]["seen"] for _ in range(2)]

    asked, *calls = api.received
    assert asked.line == "POST /api/v3/app/installations/42/access_tokens"
    assert json.loads(asked.body) == {
        "repositories": ["widgets"],
        "permissions": {"issues": "write"},
    }
    bearer = asked.headers["Authorization"].removeprefix("Bearer ")
    claims = jwt.decode(bearer, rsa_key.public_key(), ["RS256"], issuer="17")
    assert claims["exp"] - claims["iat"] <= 600
    login = base64.b64encode(f"x-access-token:{MINTED}".encode()).decode()
    expected = f"Basic {login}" if for_git else f"Bearer {MINTED}"
    assert [call.headers["Authorization"] for call in calls] == [expected] * 2
    assert all("*" * len(MINTED) in text for text in seen)


def test_a_google_service_account_gets_a_token(installation, api, certificates, token, rsa_key):
    account = 'key = "{{ACCOUNT}}", scopes = ["a", "b"], subject = "me@example.com"'
    auth = f'auth = {{ type = "google", {account}, token_url = "URL/token" }}'
    install(installation, api, certificates, auth)
    file = {"client_email": "bot@example.com", "private_key_id": "k1", "token_uri": "not used"}
    file["private_key"] = private_pem(rsa_key, PrivateFormat.PKCS8)
    installation.cli("secret set ACCOUNT --domain 127.0.0.1", json.dumps(file, indent=2))
    minting(api, {"access_token": MINTED, "expires_in": 3599, "token_type": "Bearer"})
    with installation.serve():
        assert installation.curl(token, "get", {})[1]["data"]["seen"] == "Bearer " + "*" * 23

    form = dict(parse_qsl(api.received[0].body.decode()))
    assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
    public = rsa_key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    audience = "https://oauth2.googleapis.com/token"
    claims = google.auth.jwt.decode(form["assertion"], {"k1": public}, audience=audience)
    expected = {"iss": "bot@example.com", "sub": "me@example.com", "scope": "a b"}
    assert expected.items() <= claims.items()


def test_an_hmac_covers_what_was_sent(installation, api, certificates, token):
    auth = """
[services.api.auth]
type = "hmac"
key = "{{SIGNING}}"
key_encoding = "base64"
algorithm = "sha512"
encoding = "base64"
message = "{timestamp}\\n{nonce}\\n{method} {host}{target}\\n{body}"
headers = { X-Sig = "v1={signature}", X-Time = "{timestamp}", X-Nonce = "{nonce}" }
"""
    install(installation, api, certificates, auth)
    key = bytes(range(200, 232))
    installation.cli("secret set SIGNING --domain 127.0.0.1", base64.b64encode(key).decode())
    with installation.serve():
        installation.curl(token, "get", {"name": "a b", "q": ["é"]})
        installation.curl(token, "post", {"rest": "x", "text": "{nonce} é"})

    assert len({sent.headers["X-Nonce"] for sent in api.received}) == 2
    for sent in api.received:
        line = sent.line.replace(" ", " " + sent.headers["Host"])
        head = "\n".join([sent.headers["X-Time"], sent.headers["X-Nonce"], line, ""])
        tag = hmac.digest(key, head.encode() + sent.body, hashlib.sha512)
        assert sent.headers["X-Sig"] == "v1=" + base64.b64encode(tag).decode()
        assert abs(int(sent.headers["X-Time"]) - time.time()) < 600


def test_a_client_certificate_is_presented_and_can_be_rotated(
    installation, certificates, token, tmp_path_factory
):
    ours, foreign = (Certificates(tmp_path_factory.mktemp("client")) for _ in range(2))
    context = mock.server_context(certificates)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(ours.ca)
    with mock.Api(None) as api:
        api.socket = context.wrap_socket(api.socket, server_side=True)
        api.url = api.url.replace("http:", "https:")
        api.answer = lambda request: request.reply_json(request.connection.getpeercert()["subject"])
        threading.Thread(target=api.serve_forever, args=[0.02], daemon=True).start()
        install(installation, api, certificates, 'client_certificate = "{{CERT}}{{CERT_KEY}}"')

        def call_with(certificate, key):
            installation.cli("secret set CERT --domain 127.0.0.1", certificate.read_text())
            installation.cli("secret set CERT_KEY --domain 127.0.0.1", key.read_text())
            return installation.curl(token, "get", {})[1]

        with installation.serve():
            assert call_with(ours.cert, ours.key)["data"] == [[["commonName", "localhost"]]]
            assert call_with(foreign.cert, foreign.key)["error"] == "operation_failed"
            assert "does not fit" in call_with(ours.cert, foreign.key)["message"]
        api.shutdown()
    assert len(api.received) == 1
