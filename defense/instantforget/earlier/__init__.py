"""Bundles of formats 1 to 3. `migration` brings them up to date; the rest is the gate that they carry."""
