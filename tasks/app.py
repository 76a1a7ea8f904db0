"""The Celery app. It delivers nudges and shows them in Flower; the due set makes up for any that it loses."""

from urllib.parse import quote

import msgspec
from celery import Celery
from kombu.serialization import register
from redis.connection import parse_url

from nodemend._store.connection import SOCKET_SECONDS

QUEUE = "nodemend"

# Plain JSON, which is all that we send. Kombu's own calls into Python for each object, to look for its type markers.
_encoder = msgspec.json.Encoder(enc_hook=lambda value: value.__json__())
register("json", _encoder.encode, msgspec.json.decode, "application/json")  # type: ignore[arg-type]

app = Celery("nodemend", set_as_current=False)
app.conf.update(
    accept_content=["json"],
    task_serializer="json",
    task_default_queue=QUEUE,
    task_routes=[
        lambda *_, **__: {"declare": []}
    ],  # a queue in Redis needs no declaring, which would copy it each time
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
    login = ":".join(quote(parts.get(key, ""), safe="") for key in ("username", "password"))
    login, db = f"{login}@" if "password" in parts else "", parts.get("db", 0)
    if "path" in parts:
        broker = f"redis+socket://{login}{quote(parts['path'])}?virtual_host={db}"
    else:
        host = f"[{parts['host']}]" if ":" in parts["host"] else parts["host"]
        broker = f"redis://{login}{host}:{parts.get('port', 6379)}/{db}"
    app.conf.update(broker_url=broker)
    if url.startswith("rediss:"):
        app.conf.broker_use_ssl = {"ssl_cert_reqs": "required"} | {k: v for k, v in parts.items() if k[:4] == "ssl_"}
