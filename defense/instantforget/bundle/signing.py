"""Signatures in the OpenSSF model-signing format, with a local key and no connection."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from instantforget.atomic import new_file
from instantforget.bundle.folder import LITTER, SIGNATURE, read_manifest
from instantforget.errors import BundleError
from instantforget.extras import require


def sign_bundle(path: Path, private_key: Path, password: str | None = None) -> str:
    """Writes `SIGNATURE` into the folder, and returns the digest of the bundle that it vouches for."""
    require("signing", "Signing")
    from model_signing import hashing, signing

    try:
        signer = signing.Config().use_elliptic_key_signer(
            private_key=private_key, password=password and password.encode()
        )
    except Exception as error:  # cryptography's errors have no common base
        raise BundleError(
            f"{private_key} is no EC private key in PEM, or INSTANTFORGET_KEY_PASSWORD does not open it: "
            f"{error}"
        ) from error
    signer.set_hashing_config(hashing.Config().set_ignored_paths(paths=[SIGNATURE], ignore_git_paths=False))
    with _private_copy(path) as copy, new_file(path / SIGNATURE) as draft:
        digest = read_manifest(copy)[1]
        try:
            signer.sign(copy, draft)
        except ValueError as error:
            raise BundleError(f"cannot sign {path}: {error}") from error
    return digest


@contextmanager
def verified_copy(path: Path, public_key: Path) -> Iterator[Path]:
    """The folder itself could change between the check and the reading."""
    require("signing", "--verify-key")
    from model_signing import verifying

    try:
        verifier = verifying.Config().use_elliptic_key_verifier(public_key=public_key)
    except Exception as error:
        raise BundleError(f"{public_key} is no public key that can verify: {error}") from error
    if path.is_dir() and not (path / SIGNATURE).exists():
        raise BundleError(f"{path} is not signed; run `instantforget sign`, after each calibration")
    with _private_copy(path) as copy:
        signature = copy.with_name(f"{copy.name}.sig")
        try:
            shutil.move(copy / SIGNATURE, signature)
            if signature.is_symlink():
                raise ValueError("the signature is a link")
            verifier.verify(copy, signature)
        except Exception as error:
            cause = re.sub(r": Expected .*", "", str(error)) or "the signature does not match"
            raise BundleError(
                f"{path} is not what the holder of {public_key} signed: {cause:.500}"
            ) from error
        yield copy


@contextmanager
def _private_copy(path: Path) -> Iterator[Path]:
    read_manifest(path)  # so that nothing but a bundle is copied

    def litter(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if LITTER.search(name) or LITTER.search(f"{name}/")]

    with tempfile.TemporaryDirectory(prefix="instantforget-bundle-") as folder:
        try:
            # Links stay links, which the library refuses.
            copy = shutil.copytree(path, Path(folder, path.resolve().name), symlinks=True, ignore=litter)
            copy.chmod(0o700)
        except OSError as error:
            raise BundleError(f"cannot copy {path} to {folder}: {error}") from error
        yield copy
