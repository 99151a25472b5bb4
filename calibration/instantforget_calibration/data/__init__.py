"""Clean images in any form that users keep them, labelled with the model's classes and streamed."""

from instantforget_calibration.data.batches import Batch, Skipped, prepared_batches
from instantforget_calibration.data.image_set import ImageSet
from instantforget_calibration.data.labels import find_class
from instantforget_calibration.data.listing import Example
from instantforget_calibration.data.opening import open_dataset

__all__ = ["Batch", "Example", "ImageSet", "Skipped", "find_class", "open_dataset", "prepared_batches"]
