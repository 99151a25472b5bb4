"""Run a calibrated bundle: `Predictor` for images, `Guard` for tensors."""

import lazy_loader

# The names are in __init__.pyi. Each is imported on first use, so that light commands never load torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
