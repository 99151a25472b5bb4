"""A small backdoored model to try the product on, and traffic that attacks it."""
