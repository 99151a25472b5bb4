from collections.abc import Mapping
from pathlib import Path
from typing import Self

from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor, nn

from instantforget.bundle.folder import read_manifest, stated_digest, writing
from instantforget.bundle.manifest import Manifest
from instantforget.corrections.referee import Encoder, Referee
from instantforget.errors import BundleError
from instantforget.guard import Guard
from instantforget.models import Classifier, restore_classifier, store_classifier

CALIBRATION = "calibration.safetensors"
REFEREE = "referee"


class Bundle:
    """A frozen classifier, what calibration learned about it, and the `Guard` made of the two."""

    def __init__(
        self,
        classifier: Classifier,
        manifest: Manifest,
        tensors: Mapping[str, Tensor],
        *,
        referee: Classifier | None = None,
    ) -> None:
        self.classifier = classifier
        self.manifest = manifest
        self.tensors = tensors
        self.digest: str | None = None
        """Identifies the folder that this bundle was loaded from."""
        assessor = manifest.method.assessor(classifier, tensors)
        self.guard = Guard(assessor, tensors["clean_scores"], manifest.fpr).eval()
        self.referee_model = referee
        self.referee = Referee(Encoder(referee, manifest.preprocessing), tensors).eval() if referee else None

    @classmethod
    def load(cls, path: Path | str, *, trust_code: bool = False, module: nn.Module | None = None) -> Self:
        """Opens a bundle, offline.

        Args:
            trust_code: Allows a bundle that carries or imports model code to run it.
            module: The architecture, for a bundle calibrated from a Python object instead of a SPEC.
        """
        path = Path(path)
        manifest, digest = read_manifest(path)
        classifier = restore_classifier(
            path,
            recipe=manifest.model,
            head=manifest.head,
            preprocessing=manifest.preprocessing,
            class_names=manifest.class_names,
            trust_code=trust_code,
            module=module,
        )
        referee = None
        if stored := manifest.referee:
            referee = restore_classifier(
                path / REFEREE,
                recipe=stored.model,
                head=stored.head,
                preprocessing=stored.preprocessing,
                class_names=None,
                trust_code=trust_code,
            )
        try:
            # Read, not mapped: a mapping would change under a server when the file is overwritten.
            bundle = cls(classifier, manifest, load((path / CALIBRATION).read_bytes()), referee=referee)
        except (KeyError, OSError, RuntimeError, SafetensorError) as error:
            raise BundleError(f"{path / CALIBRATION} does not fit the manifest: {error!r}") from error
        if stated_digest(path) != digest:
            raise BundleError(f"{path} was replaced while it was being read; try again")
        bundle.digest = digest
        return bundle

    def save(self, path: Path | str) -> None:
        """Writes the folder atomically, replacing an earlier bundle there."""
        with writing(Path(path), self.manifest) as folder:
            store_classifier(self.classifier, folder)
            if self.referee_model is not None:
                (folder / REFEREE).mkdir()
                store_classifier(self.referee_model, folder / REFEREE)
            save_file(
                {name: tensor.contiguous() for name, tensor in self.tensors.items()}, folder / CALIBRATION
            )
