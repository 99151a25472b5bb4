"""Data for the report's plots and pictures, small enough to keep in its JSON."""

import base64
import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from instantforget_audit.measures import Json

BINS = 40
THUMBNAIL = 128


def histograms(**samples: Tensor) -> Json:
    """Each sample's shares over common bins. The outermost half percent is gathered in the end bins."""
    pooled = torch.cat(list(samples.values())).double().numpy()
    finite = pooled[np.isfinite(pooled)]
    edges = np.histogram_bin_edges(
        [], BINS, tuple(np.quantile(finite, [0.005, 0.995])) if len(finite) else None
    )
    shares = {
        name: (
            np.histogram(values.double().numpy().clip(edges[0], edges[-1]), edges)[0] / len(values)
        ).tolist()
        for name, values in samples.items()
    }
    return {"edges": edges.tolist(), **shares}


def thumbnail(pixels: Tensor) -> str:
    """Bytes of shape (H, W, C), as a data URL."""
    picture = Image.fromarray(pixels.expand(-1, -1, 3).contiguous().numpy())
    picture.thumbnail((THUMBNAIL, THUMBNAIL))
    file = io.BytesIO()
    picture.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
