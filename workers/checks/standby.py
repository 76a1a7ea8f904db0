"""Whether Redis's standby could take over, or has."""

from redis import RedisError

from nodemend._store.standby import Standby
from nodemend.config.urls import host_and_port
from nodemend.workers.checks.finding import Finding

_CHECK = "redis standby"


def finding(standby: Standby) -> Finding:
    where = host_and_port(*standby.address)
    try:
        role = standby.role()
    except RedisError as error:
        fix = "Start it, or correct the URL's standby option. Until then the engine stops if the main Redis does."
        return Finding(_CHECK, "warning", f"cannot ask {where} for its role: {error}", fix)
    if role.is_primary:
        fix = "Bring the main Redis back. The history and requests that only the standby has are lost then; runs go on."
        return Finding(_CHECK, "warning", f"{where} has taken over from the main Redis", fix)
    if not role.in_sync:
        fix = "A copy takes some seconds. If this lasts, read the standby's log."
        return Finding(_CHECK, "warning", f"{where} has no current copy of the main Redis", fix)
    return Finding(_CHECK, "ok", f"{where} has a current copy, and can take over")
