"""How hard an audit works unless told otherwise. These suit a CPU; docs/audits.md has the papers'."""

MAX_IMAGES = 5000
STRIP_OVERLAYS = 16
TED_REFERENCES = 1000
REPAIR_IMAGES = 2500
REPAIR_EPOCHS = 5
IBAU_ROUNDS = 2
UNLEARN_RATES = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3)
UNLEARN_EPOCHS = 1
SHARP_SHARE = 0.05
PATHWAY_SHARE = 0.5
RETRAIN_EPOCHS = 10
RETRAIN_RATE = 3e-3
