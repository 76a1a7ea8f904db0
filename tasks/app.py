"""The Celery app. It delivers nudges and shows them in Flower; the due set makes up for any that it loses."""

from urllib.parse import quote

from celery import Celery

from nodemend._store.connection import SOCKET_SECONDS
from nodemend._store.primary import primary_at
from nodemend.config.urls import REDIS_PORT, host_and_port
from nodemend.tasks import transport

QUEUE = "nodemend"
FENCE_QUEUE = "nodemend.fence"  # a worker takes from its queues in turn, so a fence waits behind no backlog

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
    broker_channel_error_retry=True,
    broker_transport_options={
        # With it, Celery 5.7.0 exits if Redis dies while a message is unacknowledged.
        "ack_emulation": False,
        "max_retries": 0,  # or a send would spend seconds on connecting again, and hold up the leader's loop
        "priority_steps": [0],
        "socket_timeout": SOCKET_SECONDS,
        "socket_connect_timeout": 2,
        "socket_keepalive": True,
        "health_check_interval": 3,  # also how long a silent connection keeps a worker from its queue
    },
)


def use_redis(url: str) -> None:
    """Kombu checks no certificate unless it is told to."""
    primary = primary_at(url)
    transport.install(primary.connection_class)
    app.conf.update(broker_url=broker_url(url), broker_use_ssl=False)
    if primary.tls:
        app.conf.broker_use_ssl = {"ssl_cert_reqs": "required"} | primary.tls_options


def broker_url(url: str) -> str:
    """The primary, as last known, in the spelling of kombu and Flower."""
    parts = primary_at(url).options
    login, db = "", parts.get("db", 0)
    if "password" in parts:
        login = ":".join(quote(parts.get(key, ""), safe="") for key in ("username", "password")) + "@"
    if "path" in parts:
        return f"redis+socket://{login}{quote(parts['path'])}?virtual_host={db}"
    return f"redis://{login}{host_and_port(parts['host'], parts.get('port', REDIS_PORT))}/{db}"
