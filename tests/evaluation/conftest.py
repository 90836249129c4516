from live.conftest import clock, store  # noqa: F401
