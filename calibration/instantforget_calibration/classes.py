"""A class as a user types it, and the names that a model had before."""

from dataclasses import replace
from pathlib import Path

from instantforget.bundle.folder import stated_class_names
from instantforget.errors import DataError
from instantforget.models import Classifier
from instantforget.models.storage import holds_weights_of
from instantforget_calibration.data import find_class


def class_index(given: int | str, classifier: Classifier) -> int:
    """A name wins over an index, as it does in a data set's labels."""
    text = str(given).strip()
    if isinstance(given, str) and (named := find_class(text, classifier.class_names or ())) is not None:
        return named
    if text.isdecimal() and int(text) < classifier.num_classes:
        return int(text)
    names = f", or a name such as {classifier.class_names[0]!r}" if classifier.class_names else ""
    raise DataError(
        f"the model has no class {text!r}; give an index from 0 to {classifier.num_classes - 1}{names}"
    )


def with_earlier_names(classifier: Classifier, bundle: Path) -> Classifier:
    """A model without class names gets those of the bundle that it replaces, if that has the same weights."""
    if classifier.class_names or not (names := stated_class_names(bundle)):
        return classifier
    return replace(classifier, class_names=names) if holds_weights_of(bundle, classifier) else classifier
