"""Every error that the product raises on purpose. Each message names the cause and, where it can, the cure.

InstantForgetError
├── ModelError          the model's SPEC, checkpoint, head or preprocessing
├── InputError          one image or array
│   └── InputTooLarge
├── DataError           a data set as a whole
├── CalibrationRefused  the result would not be safe to serve
├── BundleError         a stored bundle
└── EngineError         compiling or running the model
"""


class InstantForgetError(Exception):
    pass


class ModelError(InstantForgetError):
    pass


class InputError(InstantForgetError):
    pass


class InputTooLarge(InputError):
    pass


class DataError(InstantForgetError):
    pass


class CalibrationRefused(InstantForgetError):
    pass


class BundleError(InstantForgetError):
    pass


class EngineError(InstantForgetError):
    pass
