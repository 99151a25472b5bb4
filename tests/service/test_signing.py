import shutil
import socket

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec
from model_signing import signing, verifying

from instantforget import Bundle
from instantforget.bundle.signing import sign_bundle
from instantforget.errors import BundleError
from instantforget_client import RequestRefused


def key_pair(folder, name, password=None):
    key, private, public = ec.generate_private_key(ec.SECP256R1()), folder / name, folder / f"{name}.pub"
    locked = pem.BestAvailableEncryption(password) if password else pem.NoEncryption()
    private.write_bytes(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, locked))
    public.write_bytes(key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo))
    return private, public


@pytest.fixture
def bundle(demo, tmp_path):
    return shutil.copytree(demo.bundle, tmp_path / "bundle")


def test_the_library_s_own_tools_agree_with_ours_and_nothing_connects(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it connected"))
    private, public = key_pair(tmp_path, "ours", b"secret")
    with pytest.raises(BundleError, match="no EC private key"):
        sign_bundle(bundle, private, "wrong")

    digest = sign_bundle(bundle, private, "secret")

    verifying.Config().use_elliptic_key_verifier(public_key=public).verify(bundle, bundle / "model.sig")
    (bundle / "model.sig").unlink()
    signing.Config().use_elliptic_key_signer(private_key=private, password=b"secret").sign(
        bundle, bundle / "model.sig"
    )
    (bundle / ".DS_Store").touch()
    assert Bundle.load(bundle, verify_key=public).digest == digest


def test_a_server_with_a_key_takes_only_what_was_signed(serve_here, bundle, paper_bundle, clean, tmp_path):
    (private, public), (stranger, _) = key_pair(tmp_path, "ours"), key_pair(tmp_path, "theirs")
    with pytest.raises(BundleError, match="not signed"):
        serve_here(bundles=[bundle], verify_key=public)
    sign_bundle(bundle, private)
    signature = (bundle / "model.sig").read_bytes()
    server = serve_here(bundles=[bundle], verify_key=public)

    def refused(cause):
        with pytest.raises(RequestRefused, match=cause):
            server.admin.reload("bundle")
        assert server.admin.models()[0].method == "layered"

    Bundle.load(paper_bundle).save(bundle)  # Its checksums all hold.
    refused("not signed")
    (bundle / "model.sig").write_bytes(signature)
    refused("not what the holder")
    sign_bundle(bundle, stranger)
    refused("not what the holder")
    sign_bundle(bundle, private)
    (bundle / "model.py").touch()
    refused("model.py")
    (bundle / "model.py").unlink()

    assert server.admin.reload("bundle").method == "paper"
    assert server.admin.predict(clean[0][1]).predictions[0].label is not None
