"""Test equipment for the defence: backdoored models, and the paper's tables."""

from instantforget.extras import require

require("lab", "Making a backdoored model")
