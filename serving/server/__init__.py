"""The HTTP server.

A request goes from `transport` through `routes` to `tfserving` or `inference`, and on to a `model`.
`supervisor` starts each `worker`, whose `loaded_versions` follow those on disk. For a URL,
`store_follower` keeps those in step with the store.
A held version may get a copy of each request, from the `shadow` queue.
"""

from clickforest.serving.server.supervisor import serve

__all__ = ["serve"]
