from live.conftest import clock, location, store  # noqa: F401
