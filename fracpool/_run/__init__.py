"""Programs, the one executor that runs them, and the cache that keeps them."""
