"""Who is on this Redis: the cluster that it serves, the leader, and the workers."""

from nodemend._errors import WrongClusterError
from nodemend._store import capacity
from nodemend._store.connection import LUA_NOW, PREFIX, Redis

_CLUSTER = "nodemend:cluster"  # outside the versioned prefix: every release must find it
_LEADER = PREFIX + "leader"
_TERM = PREFIX + "term"
_API_SERVER_AWAY = PREFIX + "api-away"
WORKERS = PREFIX + "workers"

# A full Redis runs this only because its first write deletes.
_HEARTBEAT = (
    LUA_NOW
    + """
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now)
redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
"""
)
_ALIVE = LUA_NOW + "return redis.call('ZRANGE', KEYS[1], now, '+inf', 'BYSCORE')"


def stamp(redis: Redis, cluster: str) -> None:
    if not redis.exists(_CLUSTER):  # a full Redis would refuse even a write that changes nothing
        with capacity.unless_full():
            redis.set(_CLUSTER, cluster, nx=True)
    require_cluster(redis, cluster)


def require_cluster(redis: Redis, cluster: str) -> None:
    if (stamped := redis.get(_CLUSTER)) not in (None, cluster):
        raise WrongClusterError(
            f"this Redis serves the cluster whose kube-system UID is {stamped}, not {cluster}; "
            "check the context, or give each cluster a Redis database of its own"
        )


def lead(redis: Redis, identity: str, heartbeat: str, seconds: float) -> str | None:
    """Announce the leader. Returns the previous heartbeat: any but the leader's last means that Redis has lost data."""
    redis.set(_LEADER, identity, px=int(seconds * 1000))
    previous: str | None = redis.set(_TERM, heartbeat, get=True)
    return previous


def step_down(redis: Redis, identity: str) -> None:
    if leader(redis) == identity:
        redis.delete(_LEADER)


def leader(redis: Redis) -> str | None:
    identity: str | None = redis.get(_LEADER)
    return identity


def heartbeat(redis: Redis, worker: str, seconds: float) -> None:
    redis.eval(_HEARTBEAT, 1, WORKERS, worker, seconds)


def retire(redis: Redis, worker: str) -> None:
    redis.zrem(WORKERS, worker)


def workers(redis: Redis) -> list[str]:
    return sorted(redis.eval(_ALIVE, 1, WORKERS))


def note_api_server_away(redis: Redis, at: float) -> None:
    """For the next leader, which may not have seen the outage."""
    redis.set(_API_SERVER_AWAY, at, ex=3600)


def api_server_away_at(redis: Redis) -> float:
    return float(redis.get(_API_SERVER_AWAY) or 0)
