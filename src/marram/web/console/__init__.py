"""The web console. It is a client of the API: each page signs its calls with its visitor's key."""
