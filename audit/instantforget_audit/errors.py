from instantforget.errors import InstantForgetError


class NotApplicable(InstantForgetError):
    """One method cannot run on this model or these images. The report says why, and the others go on."""
