"""boto3 against a real MinIO, through the daemon and the S3 preset."""

import gzip
import io
import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
from types import SimpleNamespace

import boto3
import pytest
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import ClientError

from tests.interop.harness import Installation, free_port, resident_megabytes, server, wait_until

KEY_ID, SECRET = "minio-root-id-4f9c", "minio/secret+7a0b2d86355ce1d0"
KEYS = [
    "a b.txt",
    "12:30:00",
    "café/ünï ☃",
    "a+b=c&d",
    "100%",
    "%41",
    "it's(1)*!@$,;~",
    "q?#",
    "d/",
]


def client(url, key_id, secret, ca, **config):
    settings = Config(retries={"total_max_attempts": 1}, proxies={}, **config)
    session = boto3.Session(key_id, secret, region_name="us-east-1")
    return session.client("s3", endpoint_url=url, verify=str(ca), config=settings)


def refusal(call, **arguments):
    with pytest.raises(ClientError) as caught:
        call(Bucket="files", **arguments)
    return caught.value.response["Error"]["Code"]


@pytest.fixture(scope="module")
def minio(certificates, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("minio"), free_port()
    shutil.copy(certificates.cert, folder / "public.crt")
    shutil.copy(certificates.key, folder / "private.key")
    env = {"HOME": str(folder), "MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET}
    env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "PATH": os.environ["PATH"]}
    command = ["minio", "server", "--address", f"127.0.0.1:{port}", "--certs-dir", folder]
    url = f"https://127.0.0.1:{port}"
    direct = client(url, KEY_ID, SECRET, certificates.ca)

    def has_made_the_bucket():
        try:
            return bool(direct.create_bucket(Bucket="files"))
        except ClientError:
            return False

    with server([*command, folder / "data"], port, folder / "log", env=env):
        wait_until(has_made_the_bucket, "MinIO is ready")
        direct.put_object(Bucket="files", Key="payroll/june", Body=b"private")
        yield SimpleNamespace(url=url, direct=direct)


def connected(installation, minio, certificates):
    """Installs the preset as an operator would, and returns an agent's token."""
    flags = f"--url {minio.url} --bucket files --prefix work/ --allow-network 127.0.0.1"
    installation.cli(f"connect s3 {flags} --ca-file {certificates.ca}", f"{KEY_ID}\n{SECRET}\n")
    return installation.cli("agent add bot --allow s3_*")


# Over TLS boto3 sends aws-chunked with a trailer, and otherwise a digest and a checksum.
@pytest.fixture(scope="module", params=["http", "https"])
def broker(request, program, minio, certificates, tmp_path_factory):
    installation = Installation(program, tmp_path_factory.mktemp("s3") / "home")
    tls = f'tls = {{ cert_file = "{certificates.cert}", key_file = "{certificates.key}" }}'
    installation.manifest(tls if request.param == "https" else "")
    token = connected(installation, minio, certificates)
    url = f"{request.param}://127.0.0.1:{installation.port}/proxy/s3"
    with installation.serve() as daemon:
        s3, sent = client(url, token, "unused", certificates.ca), []
        s3.meta.events.register("before-send", lambda request, **_: sent.append(request.headers))
        yield SimpleNamespace(s3=s3, url=url, sent=sent, pid=daemon.pid, scheme=request.param)


def stored(minio, key):
    return minio.direct.get_object(Bucket="files", Key=key)["Body"].read()


def test_odd_keys_are_stored_listed_and_read_in_ranges(broker, minio):
    s3, prefix = broker.s3, f"work/{broker.scheme} odd:/"
    for name in KEYS:
        key, body = prefix + name, b"" if name.endswith("/") else f"0123456789 {name}".encode()
        s3.put_object(Bucket="files", Key=key, Body=body, Metadata={"by": "an  agent"})
        assert stored(minio, key) == body
        assert s3.get_object(Bucket="files", Key=key)["Body"].read() == body
        head = s3.head_object(Bucket="files", Key=key)
        assert (head["ContentLength"], head["Metadata"]) == (len(body), {"by": "an  agent"})
    part = s3.get_object(Bucket="files", Key=prefix + KEYS[0], Range="bytes=2-5")
    assert (part["Body"].read(), part["ContentRange"]) == (b"2345", "bytes 2-5/18")

    pages = s3.get_paginator("list_objects_v2").paginate(Bucket="files", Prefix=prefix, MaxKeys=4)
    listed = [entry["Key"] for page in pages for entry in page["Contents"]]
    assert sorted(listed) == sorted(prefix + name for name in KEYS)


def test_a_large_put_streams_whole_or_in_parts(broker, minio):
    body = random.Random(7).randbytes(1 << 20) * 96
    before = resident_megabytes(broker.pid)
    whole, in_parts = f"work/{broker.scheme} large", f"work/{broker.scheme} in parts"
    broker.s3.put_object(Bucket="files", Key=whole, Body=io.BytesIO(body))
    assert broker.sent[-1]["Expect"] == b"100-continue"
    assert (broker.sent[-1].get("Content-Encoding") == b"aws-chunked") == (broker.scheme == "https")
    assert resident_megabytes(broker.pid) < before + 48
    assert stored(minio, whole) == body

    parts, body = TransferConfig(5 << 20, multipart_chunksize=5 << 20), body[: 11 << 20]
    broker.s3.upload_fileobj(io.BytesIO(body), "files", in_parts, Config=parts)
    assert minio.direct.head_object(Bucket="files", Key=in_parts)["ETag"].endswith('-3"')
    assert stored(minio, in_parts) == body


def test_a_compressed_object_is_stored_unless_it_holds_a_secret(broker, minio):
    def put(name, text):
        key, body = f"work/{broker.scheme} {name}", gzip.compress(text.encode() * 9)
        broker.s3.put_object(Bucket="files", Key=key, Body=body, ContentEncoding="gzip")
        return stored(minio, key) == body

    assert put("packed", "harmless")
    with pytest.raises(ClientError, match="sensitive_argument"):
        put("packed key", SECRET)


def test_no_kind_of_write_replaces_an_object(broker, minio):
    s3, key, other = broker.s3, f"work/{broker.scheme} ledger", f"work/{broker.scheme} é+copy"
    s3.put_object(Bucket="files", Key=key, Body=b"years of work")
    s3.copy_object(Bucket="files", Key=other, CopySource={"Bucket": "files", "Key": key})
    assert stored(minio, other) == b"years of work"
    minio.direct.put_object(Bucket="files", Key=other, Body=b"")

    upload = {
        "Key": key,
        "UploadId": s3.create_multipart_upload(Bucket="files", Key=key)["UploadId"],
    }
    part = {"ETag": s3.upload_part(Bucket="files", **upload, PartNumber=1)["ETag"], "PartNumber": 1}
    finish = s3.complete_multipart_upload
    assert refusal(s3.put_object, Key=key, Body=b"") == "object_exists"
    assert refusal(s3.put_object, Key=key, IfNoneMatch="*") == "PreconditionFailed"
    assert refusal(s3.copy_object, Key=key, CopySource=f"files/{other}") == "object_exists"
    assert refusal(finish, **upload, MultipartUpload={"Parts": [part]}) == "object_exists"
    s3.abort_multipart_upload(Bucket="files", **upload)
    for code in [
        refusal(s3.put_object, Key=key, IfNoneMatch='"a"'),
        refusal(s3.upload_part, Key=key, UploadId="", PartNumber=1),
        refusal(s3.upload_part_copy, **upload, PartNumber=1, CopySource=f"files/{other}"),
    ]:
        assert code == "invalid_arguments"
    assert stored(minio, key) == b"years of work"


def test_with_overwrite_a_write_replaces(installation, minio, certificates):
    installation.manifest("")
    token = connected(installation, minio, certificates)
    installation.cli("connect s3 --update --overwrite")
    s3 = client(f"http://127.0.0.1:{installation.port}/proxy/s3", token, "unused", certificates.ca)
    with installation.serve():
        for body in (b"first", b"second"):
            s3.put_object(Bucket="files", Key="work/draft", Body=body)
            s3.copy_object(Bucket="files", Key="work/final", CopySource="files/work/draft")
            assert stored(minio, "work/final") == body


def test_a_compressed_object_keeps_its_bytes_and_its_label(broker, minio):
    where = {"Bucket": "files", "Key": f"work/{broker.scheme}.gz"}
    body = gzip.compress(random.Random(1).randbytes(1 << 20).hex().encode())
    broker.s3.put_object(**where, Body=body, ContentEncoding="gzip")
    got, head = broker.s3.get_object(**where), broker.s3.head_object(**where)
    assert (got["ContentEncoding"], head["ContentLength"]) == ("gzip", len(body))
    assert got["Body"].read() == body
    relabel = {"CopySource": where, "MetadataDirective": "REPLACE"}
    assert refusal(broker.s3.copy_object, Key="work/relabelled", **relabel) == "invalid_arguments"


def test_an_upload_can_be_given_up_and_a_wrong_checksum_is_caught(broker, minio):
    s3, where = broker.s3, {"Bucket": "files", "Key": "work/unfinished"}
    s3.abort_multipart_upload(**where, UploadId=s3.create_multipart_upload(**where)["UploadId"])
    assert "Uploads" not in minio.direct.list_multipart_uploads(Bucket="files")
    wrong = refusal(s3.put_object, Key="work/bad", Body=b"a", ChecksumCRC32="AAAAAA==")
    assert wrong == "XAmzContentChecksumMismatch"


def test_nothing_outside_the_prefix_is_reached(broker, minio, certificates):
    s3, outside = broker.s3, "payroll/june"
    for code in [
        refusal(s3.get_object, Key=outside),
        refusal(s3.get_object, Key=f"work/../{outside}"),
        refusal(s3.put_object, Key=outside, Body=bytes(3 << 20)),
        refusal(s3.list_objects_v2, Prefix="payroll/"),
        refusal(s3.copy_object, Key="work/copy", CopySource=f"files/{outside}"),
        refusal(s3.copy_object, Key="work/copy", CopySource=f"files/work/../{outside}"),
        refusal(s3.put_object_acl, Key="work/a", ACL="public-read"),
    ]:
        assert code == "invalid_arguments"
    assert refusal(s3.delete_bucket) == "operation_not_allowed"
    stranger = client(broker.url, "eag_" + "0" * 64, "unused", certificates.ca)
    assert refusal(stranger.get_object, Key="work/a") == "unauthorized"

    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        tar.addfile(tarfile.TarInfo(outside))
    unpack = {"snowball-auto-extract": "true"}
    upload = {"Key": "work/a.tar", "Body": archive.getvalue(), "Metadata": unpack}
    assert refusal(s3.put_object, **upload) == "invalid_arguments"
    assert stored(minio, outside) == b"private"


def test_the_key_is_scrubbed_from_an_object(broker, minio):
    minio.direct.put_object(Bucket="files", Key="work/oops", Body=f"key={SECRET}".encode())
    body = broker.s3.get_object(Bucket="files", Key="work/oops")["Body"].read()
    assert body == b"key=" + b"*" * len(SECRET)


def test_a_program_under_run_needs_no_settings(installation, minio, certificates):
    installation.manifest("")
    token = connected(installation, minio, certificates)
    script = "import boto3; boto3.client('s3').put_object(Bucket='files', Key='work/r', Body=b'hi')"
    with installation.serve():
        command = [installation.program, "run", "--no-sandbox", "--", sys.executable, "-c", script]
        subprocess.run(command, env=installation.agent_env(token), check=True)
    assert stored(minio, "work/r") == b"hi"


def test_a_role_gives_temporary_keys_within_its_policy(installation, minio, certificates):
    allowed = {"Effect": "Allow", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::files/work/*"}
    installation.manifest(f"""
[services.s3]
url = "{minio.url}"
allow_networks = ["127.0.0.1/32"]
ca_file = "{certificates.ca}"
[services.s3.auth]
type = "aws"
access_key_id = "{KEY_ID}"
secret_access_key = "{{{{SECRET}}}}"
region = "us-east-1"
service = "s3"
role_arn = "arn:aws:iam::123456789012:role/reader"
sts_url = "{minio.url}"
duration = "15m"
policy = '{json.dumps({"Version": "2012-10-17", "Statement": [allowed]})}'
[operations.read]
service = "s3"
request = "GET /files/{{key}}"
params.key = {{ type = "string" }}
returns = "body"
""")
    installation.cli("secret set SECRET --domain 127.0.0.1", SECRET)
    token = installation.cli("agent add bot --allow read")
    minio.direct.put_object(Bucket="files", Key="work/a: b", Body=b"text")
    with installation.serve():
        assert installation.curl(token, "read", {"key": "work/a: b"})[1]["data"] == "text"
        assert installation.curl(token, "read", {"key": "payroll/june"})[1]["status"] == 403
        installation.cli("secret set SECRET", "not the secret")
        status, refused = installation.curl(token, "read", {"key": "work/a: b"})
        assert (status, refused["error"]) == (503, "secret_unavailable")
        assert "answered 403 (AccessDenied)" in refused["message"]
