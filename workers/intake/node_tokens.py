"""A relay that presents its pod's own token may publish for that pod's node, and for no other."""

import asyncio

from nodemend._errors import UnavailableError
from nodemend._kube import reviews
from nodemend._kube.api import Api
from nodemend._kube.rate_limiter import RateLimiter
from nodemend._kube.reviews import Reviews
from nodemend.workers.intake.refusals import RefusalError

_REVIEWS_A_SECOND = 200  # apart from the leader's own requests, so that made-up tokens slow no run


class NodeTokens:
    def __init__(self, context: str | None) -> None:
        api = Api.connect(context)
        api.rate_limiter = RateLimiter(_REVIEWS_A_SECOND)
        self._reviews = Reviews(api)

    def close(self) -> None:
        self._reviews.close()

    async def node_of(self, token: str) -> str:
        """Any pod can get a token for any audience. So its account must be allowed, too."""
        try:
            async with asyncio.timeout(reviews.ANSWER_SECONDS):
                user = await asyncio.shield(asyncio.wrap_future(self._reviews.user_of_our_audience(token)))
                if user is None:
                    raise RefusalError(401, f"that is no valid token for the audience {reviews.AUDIENCE}")
                if not (node := user.node):
                    raise RefusalError(403, "that token names no node: it must be a pod's, on Kubernetes 1.30 or later")
                if not await asyncio.shield(asyncio.wrap_future(self._reviews.allowed(user, "publish", "nodes", node))):
                    raise RefusalError(403, f"{user.name} lacks the verb `publish` on nodes.{reviews.GROUP}")
        except TimeoutError:
            raise RefusalError(503, str(reviews.unanswered())) from None
        except UnavailableError as error:
            raise RefusalError(503, f"the token cannot be checked: {error}") from None
        return node
