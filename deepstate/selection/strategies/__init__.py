"""One module a strategy: each turns a `Request` into `Picks`."""
