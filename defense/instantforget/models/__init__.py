"""Any classifier, from a SPEC and an untrusted checkpoint, frozen and ready to hook."""

from instantforget.models.classifier import Classifier
from instantforget.models.heads import head_parameters, head_vector, logits_of
from instantforget.models.loading import load_classifier
from instantforget.models.recipe import ModelRecipe, parse_arguments
from instantforget.models.storage import restore_classifier, store_classifier

__all__ = [
    "Classifier",
    "ModelRecipe",
    "head_parameters",
    "head_vector",
    "load_classifier",
    "logits_of",
    "parse_arguments",
    "restore_classifier",
    "store_classifier",
]
