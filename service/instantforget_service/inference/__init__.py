"""The Open Inference Protocol (V2): one core, for the routes in `routes` and the gRPC server here."""
