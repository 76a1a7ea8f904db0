"""The Celery app. It delivers nudges and shows them in Flower; the due set makes up for any that it loses."""

from urllib.parse import quote

from celery import Celery
from redis.connection import parse_url

from nodemend._store.connection import SOCKET_SECONDS

QUEUE = "nodemend"

app = Celery("nodemend", set_as_current=False)
app.conf.update(
    accept_content=["json"],
    task_serializer="json",
    task_default_queue=QUEUE,
    # A queue in Redis needs no declaring, which would copy it each time.
    task_routes=[lambda *_, **__: {"declare": []}],
    task_ignore_result=True,
    result_backend_thread_safe=True,  # there is none; else each thread searches every installed package for it
    task_acks_late=True,
    task_publish_retry=False,
    worker_prefetch_multiplier=1,
    worker_enable_prefetch_count_reduction=False,
    worker_send_task_events=True,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_channel_error_retry=True,
    broker_transport_options={
        # With it, Celery 5.7.0 exits if Redis dies while a message is unacknowledged.
        "ack_emulation": False,
        "priority_steps": [0],
        "socket_timeout": SOCKET_SECONDS,
        "socket_connect_timeout": 2,
        "socket_keepalive": True,
        "health_check_interval": 10,
    },
)


def use_redis(url: str) -> None:
    """Kombu spells a Redis URL differently from redis-py, and checks no certificate unless it is told to."""
    parts = parse_url(url)  # type: ignore[no-untyped-call]
    login, db = "", parts.get("db", 0)
    if "password" in parts:
        login = ":".join(quote(parts.get(key, ""), safe="") for key in ("username", "password")) + "@"
    if "path" in parts:
        broker = f"redis+socket://{login}{quote(parts['path'])}?virtual_host={db}"
    else:
        host = f"[{parts['host']}]" if ":" in parts["host"] else parts["host"]
        broker = f"redis://{login}{host}:{parts.get('port', 6379)}/{db}"
    app.conf.update(broker_url=broker)
    if url.startswith("rediss:"):
        app.conf.broker_use_ssl = {"ssl_cert_reqs": "required"} | {k: v for k, v in parts.items() if k[:4] == "ssl_"}
