"""A class as a user types it."""

from instantforget.errors import DataError
from instantforget.models import Classifier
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
