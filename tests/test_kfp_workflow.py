"""How a pod reads its own Workflow, from a stand-in for the Kubernetes API."""

import json
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from vidcap.components import ending

PEM = serialization.Encoding.PEM


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != "Bearer runner":
            self.send_error(403)
        elif self.path != "/apis/argoproj.io/v1alpha1/namespaces/team/workflows/run":
            self.send_error(404)
        else:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"spec": {"activeDeadlineSeconds": 0}}).encode())

    def log_message(self, *_):
        pass


def certificate(name, key, signer, extension):
    now = datetime.now(UTC)
    subject, issuer = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (name, "ca"))
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    return builder.add_extension(extension, critical=True).sign(signer, hashes.SHA256()).public_bytes(PEM)


def authority():
    """A CA with no key usage and no key identifier."""
    key = ec.generate_private_key(ec.SECP256R1())
    return key, certificate("ca", key, key, x509.BasicConstraints(ca=True, path_length=None))


@pytest.fixture
def account(tmp_path, monkeypatch):
    """The folder of a pod's service account."""
    (signer, ca), key = authority(), ec.generate_private_key(ec.SECP256R1())
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    files = {"ca.crt": ca, "token": b"runner", "namespace": b"team"}
    for name, content in (files | {"server.pem": private + certificate("api", key, signer, names)}).items():
        (tmp_path / name).write_bytes(content)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    with HTTPServer(("127.0.0.1", 0), Api) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(ending, "_ACCOUNT", tmp_path)
        monkeypatch.setenv(ending.WORKFLOW_VARIABLE, "run")
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
        yield tmp_path
        server.shutdown()


def test_a_ca_without_key_usage_is_trusted_as_kubectl_trusts_it(account):
    assert ending.own_workflow().terminated


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [("ca.crt", authority()[1], "CERTIFICATE_VERIFY_FAILED"), ("token", b"other", "Forbidden")],
    ids=["another CA", "another account"],
)
def test_a_failure_to_read_gives_its_cause(account, capsys, file, content, cause):
    (account / file).write_bytes(content)
    assert ending.own_workflow() is None
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(("host", "cause"), [("localhost", "Hostname mismatch"), ("", "is not set")])
def test_the_server_must_be_the_one_that_its_certificate_names(account, monkeypatch, capsys, host, cause):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", host)
    assert ending.own_workflow() is None
    assert cause in capsys.readouterr().err
