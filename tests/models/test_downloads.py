"""Published models, against their own libraries' pipelines. These download about 500 MB once."""

import pytest
import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_image
from transformers import AutoImageProcessor, AutoModelForImageClassification

from instantforget.models import load_classifier, logits_of
from tests.models.support import reopened

PHOTOS = [
    Image.fromarray(load_sample_image("china.jpg")),
    Image.fromarray(load_sample_image("flower.jpg")[:, 99:400]),
]


def our_logits(classifier):
    steps = classifier.preprocessing
    inputs = torch.stack([torch.tensor(steps.prepare(photo)) for photo in PHOTOS])
    return logits_of(classifier.module(steps.normalizer()(inputs)))


@pytest.mark.parametrize("spec", ["timm:resnet18.a1_in1k", "timm:hf-hub:timm/resnet18.a1_in1k"])
def test_timm(spec, tmp_path, request):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().requires_grad_(False)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    classifier = load_classifier(spec)
    request.getfixturevalue("offline")
    logits = our_logits(reopened(classifier, tmp_path))
    torch.testing.assert_close(
        logits, model(torch.stack([transform(photo) for photo in PHOTOS])), atol=1e-4, rtol=0
    )
    assert classifier.class_names[985] == "daisy"


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_transformers(name, tmp_path, request):
    model = AutoModelForImageClassification.from_pretrained(name).requires_grad_(False)
    with_pillow, default = (
        AutoImageProcessor.from_pretrained(name, backend=kind) for kind in ("pil", "torchvision")
    )
    classifier = load_classifier(f"hf:{name}")
    request.getfixturevalue("offline")
    logits = our_logits(reopened(classifier, tmp_path))
    torch.testing.assert_close(
        logits, model(**with_pillow(PHOTOS, return_tensors="pt")).logits, atol=1e-4, rtol=0
    )
    # The library's two resizers round a few pixels differently from each other.
    torch.testing.assert_close(
        logits, model(**default(PHOTOS, return_tensors="pt")).logits, atol=0.05, rtol=0
    )
    assert classifier.class_names == tuple(model.config.id2label[index] for index in range(1000))
