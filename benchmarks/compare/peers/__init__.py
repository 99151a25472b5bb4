"""The other servers. Each module is started with its `Launch` in the environment."""
