from tests.gateway.conftest import journal

__all__ = ["journal"]
