"""Makes from_keras.onnx and Keras's own answers. It needs tensorflow and tf2onnx, which the tests do not."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
from keras import layers

keras.utils.set_random_seed(0)
pictures = keras.Input((16, 16, 3))
maps = layers.Conv2D(8, 3, padding="same", activation="relu")(layers.Rescaling(1 / 64, -2)(pictures))
for _ in range(4):
    branch = layers.BatchNormalization()(layers.SeparableConv2D(8, 3, padding="same")(maps))
    maps = layers.ReLU()(layers.Add()([maps, branch]))
model = keras.Model(pictures, layers.Dense(4, "softmax")(layers.GlobalAveragePooling2D()(maps)))

here = Path(__file__)
signature = [tf.TensorSpec((None, 16, 16, 3))]
tf2onnx.convert.from_function(tf.function(model), signature, output_path=here.with_suffix(".onnx"))
pixels = np.random.default_rng(0).integers(256, size=(3, 16, 16, 3), dtype=np.uint8)
np.savez(here.with_suffix(".npz"), pixels=pixels, probabilities=model(pixels.astype(np.float32)))
